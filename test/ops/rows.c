/* The operations on one row or element at a time: norms, activation functions and rotations. */
#include <math.h>
#include <stdio.h>

#include "test/ops/cases.h"

/* ---- Norms ---- */

struct norm_case {
    const char *name;
    int64_t rows, width;
    struct layout layout;
    bool centred, base, no_dx, no_dgain, no_dbias, no_bias, nan;
    double scale, offset; /* of x; a scale of 0 is 1 */
};

struct norm_arrays {
    struct array *x, *gain, *bias, *y, *moments, *dy, *base, *dx, *dgain, *dbias;
};

static const float epsilon = 0x1p-7F;

static void expect_norm_of_row(const struct norm_case *test, const struct norm_arrays *arrays, int64_t row)
{
    int64_t width = test->width, start = row * width;
    const double *x = arrays->x->values + start, *dy = arrays->dy->values + start,
                 *gain = arrays->gain->values;
    double mean = 0, variance = 0, mean_slope = 0, mean_moment = 0;
    for (int64_t i = 0; test->centred && i < width; i++)
        mean += x[i] / (double)width;
    for (int64_t i = 0; i < width; i++)
        variance += (x[i] - mean) * (x[i] - mean) / (double)width;
    double deviation = sqrt(variance + epsilon);
    arrays->moments->expected[2 * row] = mean;
    arrays->moments->expected[2 * row + 1] = 1 / deviation;

    for (int64_t i = 0; i < width; i++) {
        mean_slope += test->centred ? dy[i] * gain[i] / (double)width : 0;
        mean_moment += dy[i] * gain[i] * (x[i] - mean) / deviation / (double)width;
    }
    for (int64_t i = 0; i < width; i++) {
        double normal = (x[i] - mean) / deviation;
        arrays->y->expected[start + i] = normal * gain[i] + value_at(arrays->bias, i);
        if (arrays->dx)
            arrays->dx->expected[start + i] =
                value_at(arrays->base, start + i) +
                (dy[i] * gain[i] - mean_slope - normal * mean_moment) / deviation;
        if (arrays->dgain)
            arrays->dgain->expected[i] += dy[i] * normal;
        if (arrays->dbias)
            arrays->dbias->expected[i] += dy[i];
    }
}

static struct norm_arrays make_norm_arrays(const struct norm_case *test)
{
    int64_t rows = test->rows, width = test->width;
    int activations = processor.activation_type, weights = processor.working_type;
    struct norm_arrays arrays = {0};
    arrays.x = drawn("x", activations, rows, width, test->scale > 0 ? test->scale : 1);
    arrays.gain = drawn("gain", weights, 1, width, 1);
    arrays.bias = test->centred && !test->no_bias ? drawn("bias", weights, 1, width, 1) : NULL;
    arrays.y = result("y", activations, rows, width);
    arrays.moments = result("moments", arithmetic_type(), rows, 2);
    arrays.dy = drawn("dy", activations, rows, width, 1);
    arrays.base = test->base ? drawn("base", activations, rows, width, 1) : NULL;
    arrays.dx = test->no_dx ? NULL : result("dx", activations, rows, width);
    arrays.dgain = test->no_dgain ? NULL : result("dgain", weights, 1, width);
    arrays.dbias = test->no_dbias || !test->centred ? NULL : result("dbias", weights, 1, width);
    for (int64_t i = 0; test->offset > 0 && i < rows * width; i++)
        arrays.x->values[i] = rounded(arrays.x->values[i] + test->offset, activations);
    if (test->nan)
        arrays.x->values[width + 1] = NAN;

    /* The mean is saved in fp32. A variance from E[x^2] - E[x]^2 would be off by the offset's square. */
    struct array *const results[] = {arrays.y, arrays.dx, arrays.dgain, arrays.dbias}, *const * each;
    FOR_EACH (each, results) // NOLINT(bugprone-sizeof-expression): its elements are pointers
        if (*each)
            (*each)->of_largest = 2e-6 + 2e-7 * test->offset;
    return arrays;
}

static void check_norm(const struct norm_case *test)
{
    begin_trial(test->name, test->layout, (struct sherd_workload){.norm_width = test->width});
    struct norm_arrays arrays = make_norm_arrays(test);
    for (int64_t row = 0; row < test->rows; row++)
        expect_norm_of_row(test, &arrays, row);

    while (next_processor()) {
        struct sherd_norm norm = {test->rows,
                                  test->width,
                                  test->centred,
                                  epsilon,
                                  matrix(arrays.x),
                                  matrix(arrays.gain),
                                  matrix(arrays.bias),
                                  matrix(arrays.y),
                                  address(arrays.moments)};
        RUN(norm, &norm);
        norm.y = matrix(NULL);
        norm.dy = matrix(arrays.dy);
        norm.base = matrix(arrays.base);
        norm.dx = matrix(arrays.dx);
        norm.dgain = matrix(arrays.dgain);
        norm.dbias = matrix(arrays.dbias);
        RUN(norm_backward, &norm);
    }
}

/* Every remainder of every vector width. A GPU has no more to see after the first few. */
static int64_t last_small_size(void)
{
    return processor.ops == &sherd_cpu_ops ? 70 : 9;
}

static void check_norms(void)
{
    static const struct norm_case cases[] = {
        {"layer norm", 3, 37, {.recorded = true}, .centred = true, .base = true},
        {"RMS norm", 3, 37, {.recorded = true}},
        {"aligned", 9, 64, .centred = true, .nan = true},
        {"aligned RMS", 9, 64, .base = true, .nan = true},
        {"misaligned", 9, 64, {.misaligned = true}, .centred = true, .base = true},
        {"small beside epsilon", 5, 21, .centred = true, .scale = 0x1p-6},
        {"squares beyond fp16", 5, 40, .scale = 512},
        {"far from 0", 5, 333, .centred = true, .offset = 100},
        {"without dx", 7, 21, .centred = true, .no_dx = true},
        {"without dgain", 7, 24, .centred = true, .no_dgain = true},
        {"without dbias", 7, 21, .centred = true, .no_dbias = true},
        {"without a bias", 7, 21, .centred = true, .no_dbias = true, .no_bias = true},
        {"frozen", 7, 24, .centred = true, .base = true, .no_dgain = true, .no_dbias = true},
        {"frozen RMS", 7, 21, .no_dgain = true},
        {"many rows", 331, 21, .centred = true, .base = true},
        {"many aligned rows", 300, 40},
        {"wide", 5, 1031, .centred = true},
        {"wide RMS", 5, 1031, .base = true},
        {"wide and aligned", 3, 8200, .centred = true, .base = true},
    };
    const struct norm_case *test;
    FOR_EACH (test, cases)
        check_norm(test);
    for (int64_t width = 1; processor.working_type == SHERD_F32 && width <= last_small_size(); width++)
        check_norm(&(struct norm_case){"each width", 5, width, .centred = width % 3 > 0, .base = true});
}

void layer_and_rms_norms(void)
{
    each_working_type(check_norms);
}

/* ---- Activation functions ---- */

struct activation_case {
    const char *name;
    int64_t count;
    double scale;
    struct layout layout;
    bool factor, extremes;
};

static const double parameter = 0.375;

static double exact_activation(enum sherd_activation function, double x, double *slope)
{
    double root = sqrt(2 / M_PI), t = tanh(function == SHERD_GELU ? root * (x + 0.044715 * x * x * x) : x);
    double sigmoid = 1 / (1 + exp(-x));
    switch (function) {
    case SHERD_RELU:
        *slope = x > 0;
        return x < 0 ? 0 : x;
    case SHERD_GELU:
        *slope = (1 + t) / 2 + x * (1 - t * t) / 2 * root * (1 + 3 * 0.044715 * x * x);
        return x * (1 + t) / 2;
    case SHERD_SILU:
        *slope = sigmoid * (1 + x * (1 - sigmoid));
        return x * sigmoid;
    case SHERD_EXACT_GELU:
        *slope = (1 + erf(x / sqrt(2))) / 2 + x * exp(-x * x / 2) / sqrt(2 * M_PI);
        return x * (1 + erf(x / sqrt(2))) / 2;
    case SHERD_SIGMOID:
        *slope = sigmoid * (1 - sigmoid);
        return sigmoid;
    case SHERD_LEAKY_RELU:
        *slope = x > 0 ? 1 : parameter;
        return x * *slope;
    case SHERD_ELU:
        *slope = x > 0 ? 1 : parameter * exp(x);
        return x > 0 ? x : parameter * expm1(x);
    case SHERD_SOFTPLUS:
        *slope = parameter * x > 20 ? 1 : 1 / (1 + exp(-parameter * x));
        return parameter * x > 20 ? x : log1p(exp(parameter * x)) / parameter;
    default:
        *slope = 1 - t * t;
        return t;
    }
}

static void check_activation(const struct activation_case *test, enum sherd_activation function)
{
    static const char *const functions[] = {"relu",    "gelu",       "silu", "tanh",    "exact gelu",
                                            "sigmoid", "leaky relu", "elu",  "softplus"};
    char name[64];
    snprintf(name, sizeof name, "%s %s", functions[function], test->name);
    begin_trial(name, test->layout, (struct sherd_workload){0});
    int64_t count = test->count;
    int type = processor.activation_type;
    struct array *x = drawn("x", type, 1, count, test->scale), *dy = drawn("dy", type, 1, count, 1);
    struct array *factor = test->factor ? drawn("factor", type, 1, count, 1) : NULL;
    struct array *y = result("y", type, 1, count), *dx = result("dx", type, 1, count);
    struct array *dfactor = factor ? result("dfactor", type, 1, count) : NULL;
    if (test->extremes) {
        x->values[0] = NAN;
        x->values[1] = 0;
        x->values[2] = 1;
        dy->values[2] = INFINITY; /* an overflow must reach the loss scaler */
    }
    for (int64_t i = 0; i < count; i++) {
        double slope, value = exact_activation(function, x->values[i], &slope);
        double times = factor ? factor->values[i] : 1;
        y->expected[i] = value * times;
        dx->expected[i] = dy->values[i] * times * slope;
        if (dfactor)
            dfactor->expected[i] = dy->values[i] * value;
    }
    if (test->extremes && function == SHERD_RELU)
        dx->expected[0] = ANY_VALUE;
    y->relative = 6e-7;
    y->of_largest = 1e-7;
    dx->of_largest = 3e-6;

    while (next_processor()) {
        struct sherd_nonlinearity nonlinearity = {count,          function,  matrix(x),
                                                  matrix(factor), matrix(y), .parameter = parameter};
        RUN(activate, &nonlinearity);
        nonlinearity.y = matrix(NULL);
        nonlinearity.dy = matrix(dy);
        nonlinearity.dx = matrix(dx);
        nonlinearity.dfactor = matrix(dfactor);
        RUN(activate_backward, &nonlinearity);
    }
}

static void check_activations(void)
{
    static const struct activation_case cases[] = {
        {"alone", 37, 2, {.recorded = true}},
        {"gated", 37, 2, {.recorded = true}, .factor = true},
        {"near 0", 67, 0x1p-14},
        {"below 1", 531, 0.25},
        {"saturated", 67, 4096, .extremes = true},
        {"where exponentials overflow", 264, 64, .factor = true},
        {"aligned", 264, 4, .extremes = true},
        {"misaligned", 264, 4, {.misaligned = true}, .factor = true, .extremes = true},
        {"long", 9001, 6},
        {"long and aligned", 9000, 6, .factor = true},
    };
    for (enum sherd_activation function = 0; function < SHERD_ACTIVATIONS; function++) {
        const struct activation_case *test;
        FOR_EACH (test, cases)
            if (test->count < 1000 || processor.ops == &sherd_cpu_ops || function == SHERD_GELU)
                check_activation(test, function);
    }
    for (int64_t count = 5; count <= last_small_size(); count++)
        check_activation(&(struct activation_case){"at each length", count, 1, .factor = count % 3 > 0},
                         (enum sherd_activation)(count % SHERD_ACTIVATIONS));
}

void activations_with_and_without_a_factor(void)
{
    each_activation_type(check_activations);
}

/* ---- Rotations ---- */

struct rotation_case {
    const char *name;
    int64_t samples, length, heads, depth;
    struct layout layout;
};

/* The table is drawn, since the operation need not know that it holds cosines and sines. */
static void check_rotation(const struct rotation_case *test)
{
    int64_t rows = test->samples * test->length, depth = test->depth, width = test->heads * depth;
    int type = processor.activation_type;
    begin_trial(test->name, test->layout, (struct sherd_workload){0});
    struct array *table = drawn("table", SHERD_F32, test->length, depth, 0.5);
    struct array *x = drawn("x", type, rows, width, 1), *y = result("y", type, rows, width);
    struct array *dy = drawn("dy", type, rows, width, 1), *dx = result("dx", type, rows, width);
    for (int64_t head = 0; head < rows * test->heads; head++)
        for (int64_t i = 0; i < depth / 2; i++) {
            const double *angles = table->values + head / test->heads % test->length * depth;
            double cosine = angles[i], sine = angles[depth / 2 + i];
            int64_t first = head * depth + i, second = first + depth / 2;
            y->expected[first] = x->values[first] * cosine - x->values[second] * sine;
            y->expected[second] = x->values[second] * cosine + x->values[first] * sine;
            dx->expected[first] = dy->values[first] * cosine + dy->values[second] * sine;
            dx->expected[second] = dy->values[second] * cosine - dy->values[first] * sine;
        }

    while (next_processor()) {
        struct sherd_rotation rotation = {rows,           test->length, test->heads, depth,
                                          address(table), false,        matrix(x),   matrix(y)};
        RUN(rotate, &rotation);
        rotation.back = true;
        rotation.x = matrix(dy);
        rotation.y = matrix(dx);
        RUN(rotate, &rotation);
    }
}

static void check_rotations(void)
{
    if (processor.working_type == SHERD_F64)
        return;
    static const struct rotation_case cases[] = {
        {"rotation", 2, 5, 3, 6, {.recorded = true}},
        {"one pair", 1, 1, 1, 2},
        {"aligned", 2, 9, 3, 64},
        {"misaligned", 2, 9, 3, 64, {.misaligned = true}},
        {"halves that are not aligned", 2, 9, 2, 24},
        {"many rows", 3, 131, 2, 10},
        {"wide", 2, 3, 17, 134},
        {"wide and aligned", 1, 3, 17, SHERD_DEEPEST_HEAD},
    };
    const struct rotation_case *test;
    FOR_EACH (test, cases)
        check_rotation(test);
}

void rotations_turn_and_turn_back(void)
{
    each_activation_type(check_rotations);
}
