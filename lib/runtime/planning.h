/* Agrees on a plan among the ranks, and holds it against the real machine before anything is allocated. */
#ifndef SHERD_LIB_RUNTIME_PLANNING_H
#define SHERD_LIB_RUNTIME_PLANNING_H

#include "lib/plan/plan.h"
#include "mpi/group.h"

/* (C) Makes the plan that meets the budgets on all ranks. *verdict is this rank's refusal, or 0. */
int sherd_plan_together(struct sherd_plan *plan, struct sherd_plan_request *request,
                        struct sherd_group *group, int64_t free_device_bytes, int *verdict);

/* (C) Unless there is a verdict already, refuses a plan that exceeds the memory or the drives here. */
int sherd_check_machine(const struct sherd_plan *plan, const struct sherd_plan_request *request,
                        struct sherd_group *group, int64_t free_device_bytes, int *verdict);

#endif
