/* What a plan adds on a GPU when memory allows, most useful first. A request counts how many it takes. */
#ifndef SHERD_LIB_PLAN_GPU_EXTRAS_H
#define SHERD_LIB_PLAN_GPU_EXTRAS_H

#include "lib/plan/plan.h"

struct sherd_gpu_extras {
    int64_t tile_blocks; /* of the slots in which the GPU updates offloaded state; 0 without any */
    int weights;         /* so many of the last units may keep their weights on the GPU, */
    int sums, states;    /* and so many of the first their accumulated gradients and their state */
};

struct sherd_gpu_extras sherd_gpu_extras(const struct sherd_plan_request *request);

/* How many the settings allow. */
int sherd_most_gpu_extras(const struct sherd_plan_request *request);

#endif
