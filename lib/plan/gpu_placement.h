/* What a GPU changes in a plan. Without one, these calls do nothing. */
#ifndef SHERD_LIB_PLAN_GPU_PLACEMENT_H
#define SHERD_LIB_PLAN_GPU_PLACEMENT_H

#include "lib/plan/plan.h"

/* From this unit on, the weights stay whole on the GPU because there is room for them. */
int sherd_gpu_first_kept_unit(const struct sherd_plan *plan, const struct sherd_plan_request *request);

/* Moves to the GPU those of a unit's arrays that are not offloaded. Called for each unit in order, with the
   homes that it would have on a CPU. `keeps_weights`: they are whole even on several ranks. */
void sherd_gpu_place_unit(struct sherd_plan *plan, const struct sherd_plan_request *request, int unit,
                          bool keeps_weights);

/* After the host's buffers are planned: moves the pools, and adds staging and tables. */
void sherd_gpu_plan_buffers(struct sherd_plan *plan, const struct sherd_plan_request *request);

#endif
