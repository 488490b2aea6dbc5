/* Makes a plan, as a pure function of the model, the settings and the rank. */
#ifndef SHERD_LIB_PLAN_PLANNER_H
#define SHERD_LIB_PLAN_PLANNER_H

#include "lib/plan/plan.h"

/* Destroy the plan even if this fails. */
int sherd_plan_make(struct sherd_plan *plan, const struct sherd_plan_request *request);
void sherd_plan_destroy(struct sherd_plan *plan);

/* One rank's share of a budget, which is 0 if there is none. */
static inline int64_t sherd_budget_share(int64_t budget, int sharers)
{
    return budget > 0 ? sherd_max(budget / sherd_max(sharers, 1), 1) : 0;
}

#endif
