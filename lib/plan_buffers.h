/* The part of planning that sizes messages, tiles, pools and staging. The config's sizes are upper bounds. */
#ifndef SHERD_LIB_PLAN_BUFFERS_H
#define SHERD_LIB_PLAN_BUFFERS_H

#include "lib/plan.h"

/* Before the arrays are placed. */
void sherd_plan_granules(struct sherd_plan *plan, const struct sherd_plan_request *request);

/* After. */
void sherd_plan_buffers(struct sherd_plan *plan, const struct sherd_plan_request *request);

#endif
