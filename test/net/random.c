/* Seeded random graphs of all layers: the adjoint against differences, and blocks with halos against the
   whole grid. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/net/support.h"

enum { GRAPHS = 48, STEPS = 7, CHANNELS = 2, MOST = 4096, MOST_LAYERS = 64 };

/* Each value has CHANNELS, and the inputs' grid or at level 1 half of it. */
struct maker {
    uint64_t state;
    int dimensions;
    bool is_local; /* no layer may see the whole grid, wrap around it, or hide a cell as a maximum does */
    char layers[6000];
    int count, level;
    int levels[MOST_LAYERS]; /* -1 for a value that later layers cannot take */
};

static char types_seen[1024];

static int draw(struct maker *maker, int count)
{
    return (int)(test_random(&maker->state) % (uint64_t)count);
}

#define PICK(maker, ...)                                                                                     \
    ((const char *[]){__VA_ARGS__})[draw(maker, COUNT_OF(((const char *[]){__VA_ARGS__})))]

__attribute__((format(printf, 3, 4))) static void add(struct maker *maker, const char *type,
                                                      const char *format, ...)
{
    char keys[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(keys, sizeof keys, format, arguments);
    va_end(arguments);
    size_t length = strlen(maker->layers);
    snprintf(maker->layers + length, sizeof maker->layers - length, "%s{'name': 'n%d', 'type': '%s'%s%s}",
             length ? ", " : "", maker->count, type, *keys ? ", " : "", keys);
    maker->levels[maker->count++] = maker->level;
    snprintf(keys, sizeof keys, " %s,", type);
    length = strlen(types_seen);
    if (!strstr(types_seen, keys))
        snprintf(types_seen + length, sizeof types_seen - length, " %s,", type);
}

static void add_mixing(struct maker *maker, int channels)
{
    const char *bias = PICK(maker, "true", "false");
    if (maker->dimensions == 0) {
        add(maker, "linear", "'out_features': %d, 'bias': %s", channels, bias);
        return;
    }
    const char *mode = maker->is_local ? "zeros" : PICK(maker, "zeros", "circular", "reflect");
    const char *window = PICK(maker, "1", "2", "3", "2, 'dilation': 2");
    add(maker, "conv",
        "'out_channels': %d, 'kernel_size': %s, 'padding': 'same', 'padding_mode': '%s', 'groups': %d, "
        "'bias': %s",
        channels, window, mode, channels % 2 ? 1 : 1 + draw(maker, 2), bias);
}

static void change_level(struct maker *maker)
{
    const char *window = PICK(maker, "2", "3, 'padding': 1", "4, 'padding': 1");
    int kind = draw(maker, 3);
    maker->level = !maker->level;
    if (maker->level == 1 && kind == 0)
        add(maker, "conv", "'out_channels': %d, 'stride': 2, 'kernel_size': %s", CHANNELS, window);
    else if (maker->level == 1 && kind == 1 && !maker->is_local)
        add(maker, "max_pool", "'stride': 2, 'kernel_size': %s", window);
    else if (maker->level == 1)
        add(maker, "avg_pool", "'stride': 2, 'kernel_size': %s, 'count_include_pad': %s", window,
            PICK(maker, "true", "false"));
    else if (kind == 0)
        add(maker, "upsample", "'scale_factor': 2");
    else
        add(maker, "conv_transpose",
            "'out_channels': %d, 'stride': 2, 'kernel_size': %s, 'output_padding': %d, 'groups': %d",
            CHANNELS, window, *window == '3', kind);
}

/* With any earlier value on the same grid, which may be the latest one itself. */
static void add_join(struct maker *maker)
{
    int latest = maker->count - 1, other = draw(maker, maker->count);
    while (maker->levels[other] != maker->level)
        other++;
    const char *type = PICK(maker, "add", "subtract", "multiply", "concat");
    type = other == latest && strcmp(type, "subtract") == 0 ? "multiply" : type;
    bool swaps = draw(maker, 2);
    add(maker, type, "'inputs': ['n%d', 'n%d']", swaps ? other : latest, swaps ? latest : other);
    if (strcmp(type, "concat") == 0) {
        maker->levels[maker->count - 1] = -1;
        add_mixing(maker, CHANNELS);
    }
}

/* On more channels, since a norm of two gives only their order. */
static void add_norm(struct maker *maker)
{
    const char *flag = PICK(maker, "true", "true", "false");
    add_mixing(maker, 6);
    if (maker->dimensions > 0)
        add(maker, "group_norm", "'num_groups': %d, 'affine': %s, 'eps': 0.01", 1 + draw(maker, 3), flag);
    else if (draw(maker, 2))
        add(maker, "layer_norm", "'bias': %s, 'eps': 0.01", flag);
    else
        add(maker, "rms_norm", "'eps': 0.01");
    maker->levels[maker->count - 1] = maker->levels[maker->count - 2] = -1;
    add_mixing(maker, CHANNELS);
}

static void add_step(struct maker *maker)
{
    int kind = draw(maker, 9);
    if (kind < 2 && maker->dimensions > 0)
        change_level(maker);
    else if (kind < 3 && !maker->is_local)
        add_norm(maker);
    else if (kind < 4)
        add_mixing(maker, CHANNELS);
    else if (kind < 6)
        add_join(maker);
    else if (draw(maker, 8) == 0)
        add(maker, "affine", "'scale': -1.5, 'shift': 0.25");
    else
        add(maker,
            PICK(maker, maker->is_local ? "tanh" : "relu", "leaky_relu", "elu", "gelu", "silu", "tanh",
                 "sigmoid", "softplus"),
            "%s", "");
}

static void make_graph(struct maker *maker)
{
    add_mixing(maker, CHANNELS);
    for (int step = 0; step < STEPS; step++)
        add_step(maker);
}

/* ---- The dot-product test ---- */

/* (C) Moves the weights along a seeded direction, and returns the gradient's component along it. */
static double move_weights(sherd_engine *engine, double distance)
{
    int tensors;
    uint64_t state = 7;
    double slope = 0;
    REQUIRE_OK(sherd_tensor_count(engine, &tensors));
    for (int tensor = 0; tensor < tensors; tensor++) {
        static double direction[MOST];
        int64_t count = tensor_size(engine, tensor);
        double *weights = read_field(engine, tensor, "weights"),
               *gradient = read_field(engine, tensor, "gradient");
        fill_randomly(&state, count, direction);
        for (int64_t i = 0; i < count; i++) {
            slope += gradient[i] * direction[i];
            weights[i] += distance * direction[i];
        }
        REQUIRE_OK(sherd_write(engine, tensor, "weights", 0, count, SHERD_F64, weights));
        free(weights);
        free(gradient);
    }
    return slope;
}

static double dot(sherd_engine *engine, int64_t count, const double *a, const double *b)
{
    double own = 0, sum;
    for (int64_t i = 0; i < count; i++)
        own += a[i] * b[i];
    REQUIRE_OK(sherd_sum(engine, &own, 1, &sum));
    return sum;
}

/* <u, J v> by central differences must be <J^T u, v>, where v moves both the inputs and the weights. Returns
 * whether both count, as they do not behind a ReLU that is off. */
static bool check_adjoint(sherd_net *net, int ndim, const int64_t *shape, uint64_t state)
{
    static double x[MOST], v[MOST], u[MOST], moved[MOST], y[MOST], dx[MOST];
    const double step = 1e-6;
    sherd_engine *engine = engine_of(net);
    int output_ndim;
    int64_t output_shape[5], count = count_elements(ndim, shape);
    REQUIRE_OK(sherd_net_output_shape(net, ndim, shape, &output_ndim, output_shape));
    int64_t outputs = count_elements(output_ndim, output_shape);
    fill_randomly(&state, count, x);
    fill_randomly(&state, count, v);
    fill_randomly(&state, outputs, u);
    REQUIRE_OK(sherd_net_snapshot(net));
    REQUIRE_OK(sherd_net_backward(net, ndim, shape, SHERD_F64, x, u, dx));
    REQUIRE_OK(sherd_net_adjoint_alone(net, ndim, shape, SHERD_F64, x, u, y));
    check_all_near(y, dx, count, 1e-11);

    double by_weights = 0, by_inputs = dot(engine, count, dx, v), difference = 0;
    for (int side = 1; side >= -1; side -= 2) {
        by_weights = move_weights(engine, side > 0 ? step : -2 * step);
        for (int64_t i = 0; i < count; i++)
            moved[i] = x[i] + side * step * v[i];
        REQUIRE_OK(sherd_net_predict(net, ndim, shape, SHERD_F64, moved, y));
        difference += side * dot(engine, outputs, u, y) / (2 * step);
    }
    CHECK_NEAR(by_inputs + by_weights, difference, 1e-7 * (fabs(by_inputs) + fabs(by_weights)) + 2e-8);
    return by_inputs != 0 && by_weights != 0;
}

static void any_graph_passes_the_dot_product_test(void)
{
    struct job job = job_in(SHERD_F64, 2);
    int telling = 0;
    for (int seed = 0; seed < GRAPHS; seed++) {
        struct maker maker = {.state = (uint64_t)seed, .dimensions = seed % 4};
        make_graph(&maker);
        bool flattens = seed % 5 == 0;
        int64_t shape[] = {2 - job.rank, CHANNELS, flattens ? 4 : 4 + 2 * job.rank, 6, 4};
        if (flattens) {
            add(&maker, "flatten", "'out_features': %lld",
                (long long)count_elements(1 + maker.dimensions, shape + 1) >>
                    (maker.level * maker.dimensions));
            add(&maker, "linear", "'out_features': 2");
        }
        test_context("seed %d", seed);
        job.stage = seed % 3 + 1;
        sherd_net *net = make_net(&job, describe(CHANNELS, maker.dimensions, maker.layers).text,
                                  seed % 2 ? "sherd: {unit_size: 8}" : "", 2 + maker.dimensions, shape);
        REQUIRE_OK(sherd_net_set_scales(net, SHERD_INPUTS, (double[]){0.1, -0.2}, (double[]){0.5, 2}));
        REQUIRE_OK(sherd_net_set_scales(net, SHERD_OUTPUTS, (double[]){1, 0}, (double[]){3, 0.25}));
        telling += check_adjoint(net, 2 + maker.dimensions, shape, (uint64_t)seed * 2 + (uint64_t)job.rank);
        sherd_net_free(net);
    }
    CHECK(telling >= GRAPHS * 3 / 4);
    int types = 0;
    for (const char *comma = types_seen; (comma = strchr(comma + 1, ','));)
        types++;
    CHECK_EQUAL(types, 23);
}

/* ---- Halos ---- */

enum { LINE = 160, BLOCK_START = 64, BLOCK = 6 };

/* How far a block's outputs are from those of the whole line. */
static double block_error(const sherd_net *net, const double *line, int64_t halo)
{
    static double whole[MOST], block[MOST], part[MOST];
    int64_t cells = BLOCK + 2 * halo, shape[] = {1, CHANNELS, LINE}, output_shape[5];
    int ndim;
    REQUIRE_OK(sherd_net_output_shape(net, 3, shape, &ndim, output_shape));
    REQUIRE_OK(sherd_net_predict_alone(net, 3, shape, SHERD_F64, line, whole));
    for (int64_t channel = 0; channel < CHANNELS; channel++)
        memcpy(block + channel * cells, line + channel * LINE + BLOCK_START - halo,
               (size_t)cells * sizeof *line);
    REQUIRE_OK(sherd_net_predict_alone(net, 3, (int64_t[]){1, CHANNELS, cells}, SHERD_F64, block, part));
    int64_t ratio = LINE / output_shape[2];
    double error = 0;
    for (int64_t channel = 0; channel < CHANNELS; channel++)
        for (int64_t i = 0; i < BLOCK; i += ratio)
            error += fabs(part[(channel * cells + halo + i) / ratio] -
                          whole[(channel * LINE + BLOCK_START + i) / ratio]);
    return error;
}

static void a_block_needs_its_halo_and_no_more(void)
{
    struct job job = job_in(SHERD_F64, 1);
    double line[CHANNELS * LINE];
    fill_randomly(&(uint64_t){1}, COUNT_OF(line), line);
    for (int seed = 0; job.rank == 0 && seed < GRAPHS / 2; seed++) {
        struct maker maker = {.state = (uint64_t)seed, .dimensions = 1, .is_local = true};
        make_graph(&maker);
        test_context("seed %d", seed);
        sherd_net *net =
            make_net(&job, describe(CHANNELS, 1, maker.layers).text, "", 3, (int64_t[]){0, CHANNELS, 0});
        int64_t halo = (int64_t)net_statistic(net, "halo"),
                alignment = (int64_t)net_statistic(net, "alignment");
        REQUIRE(halo >= 0 && halo <= BLOCK_START && alignment <= 2);
        REQUIRE_OK(sherd_net_snapshot(net));
        CHECK_NEAR(block_error(net, line, halo), 0, 1e-13);
        CHECK(halo == 0 || block_error(net, line, halo - alignment) > 1e-13);
        sherd_net_free(net);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(any_graph_passes_the_dot_product_test), TEST_CASE(a_block_needs_its_halo_and_no_more), {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
