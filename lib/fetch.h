/* The queue that makes arrays whole: it waits for a unit's update, loads this rank's shard from its tier, and
   exchanges shards with the other nodes. Neighbours fill one copy between them. All ranks queue the same jobs
   in the same order. */
#ifndef SHERD_LIB_FETCH_H
#define SHERD_LIB_FETCH_H

#include "lib/gpu/relay.h"

struct sherd_fetch_job {
    int unit, array;
    uint64_t mates; /* bit i: the ith unit after this one in its bundle comes along */
    enum sherd_team_id team;
    bool shared;
    uint64_t stamp;
    struct sherd_mark released; /* the caller's latest, when the job was queued */
};

struct sherd_fetcher {
    struct sherd_gather gather;
    struct sherd_gather_relay relay;
    struct sherd_fetch_job *jobs; /* circular */
    int capacity;
    int64_t queued, loaded, exchanged, completed; /* it is complete once the neighbours have exchanged too */
    bool loading, exchanging;
    int64_t next_pushed, next_loaded; /* blocks of the job that is loading */

    int64_t gathers, bytes_gathered;
};

int sherd_fetch_init(sherd_engine *engine);
void sherd_fetch_destroy(struct sherd_fetcher *fetcher);
int sherd_fetch_advance(sherd_engine *engine);

/* Points at the units that are always whole, wherever their store is now. */
void sherd_fetch_locate(sherd_engine *engine);

/* Starts making the unit's weights whole and current, unless that has been done. */
int sherd_fetch_request(sherd_engine *engine, int unit);

/* The same, but returns false if the pool has no room of the right size. */
bool sherd_fetch_try(sherd_engine *engine, int unit);

/* Waits until they are. */
int sherd_fetch_await(sherd_engine *engine, int unit);

/* Gives back the gathered copy, if the unit has one. */
void sherd_fetch_drop(sherd_engine *engine, int unit);

/* Notes that shards of the unit's weights have changed, so that other ranks' copies are out of date. */
void sherd_fetch_invalidate(sherd_engine *engine, int unit);

/* Where every rank updates everything: gives them all every slice of these units' summed gradients. */
int sherd_fetch_sums(sherd_engine *engine, struct sherd_range units);

#endif
