/* The MLP's arithmetic between cuBLAS's products. Arrays are on the GPU, with one row for each sample. Those
   without a type have the working one. Each call queues its work and returns a cudaError_t. */
#ifndef SHERD_MODELS_MLP_CUDA_KERNELS_H
#define SHERD_MODELS_MLP_CUDA_KERNELS_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "models/functions.h"

#ifdef __cplusplus
extern "C" {
#endif

struct sherd_cuda_layer {
    int type, rows, width;
    bool is_hidden;
    enum sherd_activation activation;
    const void *bias, *gain, *shift; /* the last two are a layer norm's, or NULL */
    void *dbias, *dgain, *dshift;
    const void *shortcut; /* or NULL */
    float *linear;        /* the product, to which the bias is added in place */
    float *moments;
    void *output; /* of a hidden layer */
};

int sherd_cuda_round(cudaStream_t stream, int type, int64_t count, const float *values, void *rounded);

int sherd_cuda_finish_layer(cudaStream_t stream, const struct sherd_cuda_layer *layer);

/* From the slope by the output to that by the product, and the gradients of the layer's vectors. */
int sherd_cuda_start_layer_backward(cudaStream_t stream, const struct sherd_cuda_layer *layer,
                                    const float *dy, void *dlinear);

/* Replaces the targets by the slope of `factor` times the losses' sum. */
int sherd_cuda_compare(cudaStream_t stream, enum sherd_loss loss, int rows, int width, float factor,
                       const float *outputs, float *targets, float *losses);

#ifdef __cplusplus
}
#endif

#endif
