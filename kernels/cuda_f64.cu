typedef double real;
#define real_sqrt sqrt

#include "kernels/cuda_passes.cuh"

const void *sherd_cuda_kernel_f64(const struct sherd_launch *launch)
{
    return choose_kernel(launch);
}
