/* Layers with parameters, on fp32 activations of one row per token. Only this file knows that parameters may
   be 16-bit. Backward passes set their parameters' gradients, unless they say that they add. */
#ifndef SHERD_MODELS_LAYERS_H
#define SHERD_MODELS_LAYERS_H

#include "models/kernels.h"
#include "models/support.h"

/* A matrix, or a vector as one row. The pointers hold while its unit is acquired. */
struct sherd_parameter {
    int tensor;
    int64_t rows, columns;
    const void *weights;
    void *gradient;
};

/* y = x weight + bias; or a layer norm's gain and bias. */
struct sherd_affine {
    struct sherd_parameter weight, bias;
};

enum { VECTORS_PER_TILE = 3 };

/* What all layers of a model share. Products take a parameter one tile of whole rows at a time, which keeps
   it in cache, bounds the room for widening it, and lets the engine make progress in between. */
struct sherd_compute {
    sherd_engine *engine; /* NULL for weights that are no engine's */
    const struct sherd_model_kernels *kernels;
    int type, threads;
    bool reproducible;
    int64_t tile_size; /* elements */
    float *tile;
};

/* Picks the engine's kernels and type, or fp32 without one, and a tile size for parameters of up to `columns`
 * columns. */
int sherd_compute_init(struct sherd_compute *compute, sherd_engine *engine, int64_t columns);

/* Adds the tensors NAME.weight, a matrix or with `rows` 0 a vector, and NAME.bias. */
int sherd_add_affine(sherd_engine *engine, int unit, const char *name, int64_t rows, int64_t columns,
                     int64_t biases, struct sherd_affine *layer);
int sherd_add_parameter(sherd_engine *engine, int unit, const char *layer, const char *role, int64_t rows,
                        int64_t columns, struct sherd_parameter *parameter);

/* Fetches the pointers of a layer whose unit has been acquired for `use`. */
int sherd_affine_bind(const struct sherd_compute *compute, struct sherd_affine *layer, int use);
int sherd_parameter_bind(const struct sherd_compute *compute, struct sherd_parameter *parameter, int use);

/* y += x W */
int sherd_add_product(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                      int64_t rows, const float *x, float *y);
/* x = y W^T */
int sherd_transposed_product(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                             int64_t rows, const float *y, float *x);
/* dW = x^T y, or dW += x^T y if `add` */
int sherd_gradient_product(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                           int64_t rows, const float *x, const float *y, bool add);

/* y = x W + b, plus `residual` unless that is NULL. */
int sherd_linear(const struct sherd_compute *compute, const struct sherd_affine *layer, int64_t rows,
                 const float *x, const float *residual, float *y);
int sherd_linear_backward(const struct sherd_compute *compute, const struct sherd_affine *layer, int64_t rows,
                          const float *x, const float *dy, float *dx);

/* y = x W^T + b, as in PyTorch. The backward pass adds to dx, unless that is NULL. */
int sherd_transposed_linear(const struct sherd_compute *compute, const struct sherd_affine *layer,
                            int64_t rows, const float *x, float *y);
int sherd_transposed_linear_backward(const struct sherd_compute *compute, const struct sherd_affine *layer,
                                     int64_t rows, const float *x, const float *dy, float *dx);

/* The backward pass turns dy into dx. */
void sherd_activate(const struct sherd_compute *compute, enum sherd_activation activation, int64_t count,
                    const float *x, float *y);
void sherd_activate_backward(const struct sherd_compute *compute, enum sherd_activation activation,
                             int64_t count, const float *x, float *dy);

/* `moments` has two floats per row. The backward pass destroys dy and adds to dx. */
void sherd_layer_norm(const struct sherd_compute *compute, const struct sherd_affine *layer, float epsilon,
                      int64_t rows, const float *x, float *y, float *moments);
void sherd_layer_norm_backward(const struct sherd_compute *compute, const struct sherd_affine *layer,
                               int64_t rows, const float *x, const float *moments, float *dy, float *dx);

/* y += W[row] */
void sherd_add_row(const struct sherd_compute *compute, const struct sherd_parameter *table, int64_t row,
                   float *y);
/* dW[row] = the sum of `count` vectors that lie `stride` floats apart, or += if `add` */
void sherd_sum_into_row(const struct sherd_compute *compute, const struct sherd_parameter *table, int64_t row,
                        int64_t count, const float *dy, int64_t stride, bool add);

#endif
