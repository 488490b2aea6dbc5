/* Makes a convolution's passes into ones that cuDNN takes, and leaves the rest to our own kernels. The first
   time that it does so, a notice says why. */
#ifndef SHERD_MODELS_OPS_CUDA_CONVOLUTIONS_H
#define SHERD_MODELS_OPS_CUDA_CONVOLUTIONS_H

#include "models/ops/cuda/cudnn_convolution.h"
#include "models/ops/ops.h"

/* It starts as zeros, apart from the stream. */
struct sherd_cuda_convolutions {
    cudaStream_t stream;
    struct sherd_cudnn_convolutions *cudnn;
    bool has_explained;
};

double sherd_cuda_convolution_bytes(const struct sherd_processor *processor,
                                    const struct sherd_convolution_shape *shape);

/* The workspace must have those bytes. */
int sherd_cuda_convolve(struct sherd_cuda_convolutions *state, const struct sherd_processor *processor,
                        const struct sherd_convolution *convolution);
int sherd_cuda_convolve_backward(struct sherd_cuda_convolutions *state,
                                 const struct sherd_processor *processor,
                                 const struct sherd_convolution *convolution);

#endif
