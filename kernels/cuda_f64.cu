typedef double real;
#define real_sqrt sqrt
#define real_abs  fabs
#define REAL_MIN  0x1p-1022

#include "kernels/cuda_passes.cuh"

cudaError_t sherd_cuda_launch_f64(const struct sherd_launch *launch, cudaStream_t stream)
{
    return launch_pass(launch, stream);
}
