/* Makes arrays whole. Each job waits for its unit's update, loads this rank's shard from its tier, and has
   the transport bring the other ranks' shards. All ranks queue the same jobs in the same order. */
#ifndef SHERD_LIB_RUNTIME_ALL_GATHER_H
#define SHERD_LIB_RUNTIME_ALL_GATHER_H

#include "lib/runtime/transport/transport.h"

struct sherd_gathered_unit {
    char *weights; /* the whole unit, or NULL */
    bool current;  /* they are up to date, once `ticket` jobs have completed */
    bool secondary_is_current;
    int64_t ticket;
    struct sherd_event loaded;
};

struct sherd_gather_job {
    struct sherd_gathering what;
    uint64_t mates; /* bit i: the ith unit after the first in its bundle comes along */
    struct sherd_transport *via;
    struct sherd_event released; /* the caller's latest, when the job was queued */
    double started;              /* to move, for a timeline */
};

struct sherd_all_gather {
    const struct sherd_context *context;
    struct sherd_storage *storage;
    struct sherd_transport *transport;
    struct sherd_gathered_unit *units;

    struct sherd_gather_job *jobs; /* circular */
    int capacity;
    int64_t queued, loaded, moved, completed;
    bool is_loading, is_moving;
    int64_t next_pushed, next_loaded; /* blocks of the job that is loading */
    struct sherd_gather_parts parts;  /* of the one that is moving */

    int64_t gathers, bytes_gathered;
};

/* Destroy it even if this fails. */
int sherd_all_gather_init(struct sherd_all_gather *gather, struct sherd_storage *storage,
                          struct sherd_transport *transport);
void sherd_all_gather_destroy(struct sherd_all_gather *gather);

int sherd_all_gather_advance(struct sherd_all_gather *gather);

static inline bool sherd_all_gather_is_idle(const struct sherd_all_gather *gather)
{
    return gather->completed == gather->queued;
}

/* Points at the units that are always whole, wherever their store is now. */
void sherd_all_gather_locate(struct sherd_all_gather *gather);

/* Starts making the unit's weights whole and current, unless that has been done. */
int sherd_all_gather_request(struct sherd_all_gather *gather, int unit);

/* The same, but returns false if the pool has no room of the right size. */
bool sherd_all_gather_try(struct sherd_all_gather *gather, int unit);

/* Waits until they are; on a GPU, for work that follows sherd_all_gather_hand_over in the caller's stream. */
int sherd_all_gather_await(const struct sherd_all_gather *gather, int unit);
void sherd_all_gather_hand_over(const struct sherd_all_gather *gather, int unit);

/* Gives back the gathered copy, if the unit has one. */
void sherd_all_gather_drop(struct sherd_all_gather *gather, int unit);

/* Notes that shards of the unit's weights have changed, so that other ranks' copies are out of date. */
void sherd_all_gather_invalidate(struct sherd_all_gather *gather, int unit);

/* Gives a shard's replicas all its slices of the summed gradient, for those of `units` that are `scattered`.
   It waits for them, and clears that. */
int sherd_all_gather_sums(struct sherd_all_gather *gather, struct sherd_range units, bool *scattered);

#endif
