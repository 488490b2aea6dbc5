/* The part of planning that sizes messages, tiles, pools and staging. The config's sizes are upper bounds. */
#ifndef SHERD_LIB_PLAN_BUFFERS_H
#define SHERD_LIB_PLAN_BUFFERS_H

#include "lib/plan/plan.h"

/* Before the arrays are placed. */
void sherd_plan_granules(struct sherd_plan *plan, const struct sherd_plan_request *request);

/* After. */
void sherd_plan_buffers(struct sherd_plan *plan, const struct sherd_plan_request *request);

/* An upper bound on the bytes of `count` consecutive blocks among `blocks`. */
int64_t sherd_most_bytes(const struct sherd_unit_layout *unit, enum sherd_layout layout,
                         struct sherd_range blocks, int64_t count);

#endif
