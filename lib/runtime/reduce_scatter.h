/* Sums the ranks' terms into each rank's slice, in a fixed order. It lends the buffers for the terms, queues
   a few jobs behind the caller, and carries them out one at a time. All ranks queue the same jobs in the same
   order. */
#ifndef SHERD_LIB_RUNTIME_REDUCE_SCATTER_H
#define SHERD_LIB_RUNTIME_REDUCE_SCATTER_H

#include "lib/runtime/transport/transport.h"

/* Which terms enter this rank's sum. With neither, a sum that is fresh becomes zero. */
enum { SHERD_OWN_TERM = 1, SHERD_OTHERS_TERMS = 2, SHERD_ALL_TERMS = SHERD_OWN_TERM | SHERD_OTHERS_TERMS };

/* Where nothing is stored yet: in this rank's slice, and in the rest of its shard. */
struct sherd_freshness {
    bool slice, rest;
};

struct sherd_reduce_request {
    int unit;
    const struct sherd_unit_plan *target; /* the unit, or its second sum */
    struct sherd_view buffer;             /* lent by the reduce-scatter, which takes it back */
    double weight;
    int terms;
    enum sherd_team_id team;
    struct sherd_freshness fresh;
    bool is_single_term; /* see single_terms.h */
};

/* Small units join a job while it is open, and share its messages. */
struct sherd_reduce_job {
    struct sherd_reduction what;
    struct sherd_transport *via;
    bool adds_own, is_single_term;
    struct sherd_freshness fresh[SHERD_MOST_BUNDLED]; /* by part */
    int64_t bytes, piece_bytes;
    struct sherd_event emptied;
    double started; /* for a timeline */
};

struct sherd_reduced_unit {
    struct sherd_event summed;
    double group_weight; /* the total sample weight in the shard group's sum */
};

struct sherd_reduce_scatter {
    const struct sherd_context *context;
    struct sherd_storage *storage;
    const struct sherd_adder *adder;
    struct sherd_transport *transport;
    struct sherd_reduced_unit *units;
    double group_weight; /* the most of any unit; the owner may clear it */
    double seconds;      /* likewise */

    /* A job's buffers are returned at a point that the calls decide, not when it happens to complete, so that
       the pool sees the same pattern in every step and on every rank. */
    struct sherd_reduce_job jobs[SHERD_REDUCE_JOBS]; /* circular */
    int64_t queued, summed, completed, returned;
    bool has_open_job;               /* the one after those queued */
    struct sherd_event pool_is_free; /* when the buffers that have been returned are */

    /* The position in the oldest job that has not been summed. */
    int term_count; /* 0 until it has started */
    int next_term;
    int64_t next_pushed, next_block;
    bool chunk_is_untouched;
    double chunk_weight; /* of its terms so far */
};

/* Destroy it even if this fails. */
int sherd_reduce_scatter_init(struct sherd_reduce_scatter *reduce, struct sherd_storage *storage,
                              const struct sherd_adder *adder, struct sherd_transport *transport);
void sherd_reduce_scatter_destroy(struct sherd_reduce_scatter *reduce);

int sherd_reduce_scatter_advance(struct sherd_reduce_scatter *reduce);

static inline bool sherd_reduce_scatter_is_idle(const struct sherd_reduce_scatter *reduce)
{
    return reduce->completed == reduce->queued;
}

/* A buffer from the gradient pool, with arbitrary contents. */
int sherd_reduce_scatter_lend(struct sherd_reduce_scatter *reduce, int64_t bytes, char **buffer);

/* A small unit may wait for others, until the next flush or drain. */
int sherd_reduce_scatter_queue(struct sherd_reduce_scatter *reduce,
                               const struct sherd_reduce_request *request);
int sherd_reduce_scatter_flush(struct sherd_reduce_scatter *reduce);

/* Waits for all jobs. */
int sherd_reduce_scatter_drain(struct sherd_reduce_scatter *reduce);

#endif
