/* The part of planning that gives each array of each unit a store, and a place in it. */
#ifndef SHERD_LIB_PLAN_PLACEMENT_H
#define SHERD_LIB_PLAN_PLACEMENT_H

#include "lib/plan/plan.h"

void sherd_place_units(struct sherd_plan *plan, const struct sherd_plan_request *request);

/* The unit with a second sum of its slice in place of its sum, at the end of stores that have `store_bytes`,
   which grow. */
struct sherd_unit_plan sherd_plan_second_sum(const struct sherd_plan *plan, int unit,
                                             int64_t store_bytes[SHERD_STORES]);

#endif
