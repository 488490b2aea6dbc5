/* Gradients from hand-in to sum. There are two operations: a local add, which keeps other ranks' slices on
   this rank for later, and a reduce, which exchanges slices and sums this rank's in rank order. */
#ifndef SHERD_LIB_REDUCE_H
#define SHERD_LIB_REDUCE_H

#include "lib/gpu/relay.h"

/* sum += weight * term, over some of a unit's blocks. */
struct sherd_addition {
    sherd_engine *engine;
    const struct sherd_unit_plan *unit;
    struct sherd_view sum, term; /* a term without data is zero */
    double weight;
    bool fresh;
    int source; /* the term's rank, if the sum is this rank's slice; else -1 */
};

struct sherd_reduce_job {
    int unit;
    struct sherd_view buffer; /* a whole unit, from the pool */
    double weight;
    bool adds_own, exchanges;          /* which terms enter this rank's slice: its own, the other ranks' */
    bool fresh;                        /* the slice holds nothing yet */
    struct sherd_mark filled, emptied; /* on a GPU: when the buffer is */
};

struct sherd_reducer {
    struct sherd_exchange exchange;
    struct sherd_exchange_relay relay;
    double *squares; /* each own block's sum of squares, left by the latest addition */

    /* A job's buffer is returned at a point that the calls decide, not when it happens to complete, so that
       the pool sees the same pattern in every step. */
    struct sherd_reduce_job jobs[SHERD_REDUCE_JOBS]; /* circular */
    int64_t queued, completed, returned;
    struct sherd_mark pool_is_free; /* when the buffers that have been returned are */

    /* The oldest job's position. */
    bool started, chunk_is_fresh;
    int64_t next_pushed, next_block;
    int next_rank;

    double seconds;
};

int sherd_reduce_init(sherd_engine *engine);
void sherd_reduce_destroy(struct sherd_reducer *reducer);
int sherd_reduce_advance(sherd_engine *engine);

/* A buffer for one unit's gradient, with arbitrary contents. */
int sherd_reduce_lend(sherd_engine *engine, int unit, char **buffer);

/* Takes that buffer back, and adds `weight` times it to the unit's gradient. With `defer` nothing is sent. */
int sherd_reduce_hand_in(sherd_engine *engine, int unit, char *buffer, double weight, bool defer);

/* Gives a unit that has had no gradient a sum of zeros, once settled. */
int sherd_reduce_materialise(sherd_engine *engine, int unit);

/* Reduces what was deferred, and waits until every rank's shard of the sum is complete. */
int sherd_reduce_settle(sherd_engine *engine);

/* Notes a block's sum of squares after rank `source` has changed it. */
void sherd_reduce_record(sherd_engine *engine, const struct sherd_unit_plan *unit,
                         const struct sherd_block *block, double squares, int source);

/* Forgets all gradients. */
int sherd_reduce_reset(sherd_engine *engine);

#endif
