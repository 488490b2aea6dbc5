/* Which GPU a rank uses. Without one, these calls do nothing. */
#ifndef SHERD_LIB_RUNTIME_GPU_CHOICE_H
#define SHERD_LIB_RUNTIME_GPU_CHOICE_H

#include "lib/plan/settings.h"
#include "mpi/group.h"
#include "offload/device.h"
#include "offload/topology.h"

struct sherd_gpu {
    const struct sherd_device_calls *calls; /* NULL on the CPU and in a dry run */
    int count, chosen;
    int sharers;          /* ranks on this GPU, this one included */
    bool direct_messages; /* MPI is given addresses on the GPU */
    void *callers_stream;
    int callers_selection; /* during a call */

    struct sherd_device *device; /* once it is open */
    int64_t free_bytes;          /* before any of its sharers allocated */
};

/* The fact "gpus" of sherd_describe. */
void sherd_gpu_describe(char *text, size_t size);

/* (C) Chooses the nearest GPU that leaves none idle, and whether MPI may be given its addresses. */
int sherd_gpu_choose(struct sherd_gpu *gpu, struct sherd_group *group, const struct sherd_settings *settings,
                     const struct sherd_topology *topology);

/* (C) Starts using the chosen one. The caller frees the device. */
int sherd_gpu_open(struct sherd_gpu *gpu, struct sherd_group *group);

/* Around a public call: selects the engine's GPU, for MPI too, and then the caller's again. */
void sherd_gpu_enter(struct sherd_gpu *gpu);
void sherd_gpu_leave(const struct sherd_gpu *gpu);

#endif
