/* The CPU's loops outside BLAS. Every instruction set gives the same bits. A result may be one of the inputs,
   but does not overlap one otherwise. */
#ifndef SHERD_MODELS_OPS_CPU_KERNELS_H
#define SHERD_MODELS_OPS_CPU_KERNELS_H

#include "models/ops/arguments.h"

struct sherd_model_kernels {
    const char *isa;

    /* Between fp32 and `type`, which is SHERD_BF16 or SHERD_F16. */
    void (*widen)(int type, int64_t count, const uint16_t *narrow, float *wide);
    void (*narrow)(int type, int64_t count, const float *wide, uint16_t *narrow);

    void (*add)(int64_t count, const float *a, const float *b, float *sum);
    void (*multiply)(int64_t count, const float *a, const float *b, float *product);

    /* One row of a norm, which is an RMS norm if there is no bias. */
    void (*norm)(int64_t count, const float *x, const float *gain, const float *bias, float epsilon, float *y,
                 float *moments);
    void (*norm_backward)(int64_t count, bool centred, const float *x, const float *moments,
                          const float *gain, const float *dy, float *dx);
    /* Adds one row's term, for any run of its columns. */
    void (*gain_gradient)(int64_t count, const float *x, const float *moments, const float *dy, float *dgain);

    struct {
        void (*forward)(int64_t count, const float *x, float *y);
        void (*backward)(int64_t count, const float *x, const float *dy, float *dx);
    } activations[SHERD_ACTIVATIONS];

    /* One head of 2 * `pairs` elements. `direction` is 1 or -1. */
    void (*rotate)(int64_t pairs, const float *table, float direction, const float *x, float *y);

    /* Takes more logits into a softmax's top and total. */
    void (*fold)(int64_t count, const float *x, struct sherd_softmax *softmax);
    /* y = factor * exp(x - top) */
    void (*exponentials)(int64_t count, float top, float factor, const float *x, float *y);
    /* Replaces x by softmax(x), and returns log(sum(exp(x))). */
    double (*softmax)(int64_t count, float *x);
    /* Turns dy into dx, given y = softmax(x). */
    void (*softmax_backward)(int64_t count, const float *y, float *dy);
};

/* kernels.c, once for each instruction set of this build. */
extern const struct sherd_model_kernels sherd_model_kernels_c, sherd_model_kernels_avx2,
    sherd_model_kernels_avx512, sherd_model_kernels_neon;

#endif
