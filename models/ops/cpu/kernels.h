/* The CPU's loops outside BLAS, in one table for each precision. An array of no stated type holds the table's
   reals. Every instruction set gives the same bits. A result may be one of the inputs, but does not overlap
   one otherwise. */
#ifndef SHERD_MODELS_OPS_CPU_KERNELS_H
#define SHERD_MODELS_OPS_CPU_KERNELS_H

#include "models/ops/arguments.h"

/* Every table's panel divides this. */
enum { SHERD_WIDEST_PANEL = 32 };

/* c[n][i] = the sum over j of a[rows[i] + columns[j]] b[j][n], plus what was there if `add`. With the offsets
   of a grid's cells in one table and those of a window's taps in the other, that is a convolution. b is a
   panel, as `pack` leaves it. */
struct sherd_indirect_product {
    int64_t row_count, column_count, width;
    const int64_t *rows, *columns;
    const void *a, *b;
    void *c;
    int64_t stride; /* of c */
    bool add;
};

struct sherd_model_kernels {
    const char *isa;
    int type;                               /* of a real */
    int64_t size;                           /* its bytes */
    const struct sherd_model_kernels *fp64; /* of the same instruction set */

    /* From and to any floating type. */
    void (*load)(int type, int64_t count, const void *from, void *reals);
    void (*store)(int type, int64_t count, const void *reals, void *to);

    void (*add)(int64_t count, const void *a, const void *b, void *sum);
    void (*multiply)(int64_t count, const void *a, const void *b, void *product);
    /* y = (x - before) * scale + after + base, where `base` may be NULL. */
    void (*affine)(int64_t count, const void *x, double before, double scale, double after, const void *base,
                   void *y);
    double (*total)(int64_t count, const void *x);
    /* The sum of (a - a_mean) (b - b_mean). */
    double (*covary)(int64_t count, const void *a, double a_mean, const void *b, double b_mean);
    double (*maximum)(int64_t count, const void *x);
    /* y = factor * exp(x - top) */
    void (*exponentials)(int64_t count, double top, double factor, const void *x, void *y);

    /* One row of a norm. The bias may be NULL. */
    void (*norm)(int64_t count, bool centred, const void *x, const void *gain, const void *bias,
                 double epsilon, void *y, void *moments);
    void (*norm_backward)(int64_t count, bool centred, const void *x, const void *moments, const void *gain,
                          const void *dy, void *dx);
    /* Adds one row's term, for any run of its columns. */
    void (*gain_gradient)(int64_t count, const void *x, const void *moments, const void *dy, void *dgain);

    void (*activate)(enum sherd_activation function, double parameter, int64_t count, const void *x, void *y);
    void (*activate_backward)(enum sherd_activation function, double parameter, int64_t count, const void *x,
                              const void *dy, void *dx);

    /* Each element's weighted loss, and the slope of the score's factor times that. For the cross-entropy
       this only sets `terms` to the weighted targets. */
    void (*weigh)(const struct sherd_score *score, int64_t count, const void *outputs, const void *targets,
                  const void *weights, void *terms, void *slopes);

    /* One plane. The backward pass adds to dx. */
    void (*resample)(const struct sherd_resampling *how, const void *x, void *y);
    void (*resample_backward)(const struct sherd_resampling *how, const void *x, const void *dy, void *dx);

    /* The most columns of a panel. */
    int64_t panel;
    /* Makes a panel of `count` rows, with from[n * stride + offsets[j]] in row j and column n. */
    void (*pack)(int64_t count, int64_t width, const void *from, int64_t stride, const int64_t *offsets,
                 void *panel);
    void (*indirect_product)(const struct sherd_indirect_product *product);
    /* y[offsets[i]] = x[i] + bias + base[offsets[i]], where `base` may be NULL. The offsets come in
       consecutive runs of that length. */
    void (*place)(int64_t count, int64_t run, const int64_t *offsets, const void *x, double bias,
                  const void *base, void *y);

    /* The rest are for fp32 alone. */

    /* One head of 2 * `pairs` elements. `direction` is 1 or -1. */
    void (*rotate)(int64_t pairs, const float *table, float direction, const float *x, float *y);
    /* Takes more logits into a softmax's top and total. */
    void (*fold)(int64_t count, const float *x, struct sherd_softmax *softmax);
    /* Replaces x by softmax(x), and returns log(sum(exp(x))). */
    double (*softmax)(int64_t count, float *x);
    /* Turns dy into dx, given y = softmax(x). */
    void (*softmax_backward)(int64_t count, const float *y, float *dy);
};

/* fp32.c and fp64.c, once for each instruction set of this build. */
extern const struct sherd_model_kernels sherd_model_fp32_c, sherd_model_fp32_avx2, sherd_model_fp32_avx512,
    sherd_model_fp32_neon, sherd_model_fp64_c, sherd_model_fp64_avx2, sherd_model_fp64_avx512,
    sherd_model_fp64_neon;

#endif
