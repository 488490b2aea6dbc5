/* Convolutions and their transposes. */
#include <stdlib.h>

#include "test/ops/cases.h"

/* As PyTorch's arguments, with 0 for a default. `extra` cells join the end of the result: the output padding
   of a transposed convolution, or those of "same" with an even window. */
struct axis {
    int64_t size, taps, stride, padding, dilation, extra;
};

#define EVERYWHERE(mode)                                                                                     \
    {                                                                                                        \
        mode, mode, mode                                                                                     \
    }

struct convolution_case {
    const char *name;
    int64_t samples, inputs, outputs, groups;
    struct axis axes[SHERD_AXES];
    struct layout layout;
    enum sherd_padding padding[SHERD_AXES];
    bool transposed, no_bias, base, no_dx, frozen, large;
};

struct arrays {
    struct array *x, *weights, *bias, *y, *dy, *base, *dx, *dweights, *dbias;
};

static int64_t or_1(int64_t value)
{
    return value ? value : 1;
}

static struct sherd_convolution_shape shape_of(const struct convolution_case *test)
{
    struct sherd_convolution_shape shape = {test->samples, test->inputs, test->outputs, test->groups,

                                            .transposed = test->transposed};
    for (int i = 0; i < SHERD_AXES; i++) {
        const struct axis *axis = &test->axes[i];
        int64_t size = or_1(axis->size), stride = or_1(axis->stride), taps = or_1(axis->taps);
        int64_t loss = (taps - 1) * or_1(axis->dilation) - 2 * axis->padding;
        int64_t output =
            1 + axis->extra + (test->transposed ? (size - 1) * stride + loss : (size - 1 - loss) / stride);
        shape.axes[i] =
            (struct sherd_window){size, output, taps, stride, or_1(axis->dilation), axis->padding};
        shape.padding[i] = test->padding[i];
    }
    return shape;
}

/* The cell that a tap of a window reads, or -1. Windows lie in x, or in y if it is transposed. */
static int64_t covered(const struct sherd_convolution_shape *shape, int64_t window, int64_t tap)
{
    int64_t cell = 0, stride = 1;
    for (const struct sherd_window *axis = shape->axes + SHERD_AXES; axis-- > shape->axes;) {
        int64_t windows = shape->transposed ? axis->input : axis->output;
        int64_t size = shape->transposed ? axis->output : axis->input;
        int64_t i = window % windows * axis->stride + tap % axis->taps * axis->dilation - axis->padding;
        if (shape->padding[axis - shape->axes] == SHERD_PAD_CIRCULAR)
            i = (i + size) % size;
        if (shape->padding[axis - shape->axes] == SHERD_PAD_REFLECT)
            i = size - 1 - labs(size - 1 - labs(i));
        if (i < 0 || i >= size)
            return -1;
        cell += i * stride;
        stride *= size;
        window /= windows;
        tap /= axis->taps;
    }
    return cell;
}

/* All terms that join a cell of x with one of y, by that tap. */
static void expect_terms(const struct sherd_convolution_shape *shape, const struct arrays *arrays,
                         int64_t x_cell, int64_t y_cell, int64_t tap)
{
    int64_t inputs = shape->inputs / shape->groups, outputs = shape->outputs / shape->groups;
    for (int64_t plane = 0; plane < shape->samples * shape->outputs; plane++)
        for (int64_t member = 0; member < inputs; member++) {
            int64_t output = plane % shape->outputs, input = output / outputs * inputs + member;
            int64_t x = (plane / shape->outputs * shape->inputs + input) * arrays->x->columns + x_cell;
            int64_t y = plane * arrays->y->columns + y_cell;
            int64_t pair = shape->transposed ? input * outputs + output % outputs : output * inputs + member;
            int64_t w = pair * arrays->weights->columns + tap;
            arrays->y->expected[y] += arrays->weights->values[w] * arrays->x->values[x];
            if (arrays->dx)
                arrays->dx->expected[x] += arrays->weights->values[w] * arrays->dy->values[y];
            if (arrays->dweights)
                arrays->dweights->expected[w] += arrays->x->values[x] * arrays->dy->values[y];
        }
}

static void expect(const struct sherd_convolution_shape *shape, const struct arrays *arrays)
{
    for (int64_t i = 0; i < arrays->y->rows * arrays->y->columns; i++) {
        int64_t channel = i / arrays->y->columns % shape->outputs;
        arrays->y->expected[i] = value_at(arrays->bias, channel);
        if (arrays->dbias)
            arrays->dbias->expected[channel] += arrays->dy->values[i];
    }
    for (int64_t i = 0; arrays->dx && i < arrays->x->rows * arrays->x->columns; i++)
        arrays->dx->expected[i] = value_at(arrays->base, i);
    for (int64_t window = 0; window < (shape->transposed ? arrays->x : arrays->y)->columns; window++)
        for (int64_t tap = 0; tap < arrays->weights->columns; tap++) {
            int64_t cell = covered(shape, window, tap);
            if (cell >= 0)
                expect_terms(shape, arrays, shape->transposed ? window : cell,
                             shape->transposed ? cell : window, tap);
        }
}

static struct arrays make_arrays(const struct convolution_case *test, const struct sherd_window *axes)
{
    int activations = processor.activation_type, weights = processor.working_type;
    int64_t x_planes = test->samples * test->inputs, x_cells = axes[0].input * axes[1].input * axes[2].input;
    int64_t y_planes = test->samples * test->outputs,
            y_cells = axes[0].output * axes[1].output * axes[2].output;
    int64_t pairs = test->inputs * test->outputs / test->groups,
            taps = axes[0].taps * axes[1].taps * axes[2].taps;
    struct arrays arrays = {0};
    arrays.x = drawn("x", activations, x_planes, x_cells, 1);
    arrays.weights = drawn("weights", weights, pairs, taps, 1);
    arrays.bias = test->no_bias ? NULL : drawn("bias", weights, 1, test->outputs, 1);
    arrays.y = result("y", activations, y_planes, y_cells);
    arrays.dy = drawn("dy", activations, y_planes, y_cells, 1);
    arrays.base = test->base ? drawn("base", activations, x_planes, x_cells, 1) : NULL;
    arrays.dx = test->no_dx ? NULL : result("dx", activations, x_planes, x_cells);
    arrays.dweights = test->frozen ? NULL : result("dweights", weights, pairs, taps);
    arrays.dbias = test->frozen || test->no_bias ? NULL : result("dbias", weights, 1, test->outputs);

    /* A GPU rounds again when it folds the padding, and cuDNN may choose Winograd's algorithm. */
    struct array *const results[] = {arrays.y, arrays.dx, arrays.dweights, arrays.dbias}, *const * each;
    FOR_EACH (each, results) // NOLINT(bugprone-sizeof-expression): its elements are pointers
        if (*each)
            (*each)->of_largest =
                processor.ops == &sherd_cpu_ops ? 3e-6 : 2e-5 + 2 * rounding_of(activations);
    return arrays;
}

static void check_convolution(const struct convolution_case *test)
{
    struct sherd_convolution_shape shape = shape_of(test);
    begin_trial(
        test->name, test->layout,
        (struct sherd_workload){.convolution_bytes = processor.ops->convolution_bytes(&processor, &shape)});
    struct arrays arrays = make_arrays(test, shape.axes);
    expect(&shape, &arrays);
    while (next_processor()) {
        RUN(convolve, (&(struct sherd_convolution){shape, matrix(arrays.x), matrix(arrays.weights),
                                                   matrix(arrays.bias), matrix(arrays.y)}));
        RUN(convolve_backward,
            (&(struct sherd_convolution){shape, matrix(test->frozen ? NULL : arrays.x),
                                         matrix(arrays.weights), .dy = matrix(arrays.dy), matrix(arrays.base),
                                         matrix(arrays.dx), matrix(arrays.dweights), matrix(arrays.dbias)}));
    }
}

static const struct convolution_case cases[] = {
    {"conv1d", 2, 3, 5, 1, {{0}, {0}, {11, 3, 1, 1}}, {.recorded = true}, .base = true},
    {"conv2d", 1, 4, 6, 2, {{0}, {7, 3, 2, 1}, {5, 2, 1, 2, 3}}, {.recorded = true}},
    {"conv3d", 1, 2, 3, 1, {{3, 2}, {4, 3, 2, 1}, {5, 2, 3}}, {.recorded = true}},
    {"circular",
     1,
     2,
     3,
     1,
     {{0}, {3, 3, 1, 3}, {7, 3, 2, 2, 2}},
     {.recorded = true},
     EVERYWHERE(SHERD_PAD_CIRCULAR),
     .base = true},
    {"reflected",
     1,
     2,
     1,
     1,
     {{2, 3, 1, 1}, {3, 2, 2, 2}, {5, 3, 1, 1}},
     {.recorded = true},
     EVERYWHERE(SHERD_PAD_REFLECT)},
    {"same", 1, 3, 3, 3, {{0}, {3, 2, .extra = 1}, {7, 4, 1, 1, 1, 1}}, {.recorded = true}},
    {"transposed1d", 2, 3, 2, 1, {{0}, {0}, {5, 3, 1, 1, 3, 2}}, {.recorded = true}, .transposed = true},
    {"transposed2d",
     1,
     4,
     2,
     2,
     {{0}, {3, 3, 2, 1, 1, 1}, {3, 2, 3, 0, 2}},
     {.recorded = true},
     .transposed = true,
     .base = true},
    {"transposed3d",
     1,
     3,
     1,
     1,
     {{2, 2, 2}, {1, 3}, {3, 3, 4, 1, 2}},
     {.recorded = true},
     .transposed = true},
    {"one element", 1, 1, 1, 1},
    {"misaligned", 2, 3, 2, 1, {{0}, {4, 3, 1, 1}, {8, 3, 1, 1}}, {.misaligned = true}, .no_bias = true},
    {"first layer", 2, 2, 3, 1, {{0}, {0}, {9, 3}}, .no_dx = true},
    {"frozen",
     2,
     2,
     3,
     1,
     {{0}, {0}, {9, 3, 2, 1}},
     .padding = EVERYWHERE(SHERD_PAD_CIRCULAR),
     .frozen = true},
    {"a mode for each axis",
     2,
     2,
     3,
     1,
     {{4, 3, 1, 1}, {5, 3, 2, 2}, {6, 3, 1, 1}},
     .padding = {SHERD_PAD_REFLECT, SHERD_PAD_ZEROS, SHERD_PAD_CIRCULAR},
     .base = true},
    {"walls along the lines",
     2,
     2,
     3,
     1,
     {{0}, {5, 3, 1, 1}, {6, 3, 1, 2}},
     .padding[1] = SHERD_PAD_CIRCULAR},
    {"windows in the padding", 1, 2, 2, 1, {{0}, {2, 1, 1, 2}, {3, 2, 5, 4}}},
    {"strides that skip cells", 1, 2, 2, 1, {{0}, {8, 1, 3}, {14, 3, 6, 1, 4}}, .base = true},
    {"several panels", 2, 35, 49, 1, {{0}, {3, 3, 1, 1}, {5, 3, 1, 1}}, .base = true, .large = true},
    {"panels of groups", 1, 34, 70, 2, {{0}, {0}, {13, 2, 2}}, .transposed = true, .large = true},
    {"tiles of samples", 37, 2, 3, 1, {{0}, {7, 3, 1, 1}, {9, 3, 1, 1}}, .large = true},
    {"tiles of a line",
     1,
     2,
     9,
     1,
     {{0}, {0}, {2501, 5, 1, 2}},
     .padding = EVERYWHERE(SHERD_PAD_REFLECT),
     .large = true},
    {"tiles of a volume",
     1,
     1,
     2,
     1,
     {{13, 3, 1, 1}, {11, 3, 1, 1}, {19, 3, 1, 1}},
     .padding = EVERYWHERE(SHERD_PAD_CIRCULAR),
     .base = true,
     .large = true},
    {"tiles that threads share",
     1,
     17,
     9,
     1,
     {{0}, {37, 2, 2}, {31, 2, 2}},
     .transposed = true,
     .large = true},
    {"a window larger than a patch",
     1,
     1,
     2,
     1,
     {{0}, {103, 2, 1, 0, 100}, {102, 2, 1, 0, 99}},
     .large = true},
};

static void check_convolutions(void)
{
    const struct convolution_case *test;
    FOR_EACH (test, cases)
        if (!test->large || processor.working_type == SHERD_F32 ||
            (processor.working_type == SHERD_F64 && processor.ops == &sherd_cpu_ops))
            check_convolution(test);
}

void convolutions_and_their_transposes(void)
{
    each_working_type(check_convolutions);
}
