/* What each operation is given. This is C and CUDA C++ alike, so that a kernel can take these as they are.

   All arrays are in the processor's memory, with one row for each token or sample. Rows and columns are at
   least 1 and at most INT32_MAX each. Arithmetic and all sums are in fp32 or wider, and a result is rounded
   once, to its array's type. Results depend on the arguments alone, never on timing or on the number of
   threads, except where ops.h says otherwise. A result overlaps no input unless a comment allows it.

   There are two types in play. Weights and their gradients have the working type. Activations and their
   gradients have the activation type. That is the working type, except that it is fp32 for 16-bit weights on
   the CPU. The arithmetic's type is fp64 if the working type is, and otherwise fp32. Rotary positions,
   attention, embeddings and logits have no fp64 form. */
#ifndef SHERD_MODELS_OPS_ARGUMENTS_H
#define SHERD_MODELS_OPS_ARGUMENTS_H

#include <stdbool.h>
#include <stdint.h>

/* Row-major, and aligned only to its element. Without data it is absent. */
struct sherd_matrix {
    void *data;
    int type;       /* SHERD_F64, SHERD_F32, SHERD_BF16 or SHERD_F16 */
    int64_t stride; /* elements from one row to the next */
};

/* y = a + b, each of any type, without gaps between rows. An absent term is 0, so this also converts, copies
   and clears. y may be a or b. */
struct sherd_sum {
    int64_t count;
    struct sherd_matrix a, b, y;
};

/* y = scale a b + shift + base, on activations that each have their own stride. Without b there is no such
   factor, and `base` may be absent too. So this subtracts, multiplies, concatenates and takes apart, and it
   is the backward pass of each. y may be any of the others. */
struct sherd_combination {
    int64_t rows, columns;
    double scale, shift;
    struct sherd_matrix a, b, base, y;
};

/* c = op(a) op(b) + base + bias, where c is m x n and op(a) is m x k. One of three forms, in which c may also
   have the arithmetic's type:
     activations x weights^T or activations x weights   c is an activation
     activations^T x activations                        c is a weight's gradient, and there is no bias
   `base` has c's type, and may be c. `bias` is one row of weights, added to every row. Both may be absent.
   If rows are not aligned to 16 bytes, a GPU may round a 16-bit result before it adds the bias. */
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
   mean is 0. Any of bias, dx, dgain and dbias may be absent. The last two are set. */
struct sherd_norm {
    int64_t rows, width;
    bool centred;
    double epsilon;
    struct sherd_matrix x, gain, bias, y;
    void *moments; /* saved: each row's mean and reciprocal deviation, in the arithmetic's type */
    struct sherd_matrix dy, base, dx, dgain, dbias;
};

enum sherd_activation {
    SHERD_RELU,
    SHERD_GELU, /* by tanh */
    SHERD_SILU,
    SHERD_TANH,
    SHERD_EXACT_GELU,
    SHERD_SIGMOID,
    SHERD_LEAKY_RELU, /* the parameter is the slope below 0 */
    SHERD_ELU,        /* the parameter is alpha */
    SHERD_SOFTPLUS,   /* the parameter is beta, which is positive; above 20 / beta this is x */
    SHERD_ACTIVATIONS
};

/* y = function(x), times `factor` if that is present, as in SwiGLU. NaN stays NaN. The backward pass sets dx,
   and dfactor if there is a factor; it takes no base. */
struct sherd_nonlinearity {
    int64_t count;
    enum sherd_activation function;
    struct sherd_matrix x, factor, y;
    struct sherd_matrix dy, dx, dfactor;
    double parameter;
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

/* ---- Fields: arrays of [samples][channels][cells] without gaps, as in PyTorch ---- */

/* A grid has three axes, of which the last is contiguous. One of fewer dimensions starts with axes of size 1.
   It has at most INT32_MAX cells. */
enum { SHERD_AXES = 3 };

/* y = (x - before[channel]) * scales[channel] + after[channel], computed in fp64. x and y may have any type,
   and be the same. Each vector may be NULL. */
struct sherd_scaling {
    int64_t samples, channels, cells;
    const double *before, *scales, *after;
    struct sherd_matrix x, y;
};

/* How a window slides along one axis. Its tap t for cell o of the result is at
   o * stride + t * dilation - padding. What padding is needed at the far end follows from the sizes. On an
   axis that is not there, the padding is 0 and the rest are 1. */
struct sherd_window {
    int64_t input, output; /* cells of x and of y */
    int64_t taps, stride, dilation, padding;
};

/* At each end, circular padding is at most the axis' size, and reflected padding is less. */
enum sherd_padding { SHERD_PAD_ZEROS, SHERD_PAD_CIRCULAR, SHERD_PAD_REFLECT };

/* The weights are [outputs][inputs / groups][taps], of which there are at most INT32_MAX.

   A transposed convolution pads with zeros, and its weights are [inputs][outputs / groups][taps]. Its windows
   lie in y, one for each cell of x; `input` and `output` are still the sizes of x and y. */
struct sherd_convolution_shape {
    int64_t samples, inputs, outputs, groups; /* the middle two count channels */
    struct sherd_window axes[SHERD_AXES];
    enum sherd_padding padding[SHERD_AXES];
    bool transposed;
};

/* Any of bias, dx, dweights and dbias may be absent. The last two are set. Only dweights needs x again. On a
   GPU, the inputs' gradient is rounded twice if the padding is not zeros, or differs between the ends. */
struct sherd_convolution {
    struct sherd_convolution_shape shape;
    struct sherd_matrix x, weights, bias, y;
    struct sherd_matrix dy, base, dx, dweights, dbias;
};

enum sherd_resampler {
    SHERD_MAX_POOL,            /* the first of equal cells gets the gradient, and a NaN wins */
    SHERD_AVERAGE_POOL,        /* counts the padding, as PyTorch does by default */
    SHERD_AVERAGE_POOL_INSIDE, /* does not */
    SHERD_NEAREST              /* y[o] = x[o * input / output], rounded down; it has no window */
};

/* Takes each channel of each sample to another grid. An average has no dilation. Every window starts before
   the end of x, and may overhang the padding, as with PyTorch's ceil_mode. Only a maximum needs x again. */
struct sherd_resampling {
    int64_t planes; /* samples times channels */
    enum sherd_resampler method;
    struct sherd_window axes[SHERD_AXES];
    struct sherd_matrix x, y;
    struct sherd_matrix dy, base, dx;
};

/* A layer norm over each group of a sample's channels, with a gain and a bias for each channel. Any of gain,
   bias, dx, dgain and dbias may be absent. The last two are set. */
struct sherd_group_norm {
    int64_t samples, channels, cells, groups;
    double epsilon;
    struct sherd_matrix x, gain, bias, y;
    double *moments; /* saved: [samples][groups] of the mean and the reciprocal deviation */
    struct sherd_matrix dy, base, dx, dgain, dbias;
};

enum sherd_loss { SHERD_MSE, SHERD_MAE, SHERD_CROSS_ENTROPY, SHERD_HUBER, SHERD_LOSSES };

/* Sets totals[0] to the sum of weight times loss over all elements, and totals[1] to the sum of the weights,
   so that their ratio is PyTorch's mean. Absent weights are 1. Where a weight is 0, the target is not used.

   The cross-entropy takes the channels as classes, and the targets as their probabilities. An element's loss
   is -target log(softmax), and its weight counts as 1 / channels of itself in totals[1].

   Outputs, targets and weights may each have any type. If `slopes` is present, it receives the slope of
   `factor` times totals[0], in the activation type. */
struct sherd_score {
    int64_t samples, channels, cells;
    enum sherd_loss loss;
    double delta; /* where Huber's loss turns linear */
    struct sherd_matrix outputs, targets, weights;
    double *totals;
    double factor;
    struct sherd_matrix slopes;
};

#endif
