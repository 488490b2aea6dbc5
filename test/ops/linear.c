/* The operations that only add and multiply: sums, products, column sums and embeddings. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "test/ops/cases.h"

/* ---- Sums ---- */

struct sum_case {
    const char *name;
    int64_t count;
    struct layout layout;
    enum { APART, INTO_A, INTO_B } place;
    bool extremes;
};

/* A type of 0 leaves that term out. */
static void check_sum(const struct sum_case *test, int a_type, int b_type, int y_type)
{
    begin_trial(test->name, test->layout, (struct sherd_workload){0});
    struct array *a = a_type ? drawn("a", a_type, 1, test->count, 1) : NULL;
    struct array *b = b_type ? drawn("b", b_type, 1, test->count, 1) : NULL;
    struct array *y = test->place == APART ? result("y", y_type, 1, test->count)
                                           : overwritten(test->place == INTO_A ? a : b, "y");
    if (a && test->extremes) {
        a->values[1] = NAN;
        a->values[2] = -INFINITY;
        a->values[3] = a_type == SHERD_F16 ? 1 : 0x1p17; /* which fp16 must not clamp */
    }
    y->of_largest = 0;
    for (int64_t i = 0; i < test->count; i++)
        y->expected[i] = rounded(value_at(a, i) + value_at(b, i), y_type);
    y->relative = -rounding_of(y_type); /* exactly, and so with ties to even */

    while (next_processor())
        RUN(sum, (&(struct sherd_sum){test->count, matrix(a), matrix(b), matrix(y)}));
}

static void check_sums(void)
{
    static const int types[] = {SHERD_F64, SHERD_F32, SHERD_BF16, SHERD_F16, 0};
    static const struct sum_case mixed[] = {
        {"sum of 37", 37, {.misaligned = true}, .extremes = true},
        {"sum of 264", 264, .extremes = true},
    };
    static const struct sum_case alike[] = {
        {"sum", 37, {.recorded = true}},
        {"sum of one", 1},
        {"long sum into a", 20011, .place = INTO_A},
        {"long sum into b", 20480, .place = INTO_B},
        {"long misaligned sum", 4096, {.misaligned = true}},
    };
    int type = processor.working_type;
    const struct sum_case *test;
    const int *a_type, *b_type;
    FOR_EACH (test, mixed)
        FOR_EACH (a_type, types)
            FOR_EACH (b_type, types)
                check_sum(test, *a_type, *b_type, type);
    FOR_EACH (test, alike)
        check_sum(test, type, type, test->layout.recorded ? SHERD_F32 : type);
}

void sums_convert_between_all_types(void)
{
    each_working_type(check_sums);
}

/* ---- Products ---- */

enum form { TIMES_TRANSPOSED_WEIGHTS, TIMES_WEIGHTS, WEIGHTS_GRADIENT };
enum base { NO_BASE, OWN_BASE, BASE_IS_C };

struct product_case {
    const char *name;
    enum form form;
    int64_t m, n, k;
    struct layout layout;
    enum base base;
    bool bias, fp32_result, nan;
    int64_t gap;
};

/* Element (i, j) of op(x). */
static double entry(const struct array *x, bool transpose, int64_t i, int64_t j)
{
    return x->values[transpose ? j * x->columns + i : i * x->columns + j];
}

static struct array *drawn_operand(const char *name, int type, bool transpose, int64_t rows, int64_t columns)
{
    return drawn(name, type, transpose ? columns : rows, transpose ? rows : columns, 1);
}

/* The real cuBLASLt rounds a result before it adds the bias, unless the rows are aligned. */
static bool rounds_before_bias(const struct product_case *test)
{
    const char *device = getenv("TEST_DEVICE");
    return test->bias && device && strcmp(device, "cuda") == 0 &&
           (test->layout.misaligned || (test->n | test->k | test->gap) % 8);
}

static void check_product(const struct product_case *test)
{
    int64_t m = test->m, n = test->n, k = test->k;
    bool transpose_a = test->form == WEIGHTS_GRADIENT, transpose_b = test->form == TIMES_TRANSPOSED_WEIGHTS;
    int activations = processor.activation_type, weights = processor.working_type;
    int c_type = test->fp32_result ? arithmetic_type() : transpose_a ? weights : activations;
    begin_trial(test->name, test->layout,
                (struct sherd_workload){.tile_elements = n * (transpose_a ? m : k),
                                        .tile_width = test->bias ? n : 0});
    struct array *a = drawn_operand("a", activations, transpose_a, m, k);
    struct array *b = drawn_operand("b", transpose_a ? activations : weights, transpose_b, k, n);
    struct array *bias = test->bias ? drawn("bias", weights, 1, n, 1) : NULL;
    struct array *base = test->base ? drawn("base", c_type, m, n, 1) : NULL;
    struct array *c = test->base == BASE_IS_C ? overwritten(base, "c") : result("c", c_type, m, n);
    a->gap = test->gap;
    b->gap = 2 * test->gap;
    if (base)
        base->gap = 4 * test->gap;
    c->gap = 3 * test->gap;
    if (test->nan)
        a->values[1] = NAN;

    double largest_before_bias = 0;
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) {
            double sum = value_at(base, i * n + j);
            for (int64_t l = 0; l < k; l++)
                sum += entry(a, transpose_a, i, l) * entry(b, transpose_b, l, j);
            largest_before_bias = fmax(largest_before_bias, fabs(sum));
            c->expected[i * n + j] = sum + value_at(bias, j);
        }
    c->of_largest = 2e-6;
    if (sherd_type_size(c_type) == 2 && rounds_before_bias(test))
        c->absolute = rounding_of(c_type) * largest_before_bias;

    while (next_processor())
        RUN(product, (&(struct sherd_product){m, n, k, matrix(a), matrix(b), matrix(c), matrix(base),
                                              matrix(bias), transpose_a, transpose_b}));
}

static void check_products(void)
{
    static const struct product_case cases[] = {
        {"linear", TIMES_TRANSPOSED_WEIGHTS, 5, 7, 19, {.recorded = true}, OWN_BASE, .bias = true},
        {"linear's inputs", TIMES_WEIGHTS, 5, 19, 7, {.recorded = true}},
        {"linear's weights", WEIGHTS_GRADIENT, 7, 19, 5, {.recorded = true}},
        {"one element", TIMES_TRANSPOSED_WEIGHTS, 1, 1, 1, .bias = true},
        {"one row", TIMES_WEIGHTS, 1, 131, 67, .bias = true, .gap = 1},
        {"one column", WEIGHTS_GRADIENT, 67, 1, 35, .base = BASE_IS_C, .gap = 1},
        {"aligned, with a bias", TIMES_TRANSPOSED_WEIGHTS, 24, 64, 32, .bias = true, .nan = true},
        {"aligned, with both", TIMES_WEIGHTS, 24, 64, 32, .base = OWN_BASE, .bias = true, .gap = 8},
        {"aligned gradient", WEIGHTS_GRADIENT, 64, 32, 24, .base = OWN_BASE, .nan = true, .gap = 8},
        {"misaligned", TIMES_TRANSPOSED_WEIGHTS, 24, 64, 32, {.misaligned = true}, BASE_IS_C, .bias = true},
        {"misaligned gradient", WEIGHTS_GRADIENT, 64, 32, 24, {.misaligned = true}},
        {"fp32 outputs", TIMES_TRANSPOSED_WEIGHTS, 33, 13, 21, .bias = true, .fp32_result = true, .gap = 1},
        {"aligned fp32 outputs", TIMES_WEIGHTS, 16, 40, 24, .base = BASE_IS_C, .bias = true,
         .fp32_result = true},
        {"fp32 gradient", WEIGHTS_GRADIENT, 21, 13, 33, .base = BASE_IS_C, .fp32_result = true},
        {"many rows", TIMES_TRANSPOSED_WEIGHTS, 531, 37, 29, .base = OWN_BASE, .bias = true, .gap = 1},
        {"many columns", TIMES_TRANSPOSED_WEIGHTS, 9, 1031, 67, .base = BASE_IS_C, .bias = true, .gap = 1},
        {"many columns, not transposed", TIMES_WEIGHTS, 9, 1031, 67, .base = OWN_BASE, .bias = true},
        {"long sums", TIMES_WEIGHTS, 11, 53, 1031, .base = BASE_IS_C, .gap = 3},
        {"tall gradient", WEIGHTS_GRADIENT, 1031, 67, 9, .base = BASE_IS_C, .gap = 1},
        {"wide gradient", WEIGHTS_GRADIENT, 67, 1031, 9},
        {"gradient of many rows", WEIGHTS_GRADIENT, 37, 29, 531, .base = OWN_BASE},
    };
    const struct product_case *test;
    FOR_EACH (test, cases)
        check_product(test);
}

void products_in_each_form(void)
{
    each_working_type(check_products);
}

/* ---- Column sums ---- */

struct column_case {
    const char *name;
    int64_t rows, columns;
    struct layout layout;
    bool add, nan;
    int64_t gap;
};

static void check_column_sum(const struct column_case *test)
{
    begin_trial(test->name, test->layout, (struct sherd_workload){.tile_width = test->columns});
    struct array *x = drawn("x", processor.activation_type, test->rows, test->columns, 1);
    struct array *sums = test->add
                             ? overwritten(drawn("old", processor.working_type, 1, test->columns, 1), "sums")
                             : result("sums", processor.working_type, 1, test->columns);
    x->gap = test->gap;
    if (test->nan)
        x->values[test->columns + 1] = NAN;
    for (int64_t i = 0; i < test->rows * test->columns; i++)
        sums->expected[i % test->columns] += x->values[i];
    sums->of_largest = 2e-6;

    while (next_processor())
        RUN(column_sums,
            (&(struct sherd_column_sums){test->rows, test->columns, matrix(x), matrix(sums), test->add}));
}

static void check_column_sums(void)
{
    static const struct column_case cases[] = {
        {"column sums", 11, 37, {.recorded = true}, .add = true},
        {"one element", 1, 1},
        {"aligned", 70, 64, .nan = true, .gap = 8},
        {"misaligned", 70, 64, {.misaligned = true}, .add = true},
        {"many rows", 1103, 37, .add = true, .gap = 2},
        {"many aligned rows", 1103, 40},
        {"many columns", 35, 1031},
        {"many aligned columns", 19, 2056, .add = true},
    };
    const struct column_case *test;
    FOR_EACH (test, cases)
        check_column_sum(test);
}

void column_sums_set_or_add(void)
{
    each_working_type(check_column_sums);
}

/* ---- Embeddings ---- */

struct embedding_case {
    const char *name;
    int64_t rows, width, vocabulary, first, count;
    struct layout layout;
    bool base, add;
};

static void check_embedding(const struct embedding_case *test)
{
    int64_t rows = test->rows, width = test->width, count = test->count;
    int activations = processor.activation_type, weights = processor.working_type;
    begin_trial(test->name, test->layout, (struct sherd_workload){.table_width = width, .tokens = rows});
    struct array *ids = drawn("ids", SHERD_I32, 1, rows, (double)test->vocabulary);
    struct array *table = drawn("table", weights, count, width, 1);
    struct array *base = test->base ? drawn("base", activations, rows, width, 1) : NULL;
    struct array *y = overwritten(drawn("old y", activations, rows, width, 1), "y");
    struct array *dy = drawn("dy", activations, rows, width, 1);
    struct array *dtable = test->add ? overwritten(drawn("old", weights, count, width, 1), "dtable")
                                     : result("dtable", weights, count, width);
    for (int64_t row = 0; row < rows; row++) {
        int64_t id = (int64_t)ids->values[row] - test->first;
        for (int64_t i = 0; id >= 0 && id < count && i < width; i++) {
            y->expected[row * width + i] = table->values[id * width + i] + value_at(base, row * width + i);
            dtable->expected[id * width + i] += dy->values[row * width + i];
        }
    }
    dtable->of_largest = 2e-6;

    while (next_processor()) {
        struct sherd_embedding embedding = {rows,         width,         test->first,  count,
                                            address(ids), matrix(table), matrix(base), matrix(y)};
        RUN(embed, &embedding);
        embedding.y = matrix(NULL);
        embedding.dy = matrix(dy);
        embedding.dtable = matrix(dtable);
        embedding.add = test->add;
        RUN(embed_backward, &embedding);
    }
}

static void check_embeddings(void)
{
    if (processor.working_type == SHERD_F64)
        return;
    static const struct embedding_case cases[] = {
        {"embedding", 13, 7, 9, 0, 9, {.recorded = true}, .base = true},
        {"one element", 1, 1, 1, 0, 1},
        {"first piece", 70, 37, 30, 0, 11, .add = true},
        {"middle piece", 70, 64, 30, 11, 9, .base = true},
        {"last piece", 70, 64, 30, 20, 10, {.misaligned = true}, .base = true, .add = true},
        {"piece that no row uses", 9, 5, 30, 30, 4},
        {"many rows of few ids", 1103, 11, 5, 1, 3, .add = true},
        {"many ids, most unused", 300, 8, 1200, 50, 1103},
        {"many ids, added to", 531, 5, 400, 50, 300, .base = true, .add = true},
        {"wide", 19, 1031, 7, 1, 5, .base = true},
        {"wide and aligned", 11, 2056, 5, 0, 4, .add = true},
    };
    const struct embedding_case *test;
    FOR_EACH (test, cases)
        check_embedding(test);
}

void embeddings_in_pieces(void)
{
    each_working_type(check_embeddings);
}
