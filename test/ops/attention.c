/* Causal attention with grouped keys, forward and backward. */
#include <math.h>

#include "test/ops/cases.h"

enum { LONGEST = 300 };

struct attention_case {
    const char *name;
    struct sherd_attention_shape shape;
    struct layout layout;
    bool packed; /* q, k and v share their rows, as GPT-2's do */
    bool sharp;  /* scores beyond the range of exp */
    int64_t gap;
};

struct attention_arrays {
    struct array *q, *k, *v, *y, *log_sums, *dy, *dq, *dk, *dv;
};

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_multiple(double *sum, double factor, const double *term, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sum[i] += factor * term[i];
}

static void expect_query(struct sherd_attention_shape shape, const struct attention_arrays *arrays,
                         int64_t sample, int64_t head, int64_t position)
{
    int64_t depth = shape.depth, key_stride = shape.groups * depth;
    int64_t query = ((sample * shape.length + position) * shape.heads + head) * depth;
    int64_t first_key = sample * shape.length * key_stride + head / (shape.heads / shape.groups) * depth;
    const double *q = arrays->q->values + query, *dy = arrays->dy->values + query;
    const double *k = arrays->k->values + first_key, *v = arrays->v->values + first_key;
    double *y = arrays->y->expected + query;

    double weights[LONGEST], scale = 1 / sqrt((double)depth), top = -INFINITY, total = 0;
    for (int64_t j = 0; j <= position; j++) {
        weights[j] = scale * dot(q, k + j * key_stride, depth);
        top = fmax(top, weights[j]);
    }
    for (int64_t j = 0; j <= position; j++) {
        weights[j] = exp(weights[j] - top);
        total += weights[j];
    }
    arrays->log_sums->expected[(sample * shape.heads + head) * shape.length + position] = top + log(total);
    for (int64_t j = 0; j <= position; j++)
        add_multiple(y, weights[j] / total, v + j * key_stride, depth);

    double mean_slope = dot(dy, y, depth);
    for (int64_t j = 0; j <= position; j++) {
        double slope = scale * weights[j] / total * (dot(dy, v + j * key_stride, depth) - mean_slope);
        add_multiple(arrays->dq->expected + query, slope, k + j * key_stride, depth);
        add_multiple(arrays->dk->expected + first_key + j * key_stride, slope, q, depth);
        add_multiple(arrays->dv->expected + first_key + j * key_stride, weights[j] / total, dy, depth);
    }
}

static struct attention_arrays make_arrays(const struct attention_case *test)
{
    struct sherd_attention_shape shape = test->shape;
    int64_t rows = shape.samples * shape.length;
    int64_t width = shape.heads * shape.depth, key_width = shape.groups * shape.depth;
    int type = processor.activation_type;
    struct attention_arrays arrays = {
        .q = drawn("q", type, rows, width, test->sharp ? 32 : 1),
        .k = drawn("k", type, rows, key_width, 1),
        .v = drawn("v", type, rows, key_width, 1),
        .y = result("y", type, rows, width),
        .log_sums = result("log_sums", SHERD_F32, shape.samples * shape.heads, shape.length),
        .dy = drawn("dy", type, rows, width, 1),
        .dq = result("dq", type, rows, width),
        .dk = result("dk", type, rows, key_width),
        .dv = result("dv", type, rows, key_width),
    };
    arrays.q->gap = arrays.dq->gap = test->gap;
    arrays.k->gap = arrays.dk->gap = 2 * test->gap;
    arrays.v->gap = arrays.dv->gap = 3 * test->gap;
    arrays.y->gap = arrays.dy->gap = 4 * test->gap;

    /* Fused attention rounds the probabilities to 16 bits, and the backward pass reads a rounded y. */
    double error = (type == SHERD_F32 ? 0 : rounding_of(type)) + (test->sharp ? 3e-5 : 2e-6);
    arrays.y->of_largest = arrays.dv->of_largest = error;
    arrays.dq->of_largest = arrays.dk->of_largest = (test->sharp ? 4 : 2) * error;
    return arrays;
}

static void check_attention(const struct attention_case *test)
{
    struct sherd_attention_shape shape = test->shape;
    REQUIRE(shape.length <= LONGEST);
    begin_trial(test->name, test->layout, (struct sherd_workload){.attention = shape});
    struct attention_arrays arrays = make_arrays(test);
    for (int64_t sample = 0; sample < shape.samples; sample++)
        for (int64_t head = 0; head < shape.heads; head++)
            for (int64_t position = 0; position < shape.length; position++)
                expect_query(shape, &arrays, sample, head, position);

    /* With one position these are differences of equal terms, which need not cancel exactly. */
    for (int64_t i = 0; shape.length == 1 && i < shape.samples * shape.heads * shape.depth; i++)
        arrays.dq->expected[i] = arrays.dk->expected[i * shape.groups / shape.heads] = ANY_VALUE;

    while (next_processor()) {
        if (test->packed) {
            pack(arrays.q, arrays.k, arrays.v);
            pack(arrays.dq, arrays.dk, arrays.dv);
        }
        struct sherd_attention attention = {shape,
                                            matrix(arrays.q),
                                            matrix(arrays.k),
                                            matrix(arrays.v),
                                            matrix(arrays.y),
                                            address(arrays.log_sums)};
        RUN(attend, &attention);
        attention.dy = matrix(arrays.dy);
        attention.dq = matrix(arrays.dq);
        attention.dk = matrix(arrays.dk);
        attention.dv = matrix(arrays.dv);
        RUN(attend_backward, &attention);
    }
}

static void check_attentions(void)
{
    if (processor.working_type == SHERD_F64)
        return;
    /* Samples, length, heads, groups and depth. */
    static const struct attention_case cases[] = {
        {"attention", {2, 5, 3, 3, 5}, {.recorded = true}, .packed = true},
        {"grouped attention", {2, 7, 4, 2, 6}, {.recorded = true}},
        {"attention that cuDNN takes", {1, 5, 2, 1, 8}, {.recorded = true}},
        {"one position", {2, 1, 2, 1, 8}},
        {"depth 1", {1, 9, 2, 2, 1}},
        {"long and shallow", {2, 131, 2, 1, 6}, .gap = 1},
        {"longer", {1, 263, 1, 1, 8}},
        {"whole tiles", {1, 128, 1, 1, 16}, .packed = true},
        {"depth 24", {2, 35, 6, 2, 24}, .gap = 8},
        {"depth 64", {1, 133, 2, 1, 64}, .packed = true},
        {"depth 128", {1, 35, 1, 1, 128}},
        {"depth 134", {1, 67, 1, 1, 134}},
        {"the deepest", {1, 35, 2, 1, SHERD_DEEPEST_HEAD}},
        {"misaligned", {2, 19, 2, 2, 16}, {.misaligned = true}},
        {"misaligned rows", {2, 19, 2, 2, 16}, .packed = true, .gap = 1},
        {"sharp", {1, 70, 2, 1, 10}, .sharp = true},
        {"sharp and aligned", {1, 70, 1, 1, 16}, .sharp = true},
    };
    const struct attention_case *test;
    FOR_EACH (test, cases)
        check_attention(test);
}

void causal_attention(void)
{
    each_activation_type(check_attentions);
}
