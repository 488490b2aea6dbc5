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
cudaError_t sherd_cuda_combine(cudaStream_t stream, const struct sherd_combination *combination);
/* c = base + bias, leaving out the product itself. */
cudaError_t sherd_cuda_spread_bias(cudaStream_t stream, const struct sherd_product *product);
cudaError_t sherd_cuda_activate(cudaStream_t stream, const struct sherd_nonlinearity *nonlinearity);
cudaError_t sherd_cuda_activate_backward(cudaStream_t stream, const struct sherd_nonlinearity *nonlinearity);
cudaError_t sherd_cuda_rotate(cudaStream_t stream, const struct sherd_rotation *rotation);

/* ---- columns.cu ---- */

/* The workspace for up to that many columns, whatever the rows. */
double sherd_cuda_columns_bytes(int type, int64_t columns);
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

/* ---- score.cu ---- */

enum { SHERD_CUDA_SCORE_BYTES = 16 << 10 };

cudaError_t sherd_cuda_scale(cudaStream_t stream, const struct sherd_scaling *scaling);
cudaError_t sherd_cuda_score(cudaStream_t stream, const struct sherd_score *score, void *workspace);

/* ---- resampling.cu ---- */

cudaError_t sherd_cuda_resample(cudaStream_t stream, const struct sherd_resampling *resampling);
cudaError_t sherd_cuda_resample_backward(cudaStream_t stream, const struct sherd_resampling *resampling);

/* ---- group_norm.cu ---- */

double sherd_cuda_planes_bytes(int64_t planes);
cudaError_t sherd_cuda_group_norm(cudaStream_t stream, const struct sherd_group_norm *norm, void *workspace);
/* For dbias alone, this needs nothing but dy. */
cudaError_t sherd_cuda_group_norm_backward(cudaStream_t stream, const struct sherd_group_norm *norm,
                                           void *workspace);

/* ---- convolution.cu ---- */

/* Each pass of a plain convolution makes one of its arrays from the other two: the outputs, the inputs or the
   weights. The first two kinds add a base and a bias, which may be absent. */
enum sherd_pass { SHERD_GATHER, SHERD_SCATTER, SHERD_CORRELATE };

struct sherd_convolution_pass {
    struct sherd_convolution_shape shape;
    enum sherd_pass kind;
    struct sherd_matrix inputs, outputs, weights, base, bias;
};

/* Pads with zeros. */
cudaError_t sherd_cuda_convolve_directly(cudaStream_t stream, const struct sherd_convolution_pass *pass);
/* Sets the result to the base and the bias. */
cudaError_t sherd_cuda_start_pass(cudaStream_t stream, const struct sherd_convolution_pass *pass);
/* From the inputs to their padded copy; and its adjoint, plus the base and the bias. */
cudaError_t sherd_cuda_pad(cudaStream_t stream, const struct sherd_convolution_pass *pass,
                           struct sherd_matrix padded);
cudaError_t sherd_cuda_fold(cudaStream_t stream, const struct sherd_convolution_pass *pass,
                            struct sherd_matrix padded);

#ifdef __cplusplus
}
#endif

#endif
