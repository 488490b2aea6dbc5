/* The operations that are our own kernels. Each call queues its work in the stream. Sums have a fixed order
   and use no atomics, so a run repeats its bits. */
#ifndef SHERD_MODELS_OPS_CUDA_KERNELS_H
#define SHERD_MODELS_OPS_CUDA_KERNELS_H

#include <cuda_runtime_api.h>

#include "models/ops/arguments.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- elementwise.cu ---- */

cudaError_t sherd_cuda_sum(cudaStream_t stream, const struct sherd_sum *sum);
/* c = base + bias, leaving out the product itself. */
cudaError_t sherd_cuda_spread_bias(cudaStream_t stream, const struct sherd_product *product);
cudaError_t sherd_cuda_activate(cudaStream_t stream, const struct sherd_nonlinearity *nonlinearity);
cudaError_t sherd_cuda_activate_backward(cudaStream_t stream, const struct sherd_nonlinearity *nonlinearity);
cudaError_t sherd_cuda_rotate(cudaStream_t stream, const struct sherd_rotation *rotation);

/* ---- columns.cu ---- */

/* The workspace for up to that many columns, whatever the rows. */
double sherd_cuda_columns_bytes(int64_t columns);
cudaError_t sherd_cuda_column_sums(cudaStream_t stream, const struct sherd_column_sums *sums,
                                   void *workspace);
/* A norm's dgain and dbias. */
cudaError_t sherd_cuda_norm_gradients(cudaStream_t stream, const struct sherd_norm *norm, void *workspace);

/* ---- norm.cu ---- */

cudaError_t sherd_cuda_norm(cudaStream_t stream, const struct sherd_norm *norm);
/* Its dx. */
cudaError_t sherd_cuda_norm_backward(cudaStream_t stream, const struct sherd_norm *norm);

/* ---- attention.cu ---- */

double sherd_cuda_attention_bytes(const struct sherd_attention_shape *shape);
cudaError_t sherd_cuda_attend(cudaStream_t stream, const struct sherd_attention *attention);
cudaError_t sherd_cuda_attend_backward(cudaStream_t stream, const struct sherd_attention *attention,
                                       void *workspace);

/* ---- embedding.cu ---- */

double sherd_cuda_embedding_bytes(int64_t rows);
cudaError_t sherd_cuda_embed(cudaStream_t stream, const struct sherd_embedding *embedding);
cudaError_t sherd_cuda_embed_backward(cudaStream_t stream, const struct sherd_embedding *embedding,
                                      void *workspace);

/* ---- losses.cu ---- */

cudaError_t sherd_cuda_fold_logits(cudaStream_t stream, const struct sherd_logits *logits);
cudaError_t sherd_cuda_logits_backward(cudaStream_t stream, const struct sherd_logits *logits);
cudaError_t sherd_cuda_compare_outputs(cudaStream_t stream, const struct sherd_comparison *comparison);

#ifdef __cplusplus
}
#endif

#endif
