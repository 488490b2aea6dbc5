/* Decides which passes of attention go to cuDNN, and keeps its graphs. The answer depends on the pass and on
   the installed library, never on what came before. */
#ifndef SHERD_MODELS_OPS_CUDA_FUSED_ATTENTION_H
#define SHERD_MODELS_OPS_CUDA_FUSED_ATTENTION_H

#include "models/ops/cuda/cudnn_attention.h"
#include "models/ops/ops.h"

/* It starts as zeros, apart from the stream. */
struct sherd_fused_attention {
    cudaStream_t stream;
    bool has_started, has_explained;
    const struct sherd_cudnn_calls *calls;
    struct sherd_cudnn *cudnn; /* NULL if it cannot be used */
    struct sherd_fused_plan *plans;
};

/* The most workspace that cuDNN is given for this shape or a smaller one. */
double sherd_fused_attention_bytes(const struct sherd_processor *processor,
                                   const struct sherd_attention_shape *shape);

/* Queues the pass and sets *done, or leaves it to our own kernels. The first time that costs speed, a notice
   says why. */
int sherd_fused_attention_try(struct sherd_fused_attention *fused, const struct sherd_processor *processor,
                              const struct sherd_attention *attention, bool backward, bool *done);

/* After the stream's work has ended. */
void sherd_fused_attention_close(struct sherd_fused_attention *fused);

#endif
