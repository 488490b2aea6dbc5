/* Reads this rank's slices of the weights, at full precision, and of the optimizer state, from whichever tier
   holds them. The order is by unit, then array, then tensor, so every tile is read once. It never waits, and
   may run on a thread of its own. */
#ifndef SHERD_LIB_CHECKPOINT_SLICE_READER_H
#define SHERD_LIB_CHECKPOINT_SLICE_READER_H

#include "lib/storage.h"

/* The array that has a tensor's weights at full precision. */
static inline int sherd_precise_array(const struct sherd_member *member)
{
    return member->types[SHERD_LAYOUT_MASTER] == SHERD_ABSENT ? SHERD_ARRAY_WEIGHTS : SHERD_ARRAY_MASTER;
}

static inline int sherd_precise_type(const struct sherd_member *member)
{
    return member->types[sherd_array_layout(sherd_precise_array(member))];
}

/* A walk through pieces: the parts of one tensor's array that lie in one tile. */
struct sherd_piece {
    const struct sherd_plan *plan;
    const int *order; /* of the units */
    int array_count;

    int position; /* in the order; the number of units at the end */
    int array;
    int64_t next_block;
    const struct sherd_unit_plan *unit;
    const struct sherd_member *member; /* NULL at the end */
    struct sherd_range tile, elements;
};

struct sherd_piece sherd_first_piece(const struct sherd_plan *plan, const int *order, bool with_state);
void sherd_next_piece(struct sherd_piece *piece);

static inline int sherd_piece_type(const struct sherd_piece *piece)
{
    return piece->member->types[sherd_array_layout(piece->array)];
}

/* All zero is closed. */
struct sherd_slice_reader {
    struct sherd_storage *storage;
    struct sherd_stream stream;
    struct sherd_piece ahead, current;
};

/* The order of `first` must outlive the reader. Close it even if this fails. */
int sherd_slice_reader_open(struct sherd_slice_reader *reader, struct sherd_storage *storage,
                            struct sherd_piece first);
void sherd_slice_reader_close(struct sherd_slice_reader *reader);

/* Sets *values to those of the current piece, or to NULL if they have not arrived or none is left. */
int sherd_slice_reader_poll(struct sherd_slice_reader *reader, const char **values);

/* Moves on from a piece that has arrived. */
void sherd_slice_reader_next(struct sherd_slice_reader *reader);

/* Sleeps briefly, or until a tile arrives. */
void sherd_slice_reader_sleep(struct sherd_slice_reader *reader);

#endif
