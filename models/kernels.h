/* The models' arithmetic outside BLAS. Every instruction set gives the same bits. Arrays do not overlap. */
#ifndef SHERD_MODELS_KERNELS_H
#define SHERD_MODELS_KERNELS_H

#include <stdint.h>

#include "models/functions.h"

struct sherd_model_kernels {
    const char *isa;

    /* Between fp32 and `type`, which is SHERD_BF16 or SHERD_F16. Narrowing rounds to nearest, ties to even.
     */
    void (*widen)(int type, int64_t count, const uint16_t *narrow, float *wide);
    void (*narrow)(int type, int64_t count, const float *wide, uint16_t *narrow);

    /* sum += x */
    void (*add)(int64_t count, const float *x, float *sum);

    /* Normalises one row, and leaves its mean and reciprocal standard deviation in moments[0] and [1]. */
    void (*layer_norm)(int64_t count, const float *x, const float *gain, const float *bias, float epsilon,
                       float *y, float *moments);
    /* Adds to dx, dgain and dbias. Destroys dy. */
    void (*layer_norm_backward)(int64_t count, const float *x, const float *moments, const float *gain,
                                float *dy, float *dx, float *dgain, float *dbias);

    /* The backward pass turns dy into dx. */
    struct {
        void (*forward)(int64_t count, const float *x, float *y);
        void (*backward)(int64_t count, const float *x, float *dy);
    } activations[SHERD_ACTIVATIONS];

    /* Replaces x by factor * softmax(x), and returns log(sum(exp(x))). */
    double (*softmax)(int64_t count, float factor, float *x);
    /* Turns dy into dx, given y = softmax(x). */
    void (*softmax_backward)(int64_t count, const float *y, float *dy);
};

/* kernels.c, once for each instruction set of this build. */
extern const struct sherd_model_kernels sherd_model_kernels_c, sherd_model_kernels_avx2,
    sherd_model_kernels_avx512, sherd_model_kernels_neon;

/* By the names of sherd_describe; NULL if this build lacks the instruction set. */
const struct sherd_model_kernels *sherd_model_kernels_for(const char *isa);

#endif
