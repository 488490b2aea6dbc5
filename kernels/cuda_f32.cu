typedef float real;
#define real_sqrt sqrtf
#define real_abs  fabsf
#define REAL_MIN  0x1p-126F

#include "kernels/cuda_passes.cuh"

cudaError_t sherd_cuda_launch_f32(const struct sherd_launch *launch, cudaStream_t stream)
{
    return launch_pass(launch, stream);
}
