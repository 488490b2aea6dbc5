/* cuDNN's convolutions. Whether a pass goes to them depends on the pass and on the installed library, never
   on what came before. */
#ifndef SHERD_MODELS_OPS_CUDA_CUDNN_CONVOLUTION_H
#define SHERD_MODELS_OPS_CUDA_CUDNN_CONVOLUTION_H

#include "models/ops/cuda/kernels.h"

struct sherd_cudnn_convolutions;

/* Tries to queue a pass whose zeros pad both ends alike, and which adds to its result if `add`. Its base and
   bias are left out. *cudnn starts as NULL. If the pass is not queued, *refusal says why. */
int sherd_cudnn_convolve(struct sherd_cudnn_convolutions **cudnn, cudaStream_t stream,
                         const struct sherd_convolution_pass *pass, bool add, void *workspace,
                         int64_t workspace_bytes, const char **refusal);

/* After the stream's work has ended. Allows NULL. */
void sherd_cudnn_convolutions_close(struct sherd_cudnn_convolutions *cudnn);

#endif
