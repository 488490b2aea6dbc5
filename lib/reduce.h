/* Gradients from hand-in to sum. There are two operations: a local add, which keeps other ranks' slices on
   this rank for later, and a reduce, which exchanges slices and sums this rank's in a fixed order. reduce.c
   decides which, and queues the jobs that summing.c carries out. */
#ifndef SHERD_LIB_REDUCE_H
#define SHERD_LIB_REDUCE_H

#include "lib/addition.h"
#include "lib/gpu/relay.h"

struct sherd_reduce_part {
    int unit;
    const struct sherd_unit_plan *plan; /* whose sum it goes to */
    char *buffer;                       /* a whole unit, from the pool */
    int64_t stride;                     /* from there to the next neighbour's; 0 if it is private */
    bool slice_is_fresh,
        rest_is_fresh; /* nothing is stored yet: in this rank's slice, in the rest of its shard */
};

struct sherd_reduce_job {
    enum sherd_team_id team;
    enum sherd_layout layout;
    double weight;
    bool adds_own, exchanges; /* which terms enter this rank's sum: its own, the other ranks' */
    bool shared;              /* neighbours read each other's buffers */
    uint64_t stamp;
    struct sherd_mark filled, emptied; /* on a GPU: when the buffer is */

    /* Small units join a job while it is open, and share its messages. */
    struct sherd_reduce_part parts[SHERD_MOST_BUNDLED];
    int part_count;
    int64_t bytes, piece_bytes;
};

struct sherd_reducer {
    struct sherd_exchange exchange;
    struct sherd_exchange_relay relay;
    struct sherd_range
        *outgoing;   /* by client: its bytes, where they have been packed or summed for sending */
    double *squares; /* each own block's sum of squares, left by the latest addition */

    /* A job's buffers are returned at a point that the calls decide, not when it happens to complete, so that
       the pool sees the same pattern in every step and on every rank. */
    struct sherd_reduce_job jobs[SHERD_REDUCE_JOBS]; /* circular */
    int64_t queued, summed, completed, returned;     /* it is complete once the neighbours have summed too */
    bool has_open_job;                               /* the one after those queued */
    struct sherd_mark pool_is_free;                  /* when the buffers that have been returned are */

    /* The position in the oldest job that has not been summed. */
    bool started, chunk_is_untouched;
    int64_t next_pushed, next_block;
    int next_source;

    struct sherd_range unsettled;      /* the units outside it have had no job since the latest settlement */
    double local_weight, group_weight; /* the total sample weight in local sums, and in the shard group's */
    double seconds;
};

static inline struct sherd_reduce_job *sherd_reduce_job(struct sherd_reducer *reducer, int64_t number)
{
    return &reducer->jobs[number % SHERD_REDUCE_JOBS];
}

int sherd_reduce_init(sherd_engine *engine);
void sherd_reduce_destroy(struct sherd_reducer *reducer);
int sherd_reduce_advance(sherd_engine *engine);

/* A buffer for one unit's gradient, with arbitrary contents. */
int sherd_reduce_lend(sherd_engine *engine, int unit, char **buffer);

/* Takes that buffer back, and adds the micro-step's sample weight times it to the unit's gradient; with
 * `apart`, to its second sum. */
int sherd_reduce_hand_in(sherd_engine *engine, int unit, char *buffer, bool apart);

/* Sends what has waited for more small units. */
int sherd_reduce_end_micro_step(sherd_engine *engine);

/* Gives a unit that has had no gradient a sum of zeros, once settled. */
int sherd_reduce_materialise(sherd_engine *engine, int unit);

/* Adds the second sums to the first. */
int sherd_reduce_merge(sherd_engine *engine);

/* Reduces what was deferred, and waits until every rank's shard of the sum is complete. */
int sherd_reduce_settle(sherd_engine *engine);

/* Forgets all gradients. */
int sherd_reduce_reset(sherd_engine *engine);

#endif
