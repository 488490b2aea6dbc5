/* Which of the coming acquires the engine provides for. The prefetcher acts on this, and the plan predicts
   its traffic from it. */
#ifndef SHERD_LIB_PLAN_PREFETCH_WINDOW_H
#define SHERD_LIB_PLAN_PREFETCH_WINDOW_H

#include "lib/plan/plan.h"

/* The next distinct units, nearest first, as far as the plan has room for them. */
struct sherd_prefetch_window {
    int count;
    struct sherd_sighting {
        int unit;
        bool keep;     /* if it is released now: it is within the reuse distance */
        bool prefetch; /* if it is not here: it is within the prefetch bucket */
    } units[SHERD_PREFETCH_WINDOW];
};

enum { SHERD_NO_UNIT = -1 };

/* `coming` lists `length` acquires. `live` elements are held besides. They include the unit just `acquired`,
   which therefore needs no more room if it comes again. */
void sherd_look_ahead(const struct sherd_plan *plan, const int *coming, int length, int64_t live,
                      int acquired, struct sherd_prefetch_window *window);

/* NULL if the unit is outside the window. */
const struct sherd_sighting *sherd_prefetch_window_find(const struct sherd_prefetch_window *window, int unit);

#endif
