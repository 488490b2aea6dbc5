/* The kernels for CUDA. */
#ifndef SHERD_KERNELS_CUDA_H
#define SHERD_KERNELS_CUDA_H

#include <cuda_runtime_api.h>

#include "kernels/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each queues a launch whose `real` is that type. */
cudaError_t sherd_cuda_launch_f32(const struct sherd_launch *launch, cudaStream_t stream);
cudaError_t sherd_cuda_launch_f64(const struct sherd_launch *launch, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
