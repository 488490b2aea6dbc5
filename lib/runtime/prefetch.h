/* Learns the order in which a micro-step acquires units, gathers ahead of it, and keeps units that will soon
   be used again. It acts on the calls alone, never on timing, so all ranks queue the same gathers. A wrong
   guess costs time only. */
#ifndef SHERD_LIB_RUNTIME_PREFETCH_H
#define SHERD_LIB_RUNTIME_PREFETCH_H

#include "lib/runtime/all_gather.h"

/* Units, by their outermost acquires. */
struct sherd_trace {
    int *units, length;
    bool is_cut; /* its beginning was taken for an evaluation pass, and left out */
};

struct sherd_prefetcher {
    const struct sherd_context *context;
    struct sherd_all_gather *gather;
    struct sherd_prefetched_unit {
        bool is_held, is_hinted;
    } * units;

    struct sherd_trace expected, recorded;
    int capacity;
    int cursor;             /* in `expected`: the next acquire */
    int *first_position;    /* by unit: in `expected`, or -1 */
    bool has_gone_backward; /* in this micro-step */

    int *idle, idle_count; /* units that are gathered but not held */
    int64_t held_elements; /* of units that are not always whole */
};

int sherd_prefetch_init(struct sherd_prefetcher *prefetcher, struct sherd_all_gather *gather);
void sherd_prefetch_destroy(struct sherd_prefetcher *prefetcher);

/* For a unit's outermost acquire: requests it, and what should follow. */
int sherd_prefetch_acquire(struct sherd_prefetcher *prefetcher, int unit);

/* For its outermost release. */
void sherd_prefetch_release(struct sherd_prefetcher *prefetcher, int unit);

/* Requests a unit if there is room, and keeps it until it has been used. */
void sherd_prefetch_hint(struct sherd_prefetcher *prefetcher, int unit);

/* Waits for all gathers, and drops every unit that is not held. Weights may change only after this. */
int sherd_prefetch_flush(struct sherd_prefetcher *prefetcher);

/* Flushes, and expects the next micro-step to go as this one did. */
int sherd_prefetch_end_micro_step(struct sherd_prefetcher *prefetcher);

#endif
