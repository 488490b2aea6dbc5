typedef float real;
#define real_sqrt sqrtf

#include "kernels/cuda_passes.cuh"

const void *sherd_cuda_kernel_f32(const struct sherd_launch *launch)
{
    return choose_kernel(launch);
}
