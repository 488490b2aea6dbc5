/* How neighbours tell each other that shared memory is ready: each has a row of marks, which it alone writes.

   A mark is a stamp that hashes all calls so far. So ranks whose calls differ never take each other's data
   for what they expect; they wait, until the comparison of calls stops them. */
#ifndef SHERD_MPI_BOARD_H
#define SHERD_MPI_BOARD_H

#include <stdatomic.h>

#include "base/hash.h"
#include "mpi/segment.h"

static inline int64_t sherd_board_row_bytes(int64_t marks)
{
    return marks * (int64_t)sizeof(_Atomic uint64_t);
}

/* For the `number`th piece of work of some kind, queued in the current call. */
static inline uint64_t sherd_board_stamp(const struct sherd_group *group, int64_t number)
{
    return sherd_hash_int(group->calls.history, number);
}

static inline _Atomic uint64_t *sherd_board_row(const struct sherd_segment *board, int neighbour)
{
    return (_Atomic uint64_t *)(void *)sherd_segment_part(board, neighbour);
}

/* A neighbour that sees the mark also sees all that this rank wrote before it. */
static inline void sherd_board_mark(const struct sherd_segment *board, int64_t mark, uint64_t stamp)
{
    atomic_store_explicit(&sherd_board_row(board, board->neighbours.index)[mark], stamp,
                          memory_order_release);
}

static inline uint64_t sherd_board_read(const struct sherd_segment *board, int neighbour, int64_t mark)
{
    return atomic_load_explicit(&sherd_board_row(board, neighbour)[mark], memory_order_acquire);
}

static inline bool sherd_board_all_marked(const struct sherd_segment *board, int64_t mark, uint64_t stamp)
{
    for (int neighbour = 0; neighbour < board->neighbours.count; neighbour++)
        if (sherd_board_read(board, neighbour, mark) != stamp)
            return false;
    return true;
}

#endif
