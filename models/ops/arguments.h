/* What each operation is given. This is C and CUDA C++ alike, so that a kernel can take these as they are.

   All arrays are in the processor's memory, with one row for each token or sample. Rows and columns are at
   least 1 and at most INT32_MAX each. Arithmetic and all sums are in fp32 or wider, and a result is rounded
   once, to its array's type. Results depend on the arguments alone, never on timing or on the number of
   threads, except where ops.h says otherwise. A result overlaps no input unless a comment allows it.

   There are two types in play. Weights and their gradients have the working type. Activations and their
   gradients have the activation type, which is fp32 on the CPU and the working type on a GPU. */
#ifndef SHERD_MODELS_OPS_ARGUMENTS_H
#define SHERD_MODELS_OPS_ARGUMENTS_H

#include <stdbool.h>
#include <stdint.h>

/* Row-major, and aligned only to its element. Without data it is absent. */
struct sherd_matrix {
    void *data;
    int type;       /* SHERD_F32, SHERD_BF16 or SHERD_F16 */
    int64_t stride; /* elements from one row to the next */
};

/* y = a + b, each of any type, without gaps between rows. An absent term is 0, so this also converts, copies
   and clears. y may be a or b. */
struct sherd_sum {
    int64_t count;
    struct sherd_matrix a, b, y;
};

/* c = op(a) op(b) + base + bias, where c is m x n and op(a) is m x k. One of three forms, in which c may also
   be fp32:
     activations x weights^T or activations x weights   c is an activation
     activations^T x activations                        c is a weight's gradient, and there is no bias
   `base` has c's type, and may be c. `bias` is one row of weights, added to every row. Both may be absent. */
struct sherd_product {
    int64_t m, n, k;
    struct sherd_matrix a, b, c, base, bias;
    bool transpose_a, transpose_b;
};

/* sums[column] = the sum of x's column, plus what was there if `add`. That is a bias's gradient. */
struct sherd_column_sums {
    int64_t rows, columns;
    struct sherd_matrix x, sums;
    bool add;
};

/* In the rest, rows have no gaps, except in attention and in logits. A backward pass reads the forward
   pass's inputs and what it saved, and sets dx = base + the gradient, where `base` may be absent. */

/* y = (x - mean) / sqrt(variance + epsilon) * gain + bias along each row. An RMS norm is not `centred`: its
   mean is 0, and it has no bias. Any of dx, dgain and dbias may be absent. The last two are set. */
struct sherd_norm {
    int64_t rows, width;
    bool centred;
    float epsilon;
    struct sherd_matrix x, gain, bias, y;
    float *moments; /* saved: each row's mean and reciprocal deviation */
    struct sherd_matrix dy, base, dx, dgain, dbias;
};

enum sherd_activation { SHERD_RELU, SHERD_GELU, SHERD_SILU, SHERD_TANH, SHERD_ACTIVATIONS };

/* GELU is x (1 + tanh u) / 2 = x / (1 + e^-2u), with 2u = x (GELU_LINEAR + GELU_CUBIC x^2). */
#define GELU_LINEAR ((float)(M_2_SQRTPI * M_SQRT2))
#define GELU_CUBIC  ((float)(M_2_SQRTPI * M_SQRT2 * 0.044715))

/* y = function(x), times `factor` if that is present, as in SwiGLU. NaN stays NaN. The backward pass sets dx,
   and dfactor if there is a factor; it takes no base. */
struct sherd_nonlinearity {
    int64_t count;
    enum sherd_activation function;
    struct sherd_matrix x, factor, y;
    struct sherd_matrix dy, dx, dfactor;
};

/* Rotary positions. Element i of each head and element i + depth / 2 turn together by the angle of their
   row's position, which is row % length. Turning back is the backward pass. */
struct sherd_rotation {
    int64_t rows, length, heads, depth;
    const float *table; /* for each position, depth / 2 cosines and then as many sines */
    bool back;
    struct sherd_matrix x, y;
};

/* Query head h uses the keys and values of group h / (heads / groups). */
struct sherd_attention_shape {
    int64_t samples, length, heads, groups, depth;
};

enum { SHERD_DEEPEST_HEAD = 256 };

/* y = softmax(q k^T / sqrt(depth)) v, over the positions up to each query's own. A row of q and y holds
   `heads` runs of `depth` elements, and one of k and v holds `groups`. Gradients have the strides of their
   values, and take no base. The backward pass reads y too. */
struct sherd_attention {
    struct sherd_attention_shape shape;
    struct sherd_matrix q, k, v, y;
    float *log_sums; /* saved: [samples][heads][length] of log(sum(exp(scaled scores))) */
    struct sherd_matrix dy, dq, dk, dv;
    bool one_off; /* this shape will not come again, as in generation, so it is not worth a plan */
};

/* For each row whose id is among the `count` from `first`: y[row] = table[id - first] + base[row]. Other rows
   stay as they are. The backward pass sets each of the `count` rows of dtable to the sum of dy's rows that
   have its id, plus what was there if `add`. */
struct sherd_embedding {
    int64_t rows, width, first, count;
    const int32_t *ids;
    struct sherd_matrix table, base, y;
    struct sherd_matrix dy, dtable;
    bool add;
};

/* What is known of a row's softmax from the logits so far. */
struct sherd_softmax {
    double total; /* of exp(logit - top) */
    float top, target;
};

/* Cross-entropy over logits that come a few columns at a time, here the `count` classes from `first`, in
   rising order. A row with a negative label does not count: its loss and its slopes are 0.

   Folding starts afresh if `first` is 0, and sets losses[row], which is right after the last columns. Once
   all are folded, the backward pass replaces logits by the slope of `factor` times the sum of the losses. */
struct sherd_logits {
    int64_t rows, first, count;
    struct sherd_matrix logits;
    const int32_t *labels;
    struct sherd_softmax *softmaxes;
    float *losses;
    float factor;
};

enum sherd_loss { SHERD_MSE, SHERD_MAE, SHERD_CROSS_ENTROPY, SHERD_LOSSES };

/* losses[row] compares fp32 outputs with targets: the mean of the squared or absolute errors, or the
   cross-entropy of logits with probabilities that need not sum to 1. If `slopes` is present, it receives the
   slope of `factor` times the sum of the losses, in the activation type. */
struct sherd_comparison {
    int64_t rows, width;
    enum sherd_loss loss;
    const float *outputs, *targets;
    float *losses;
    float factor;
    struct sherd_matrix slopes;
};

#endif
