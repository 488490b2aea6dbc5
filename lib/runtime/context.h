/* What every module may read, and none changes: the ranks, the model, its plan and the processor. */
#ifndef SHERD_LIB_RUNTIME_CONTEXT_H
#define SHERD_LIB_RUNTIME_CONTEXT_H

#include "base/timeline.h"
#include "lib/plan/plan.h"
#include "mpi/group.h"

struct sherd_context {
    struct sherd_group *group;
    const struct sherd_logger *logger; /* muted except on rank 0 */
    const struct sherd_settings *settings;
    const struct sherd_model *model;
    const struct sherd_plan *plan;

    const struct sherd_kernels *kernels;
    int threads;                 /* for a loop over blocks */
    bool may_start_threads;      /* MPI's thread level allows them */
    struct sherd_device *device; /* NULL on the CPU, where events and fences do nothing */

    struct sherd_timeline *timeline; /* NULL without sherd.trace */
};

#endif
