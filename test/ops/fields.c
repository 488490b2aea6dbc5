/* The other operations on fields: joins, scaling, pooling, upsampling, group norms and the weighted losses.
 */
#include <math.h>
#include <stdio.h>

#include "test/ops/cases.h"

/* ---- Combinations ---- */

struct combination_case {
    const char *name;
    int64_t rows, columns, gap;
    double scale, shift;
    struct layout layout;
    bool b, base, in_place;
};

static void check_combination(const struct combination_case *test)
{
    int type = processor.activation_type;
    int64_t rows = test->rows, columns = test->columns;
    begin_trial(test->name, test->layout, (struct sherd_workload){0});
    struct array *a = drawn("a", type, rows, columns, 1),
                 *b = test->b ? drawn("b", type, rows, columns, 1) : NULL;
    struct array *base = test->base ? drawn("base", type, rows, columns, 1) : NULL;
    struct array *y = test->in_place ? overwritten(base, "y") : result("y", type, rows, columns);
    a->gap = test->gap;
    y->gap = 3 * test->gap;
    for (int64_t i = 0; i < rows * columns; i++)
        y->expected[i] =
            test->scale * a->values[i] * (b ? b->values[i] : 1) + test->shift + value_at(base, i);
    while (next_processor())
        RUN(combine, (&(struct sherd_combination){rows, columns, test->scale, test->shift, matrix(a),
                                                  matrix(b), matrix(base), matrix(y)}));
}

static void check_combinations(void)
{
    static const struct combination_case cases[] = {
        {"difference", 3, 7, 0, -1, 0, {.recorded = true}, .base = true},
        {"scaled product", 3, 7, 1, 0.3, -0.7, {.recorded = true}, .b = true},
        {"one side of a concatenation", 5, 37, 11, 1, 0},
        {"aligned", 3, 264, 8, 2, 1, .b = true, .base = true},
        {"misaligned", 3, 264, 8, 2, 1, {.misaligned = true}, .b = true},
        {"long, and in place", 3, 3001, 1, 1, 0, .b = true, .base = true, .in_place = true},
    };
    const struct combination_case *test;
    FOR_EACH (test, cases)
        check_combination(test);
}

void combinations_with_strides(void)
{
    each_activation_type(check_combinations);
}

/* ---- Scaling ---- */

static void check_scaling(int64_t samples, int64_t channels, int64_t cells, int from, int to,
                          bool has_vectors)
{
    begin_trial("scaling", (struct layout){0}, (struct sherd_workload){0});
    struct array *x = drawn("x", from, samples * channels, cells, 1),
                 *y = result("y", to, samples * channels, cells);
    struct array *before = has_vectors ? drawn("before", SHERD_F64, 1, channels, 1) : NULL;
    struct array *scales = has_vectors ? drawn("scales", SHERD_F64, 1, channels, 1) : NULL;
    struct array *after = has_vectors ? drawn("after", SHERD_F64, 1, channels, 1) : NULL;
    /* fp32 could not take such a mean away. */
    for (int64_t i = 0; before && from == SHERD_F64 && i < samples * channels * cells; i++) {
        x->values[i] += 1e6;
        before->values[i / cells % channels] = 1e6;
    }
    for (int64_t i = 0; i < samples * channels * cells; i++) {
        int64_t channel = i / cells % channels;
        y->expected[i] = (x->values[i] - value_at(before, channel)) * (scales ? scales->values[channel] : 1) +
                         value_at(after, channel);
    }
    while (next_processor())
        RUN(scale, (&(struct sherd_scaling){samples, channels, cells, address(before), address(scales),
                                            address(after), matrix(x), matrix(y)}));
}

static void check_scalings(void)
{
    int type = processor.activation_type;
    check_scaling(2, 3, 7, SHERD_F64, type, true);
    check_scaling(3, 5, 701, type, SHERD_F64, true);
    check_scaling(301, 7, 1, SHERD_F32, type, true);
    check_scaling(1, 2, 5, type, SHERD_F32, false);
}

void scaling_by_channel(void)
{
    each_activation_type(check_scalings);
}

/* ---- Pooling and upsampling ---- */

struct resampling_case {
    const char *name;
    int64_t planes;
    struct sherd_window axes[SHERD_AXES];
    struct layout layout;
    bool base, nan, ties;
};

struct resampling_arrays {
    struct array *x, *y, *dy, *dx;
};

/* The cell of x at that tap of a result's window, or -1 in the padding and -2 beyond it. */
static int64_t source_of(const struct sherd_resampling *how, int64_t cell, int64_t tap)
{
    int64_t source = 0, stride = 1, outside = 0;
    for (const struct sherd_window *axis = how->axes + SHERD_AXES; axis-- > how->axes;) {
        int64_t o = cell % axis->output,
                i = o * axis->stride + tap % axis->taps * axis->dilation - axis->padding;
        if (how->method == SHERD_NEAREST)
            i = o * axis->input / axis->output;
        if (i >= axis->input + axis->padding)
            return -2;
        outside |= i < 0 || i >= axis->input;
        source += i * stride;
        stride *= axis->input;
        cell /= axis->output;
        tap /= axis->taps;
    }
    return outside ? -1 : source + cell * stride;
}

static void expect_resampled(const struct sherd_resampling *how, const struct resampling_arrays *arrays,
                             int64_t cell)
{
    const double *x = arrays->x->values;
    int64_t taps = how->axes[0].taps * how->axes[1].taps * how->axes[2].taps, best = -1;
    double counted = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t i = source_of(how, cell, tap);
        counted += i >= (how->method == SHERD_AVERAGE_POOL ? -1 : 0);
        best = i >= 0 && (best < 0 || x[i] > x[best] || isnan(x[i])) ? i : best;
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t i = source_of(how, cell, tap);
        if (i < 0 || (how->method == SHERD_MAX_POOL && i != best))
            continue;
        double share = how->method == SHERD_MAX_POOL ? 1 : 1 / counted;
        arrays->y->expected[cell] += share * x[i];
        arrays->dx->expected[i] += share * arrays->dy->values[cell];
    }
}

static void check_resampling(const struct resampling_case *test, enum sherd_resampler method)
{
    static const char *const methods[] = {"max", "average", "average inside", "nearest"};
    char name[64];
    snprintf(name, sizeof name, "%s %s", methods[method], test->name);
    begin_trial(name, test->layout, (struct sherd_workload){0});
    struct sherd_resampling how = {test->planes, method};
    int64_t planes = test->planes, inputs = 1, outputs = 1;
    for (int i = 0; i < SHERD_AXES; i++) {
        how.axes[i] = test->axes[i].input ? test->axes[i] : (struct sherd_window){1, 1, 1, 1, 1, 0};
        how.axes[i].taps = method == SHERD_NEAREST ? 1 : how.axes[i].taps;
        inputs *= how.axes[i].input;
        outputs *= how.axes[i].output;
    }
    int type = processor.activation_type;
    struct resampling_arrays arrays = {
        drawn("x", type, planes, inputs, 1), result("y", type, planes, outputs),
        drawn("dy", type, planes, outputs, 1), result("dx", type, planes, inputs)};
    struct array *base = test->base ? drawn("base", type, planes, inputs, 1) : NULL;
    for (int64_t i = 0; i < planes * inputs; i++) {
        arrays.x->values[i] = test->nan && i == 3 ? NAN
                              : test->ties        ? floor(arrays.x->values[i])
                                                  : arrays.x->values[i];
        arrays.dx->expected[i] = value_at(base, i);
    }
    for (int64_t cell = 0; cell < planes * outputs; cell++)
        expect_resampled(&how, &arrays, cell);

    while (next_processor()) {
        how.x = matrix(arrays.x);
        how.y = matrix(arrays.y);
        RUN(resample, &how);
        how.x = matrix(method == SHERD_MAX_POOL ? arrays.x : NULL);
        how.y = matrix(NULL);
        how.dy = matrix(arrays.dy);
        how.base = matrix(base);
        how.dx = matrix(arrays.dx);
        RUN(resample_backward, &how);
    }
}

static void check_resamplings(void)
{
    static const struct resampling_case pools[] = {
        {"2d",
         2,
         {{0}, {5, 2, 2, 2, 1, 0}, {7, 4, 3, 2, 1, 1}},
         {.recorded = true},
         .base = true,
         .ties = true},
        {"3d, rounded up",
         1,
         {{3, 2, 2, 2, 1, 0}, {4, 3, 3, 2, 1, 1}, {5, 5, 3, 1, 1, 1}},
         {.recorded = true}},
        {"with NaN", 3, {{0}, {0}, {13, 5, 4, 3, 1, 2}}, .nan = true},
        {"of long lines", 5, {{0}, {3, 2, 2, 1, 1, 0}, {601, 301, 3, 2, 1, 1}}, .base = true},
    };
    static const struct resampling_case dilated = {
        "dilated", 2, {{0}, {0}, {11, 4, 3, 2, 3, 1}}, {.recorded = true}};
    static const struct resampling_case upsamplings[] = {
        {"by factors", 2, {{0}, {2, 4}, {3, 9}}, {.recorded = true}, .base = true},
        {"to a size", 1, {{2, 3}, {5, 3}, {3, 7}}, {.recorded = true}},
        {"of long lines", 7, {{0}, {1, 2}, {201, 603}}},
    };
    const struct resampling_case *test;
    for (enum sherd_resampler method = 0; method < SHERD_NEAREST; method++)
        FOR_EACH (test, pools)
            check_resampling(test, method);
    check_resampling(&dilated, SHERD_MAX_POOL);
    FOR_EACH (test, upsamplings)
        check_resampling(test, SHERD_NEAREST);
}

void pooling_and_upsampling(void)
{
    each_activation_type(check_resamplings);
}

/* ---- Group norms ---- */

struct group_case {
    const char *name;
    int64_t samples, channels, cells, groups;
    struct layout layout;
    bool bare, base, no_dx;
    double offset;
};

struct group_arrays {
    struct array *x, *gain, *bias, *y, *dy, *base, *dx, *dgain, *dbias;
};

static const double epsilon = 0x1p-7, factor = 0.75;

static void expect_group(const struct group_case *test, const struct group_arrays *arrays, int64_t group)
{
    int64_t count = test->channels / test->groups * test->cells, first = group * count, end = first + count;
    const double *x = arrays->x->values, *dy = arrays->dy->values;
    double mean = 0, variance = 0, mean_slope = 0, mean_moment = 0;
    for (int64_t i = first; i < end; i++)
        mean += x[i] / (double)count;
    for (int64_t i = first; i < end; i++) {
        double slope = dy[i] * (test->bare ? 1 : arrays->gain->values[i / test->cells % test->channels]);
        variance += (x[i] - mean) * (x[i] - mean) / (double)count;
        mean_slope += slope / (double)count;
        mean_moment += slope * (x[i] - mean) / (double)count;
    }
    double deviation = sqrt(variance + epsilon);
    for (int64_t i = first; i < end; i++) {
        int64_t channel = i / test->cells % test->channels;
        double normal = (x[i] - mean) / deviation, gain = test->bare ? 1 : arrays->gain->values[channel];
        arrays->y->expected[i] = normal * gain + value_at(arrays->bias, channel);
        if (arrays->dx)
            arrays->dx->expected[i] =
                value_at(arrays->base, i) +
                (dy[i] * gain - mean_slope - normal * mean_moment / deviation) / deviation;
        if (test->bare)
            continue;
        arrays->dgain->expected[channel] += dy[i] * normal;
        arrays->dbias->expected[channel] += dy[i];
    }
}

static void check_group_norm(const struct group_case *test)
{
    int activations = processor.activation_type, weights = processor.working_type;
    int64_t planes = test->samples * test->channels, cells = test->cells,
            groups = test->samples * test->groups;
    begin_trial(test->name, test->layout, (struct sherd_workload){.norm_planes = planes});
    struct group_arrays arrays = {.x = drawn("x", activations, planes, cells, 1),
                                  .y = result("y", activations, planes, cells),
                                  .dy = drawn("dy", activations, planes, cells, 1),
                                  .base = test->base ? drawn("base", activations, planes, cells, 1) : NULL,
                                  .dx = test->no_dx ? NULL : result("dx", activations, planes, cells)};
    if (!test->bare) {
        arrays.gain = drawn("gain", weights, 1, test->channels, 1);
        arrays.bias = drawn("bias", weights, 1, test->channels, 1);
        arrays.dgain = result("dgain", weights, 1, test->channels);
        arrays.dbias = result("dbias", weights, 1, test->channels);
    }
    for (int64_t i = 0; i < planes * cells; i++)
        arrays.x->values[i] = rounded(arrays.x->values[i] + test->offset, activations);
    struct array *const results[] = {arrays.y, arrays.dx, arrays.dgain}, *const * each;
    FOR_EACH (each, results) // NOLINT(bugprone-sizeof-expression): its elements are pointers
        if (*each)
            (*each)->of_largest = 2e-6 + 2e-7 * test->offset;
    for (int64_t group = 0; group < groups; group++)
        expect_group(test, &arrays, group);

    while (next_processor()) {
        struct sherd_group_norm norm = {test->samples,
                                        test->channels,
                                        cells,
                                        test->groups,
                                        epsilon,
                                        matrix(arrays.x),
                                        matrix(arrays.gain),
                                        matrix(arrays.bias),
                                        matrix(arrays.y),
                                        opaque_memory(2 * groups * (int64_t)sizeof(double))};
        RUN(group_norm, &norm);
        norm.y = matrix(NULL);
        norm.dy = matrix(arrays.dy);
        norm.base = matrix(arrays.base);
        norm.dx = matrix(arrays.dx);
        norm.dgain = matrix(arrays.dgain);
        norm.dbias = matrix(arrays.dbias);
        RUN(group_norm_backward, &norm);
    }
}

static void check_group_norms(void)
{
    static const struct group_case cases[] = {
        {"group norm", 2, 6, 5, 2, {.recorded = true}, .base = true},
        {"group norm without weights", 1, 3, 7, 3, {.recorded = true}, .bare = true},
        {"no grid", 3, 7, 1, 1},
        {"without dx", 2, 2, 37, 1, {.misaligned = true}, .no_dx = true},
        {"far from 0", 1, 4, 333, 2, .offset = 100},
        {"large planes", 2, 2, 2101, 1, .base = true},
    };
    const struct group_case *test;
    FOR_EACH (test, cases)
        check_group_norm(test);
}

void group_norms(void)
{
    each_working_type(check_group_norms);
}

/* ---- Weighted losses ---- */

struct score_case {
    const char *name;
    int64_t samples, channels, cells;
    double scale;
    struct layout layout;
    bool masked, no_slopes, nan;
    int type; /* of the targets and the weights, if it is not fp32 */
};

struct score_arrays {
    struct array *outputs, *targets, *weights, *totals, *slopes;
};

static const double delta = 1.25;

static double weight_at(const struct score_arrays *arrays, int64_t i)
{
    return arrays->weights ? arrays->weights->values[i] : 1;
}

static void expect_cell(const struct score_case *test, enum sherd_loss loss,
                        const struct score_arrays *arrays, int64_t first)
{
    const double *outputs = arrays->outputs->values, *targets = arrays->targets->values;
    int64_t end = first + test->channels * test->cells;
    double top = -INFINITY, total = 0, mass = 0;
    for (int64_t i = first; i < end; i += test->cells)
        top = fmax(top, outputs[i]);
    for (int64_t i = first; i < end; i += test->cells) {
        total += exp(outputs[i] - top);
        mass += weight_at(arrays, i) > 0 ? weight_at(arrays, i) * targets[i] : 0;
    }
    for (int64_t i = first; i < end; i += test->cells) {
        double weight = weight_at(arrays, i), target = weight > 0 ? targets[i] : outputs[i];
        double error = outputs[i] - target, term = error * error, slope = 2 * error, shared = 0;
        if (loss == SHERD_MAE) {
            term = fabs(error);
            slope = error == 0 ? 0 : error / term;
        } else if (loss == SHERD_HUBER) {
            slope = fabs(error) > delta ? copysign(delta, error) : error;
            term = slope * (error - slope / 2);
        } else if (loss == SHERD_CROSS_ENTROPY) {
            term = target * (log(total) + top - outputs[i]);
            slope = -target;
            shared = mass * exp(outputs[i] - top) / total;
        }
        arrays->totals->expected[0] += weight * term;
        arrays->totals->expected[1] += loss == SHERD_CROSS_ENTROPY ? weight / (double)test->channels : weight;
        if (arrays->slopes)
            arrays->slopes->expected[i] = factor * (weight * slope + shared);
    }
}

static void check_score(const struct score_case *test, enum sherd_loss loss)
{
    static const char *const names[] = {"mse", "mae", "cross_entropy", "huber"};
    char name[64];
    snprintf(name, sizeof name, "%s %s", names[loss], test->name);
    begin_trial(name, test->layout, (struct sherd_workload){0});
    int type = processor.activation_type, given = test->type ? test->type : SHERD_F32;
    int64_t planes = test->samples * test->channels, cells = test->cells;
    struct score_arrays arrays = {
        drawn("outputs", type, planes, cells, test->scale), drawn("targets", given, planes, cells, 0.25),
        test->masked ? drawn("weights", given, planes, cells, 1) : NULL, result("totals", SHERD_F64, 1, 2),
        test->no_slopes ? NULL : result("slopes", type, planes, cells)};
    for (int64_t i = 0; i < planes * cells; i++) {
        if (test->masked)
            arrays.weights->values[i] = fmax(arrays.weights->values[i], 0);
        arrays.targets->values[i] = weight_at(&arrays, i) > 0 ? fabs(arrays.targets->values[i]) : NAN;
    }
    if (!test->masked) /* where the absolute error has a kink */
        arrays.outputs->values[0] = arrays.targets->values[0] = 0.25;
    if (test->nan)
        arrays.outputs->values[1] = NAN;
    for (int64_t cell = 0; cell < test->samples * cells; cell++)
        expect_cell(test, loss, &arrays, cell / cells * test->channels * cells + cell % cells);
    arrays.totals->relative = 1e-6;
    arrays.totals->of_largest = 0;

    while (next_processor())
        RUN(score,
            (&(struct sherd_score){test->samples, test->channels, cells, loss, delta, matrix(arrays.outputs),
                                   matrix(arrays.targets), matrix(arrays.weights), address(arrays.totals),
                                   factor, matrix(arrays.slopes)}));
}

static void check_scores(void)
{
    static const struct score_case cases[] = {
        {"score", 2, 3, 5, 2, {.recorded = true}},
        {"masked", 2, 3, 5, 2, {.recorded = true}, .masked = true},
        {"without a grid", 3, 37, 1, 1, {.misaligned = true}, .masked = true, .type = SHERD_F64},
        {"without slopes", 7, 2, 1, 1, .no_slopes = true},
        {"of NaN", 2, 3, 5, 1, .nan = true},
        {"of large outputs", 2, 5, 3, 512},
        {"of many cells", 2, 3, 1401, 1, .masked = true},
        {"of many classes", 1, 1031, 2, 2, .masked = true},
    };
    const struct score_case *test;
    for (enum sherd_loss loss = 0; loss < SHERD_LOSSES; loss++)
        FOR_EACH (test, cases)
            check_score(test, loss);
}

void weighted_losses(void)
{
    each_activation_type(check_scores);
}
