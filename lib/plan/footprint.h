/* The memory that a plan takes. */
#ifndef SHERD_LIB_PLAN_FOOTPRINT_H
#define SHERD_LIB_PLAN_FOOTPRINT_H

#include "lib/plan/plan.h"

/* The pools and all staging: in host memory, the pinned part of that, and on the GPU. */
int64_t sherd_plan_buffer_bytes(const struct sherd_plan *plan);
int64_t sherd_plan_pinned_buffer_bytes(const struct sherd_plan *plan);
int64_t sherd_plan_device_buffer_bytes(const struct sherd_plan *plan);

/* What this rank pays for `bytes` of which the node has one copy. */
int64_t sherd_plan_share_of(const struct sherd_plan *plan, int64_t bytes);

/* All the memory that the plan takes on this rank. */
int64_t sherd_plan_host_bytes(const struct sherd_plan *plan);
int64_t sherd_plan_device_bytes(const struct sherd_plan *plan);

#endif
