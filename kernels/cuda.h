/* The kernels for CUDA. Each takes a struct sherd_launch, with one thread block for each block of its strips.
 */
#ifndef SHERD_KERNELS_CUDA_H
#define SHERD_KERNELS_CUDA_H

#include "kernels/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SHERD_CUDA_THREADS = (int)SHERD_BLOCK / (int)SHERD_STRIP_PADDING };

/* The kernel to give to cudaLaunchKernel, for a launch whose `real` is that type. */
const void *sherd_cuda_kernel_f32(const struct sherd_launch *launch);
const void *sherd_cuda_kernel_f64(const struct sherd_launch *launch);

#ifdef __cplusplus
}
#endif

#endif
