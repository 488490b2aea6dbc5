/* A rank's way through the pieces of a tensor, and what every route needs on it: the rank's own tiles, and
   the caller's values. */
#ifndef SHERD_LIB_RUNTIME_ACCESS_WALK_H
#define SHERD_LIB_RUNTIME_ACCESS_WALK_H

#include "lib/runtime/access/accessor.h"

struct sherd_walk {
    const struct sherd_accessor *accessor;
    const struct sherd_context *context;
    const struct sherd_access *access;
    const struct sherd_unit_plan *unit;
    const struct sherd_member *member;
    enum sherd_team_id team;
    struct sherd_roster holders; /* that team: who have the member between them, this rank among them */
    bool writing, adding;        /* the latter to the fp64 values that have been read so far */
    char *values;                /* not changed when writing */
    int array, type;             /* where the values are at full precision; messages have this type too */
    double divisor;              /* of the current holder's stored gradient; otherwise 1 */
    struct sherd_range hull;     /* of all ranks' ranges */
    enum {
        SHERD_ROUTE_ALONE,    /* each rank holds what it asks for */
        SHERD_ROUTE_BY_TREES, /* all that ask name the hull */
        SHERD_ROUTE_IN_PAIRS  /* anything else; only then are the accessor's requests valid */
    } route;
    int askers, first_asker;
    struct sherd_view views[SHERD_ARRAYS];
};

struct sherd_walk sherd_walk_begin(const struct sherd_accessor *accessor, const struct sherd_access *access,
                                   bool writing);

static inline const struct sherd_tensor *sherd_walk_tensor(const struct sherd_walk *walk)
{
    return &walk->context->model->tensors[walk->access->tensor];
}

void sherd_walk_turn_to_holders(struct sherd_walk *walk, const struct sherd_unit_plan *unit,
                                enum sherd_team_id team);

/* Returns whether any rank's range reaches into the piece. */
bool sherd_walk_turn_to_piece(struct sherd_walk *walk, int piece);

static inline struct sherd_stream *sherd_walk_stream(const struct sherd_walk *walk)
{
    return &walk->accessor->storage->streams[SHERD_STREAM_UPDATE];
}

int sherd_walk_quiesce(const struct sherd_walk *walk);

/* `tile` is only the part that the tensor needs, so a small tensor costs little I/O. */
int sherd_walk_open_tile(struct sherd_walk *walk, struct sherd_range tile);

/* Waits until the piece's tiles are back in their homes. */
int sherd_walk_end_piece(const struct sherd_walk *walk);

static inline void *sherd_walk_stored_at(const struct sherd_walk *walk, int64_t element)
{
    return sherd_view_at(walk->views[walk->array], walk->member, element);
}

/* Puts values from the rank `source` into the open tile, and updates what depends on them. */
void sherd_walk_store(const struct sherd_walk *walk, struct sherd_range elements, void *values, int source);

static inline char *sherd_walk_value_at(const struct sherd_walk *walk, int64_t element)
{
    return walk->values + (element - walk->access->range.first) * sherd_type_size(walk->access->type);
}

/* These convert from the stored type into the caller's values, and back. */
void sherd_walk_deliver(const struct sherd_walk *walk, struct sherd_range elements, const void *stored);
void sherd_walk_collect(const struct sherd_walk *walk, struct sherd_range elements, void *to_store);

/* The rank in the writer's own team that is `holder`, or a replica of it. */
static inline int sherd_walk_holder_near(const struct sherd_walk *walk, int writer, int holder)
{
    return writer - writer % walk->holders.size + holder % walk->holders.size;
}

/* For a holder. Its replica in the writer's team has the values, and the others learn them. */
int sherd_walk_store_with_replicas(const struct sherd_walk *walk, struct sherd_range elements, char *values,
                                   int writer);

#endif
