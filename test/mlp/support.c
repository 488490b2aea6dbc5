#include "test/mlp/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST = 1024 };

static bool is(const char *name, const char *other)
{
    return strcmp(name, other) == 0;
}

sherd_config *design_config(const struct job *job, const struct design *design, const char *extra)
{
    sherd_config *config = make_config(
        job,
        "sherd: {device: '%s', mlp: {activation: '%s', loss: '%s', layer_norm: %s, residual: %s}},"
        "zero_optimization: {sub_group_size: 65536, reduce_bucket_size: 65536, allgather_bucket_size: "
        "65536}, aio: {block_size: 1048576}",
        getenv("TEST_DEVICE") ? "cuda" : "cpu", design->activation, design->loss,
        design->layer_norm ? "true" : "false", design->residual ? "true" : "false");
    REQUIRE_OK(sherd_config_read_string(config, extra));
    test_context("%s, %s, norm %d, residual %d, type %d, stage %d; %s", design->activation, design->loss,
                 design->layer_norm, design->residual, job->type, job->stage, extra);
    return config;
}

sherd_mlp *make_mlp(const struct job *job, const struct design *design, const char *extra)
{
    sherd_mlp *model;
    sherd_config *config = design_config(job, design, extra);
    REQUIRE_OK(sherd_mlp_create(job->comm, config, design->count, design->widths, &model));
    sherd_config_free(config);
    return model;
}

static int64_t outputs_of(const struct design *design)
{
    return design->widths[design->count - 1];
}

struct data make_data(const struct design *design, uint64_t seed)
{
    struct data data;
    for (int i = 0; i < SAMPLES * MOST_FEATURES; i++) {
        double target = (double)(test_random(&seed) % 1024) / 1024;
        data.inputs[i] = 1e5 + (double)(test_random(&seed) % 256) / 64;
        data.targets[i] = is(design->loss, "cross_entropy") ? target / 2 : 50 * target - 300;
    }
    return data;
}

struct part part_of(const struct job *job, const struct design *design, const struct data *data)
{
    int64_t cuts[2];
    for (int i = 0; i < 2; i++) {
        int cut = job->rank + i == 2 && job->ranks > 2 ? 1 : job->rank + i;
        cuts[i] = SAMPLES * cut / job->ranks;
    }
    return (struct part){cuts[1] - cuts[0], data->inputs + cuts[0] * design->widths[0],
                         data->targets + cuts[0] * outputs_of(design)};
}

double mlp_statistic(const sherd_mlp *model, const char *name)
{
    double value = 0;
    REQUIRE_OK(sherd_mlp_stat(model, name, &value));
    return value;
}

/* ---- The serial MLP ---- */

struct serial copy_mlp(const struct job *job, const struct design *design, sherd_mlp *model)
{
    struct serial serial = {.design = *design};
    sherd_engine *engine;
    REQUIRE_OK(sherd_mlp_engine(model, &engine));
    for (int layer = 0; layer + 1 < design->count; layer++) {
        for (int i = 0; i < (design->layer_norm && layer + 2 < design->count ? 4 : 2); i++) {
            int tensor = serial.tensor_count++;
            int64_t size = serial.sizes[tensor] =
                design->widths[layer + 1] * (i == 0 ? design->widths[layer] : 1);
            serial.tensors[tensor] = make_zeros(size);
            if (engine)
                REQUIRE_OK(sherd_read(engine, tensor, "weights", 0, job->rank == 0 ? size : 0, SHERD_F64,
                                      serial.tensors[tensor]));
            MPI_Bcast(serial.tensors[tensor], (int)size, MPI_DOUBLE, 0, job->comm);
        }
    }
    REQUIRE_OK(sherd_mlp_scales(model, SHERD_INPUTS, serial.mean[0], serial.deviation[0]));
    REQUIRE_OK(sherd_mlp_scales(model, SHERD_OUTPUTS, serial.mean[1], serial.deviation[1]));
    return serial;
}

void free_serial(struct serial *serial)
{
    for (int i = 0; i < serial->tensor_count; i++)
        free(serial->tensors[i]);
}

static double activate(const char *name, double x)
{
    if (is(name, "gelu"))
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return is(name, "relu") ? fmax(x, 0) : is(name, "silu") ? x / (1 + exp(-x)) : tanh(x);
}

static void normalise(int64_t width, const double *gain, const double *shift, double *values)
{
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < width; i++)
        mean += values[i] / (double)width;
    for (int64_t i = 0; i < width; i++)
        variance += pow(values[i] - mean, 2) / (double)width;
    for (int64_t i = 0; i < width; i++)
        values[i] = (values[i] - mean) / sqrt(variance + 1e-5) * gain[i] + shift[i];
}

/* The scaled outputs, or the logarithms of the classes' probabilities. */
static const double *run_layers(const struct serial *serial, const double *inputs)
{
    static double x[WIDEST], y[WIDEST];
    const struct design *design = &serial->design;
    double *const *tensor = serial->tensors;
    for (int64_t i = 0; i < design->widths[0]; i++)
        x[i] = (inputs[i] - serial->mean[0][i]) / serial->deviation[0][i];
    for (int layer = 0; layer + 1 < design->count; layer++, tensor += 2) {
        int64_t from = design->widths[layer], to = design->widths[layer + 1];
        for (int64_t row = 0; row < to; row++) {
            double sum = tensor[1][row];
            for (int64_t i = 0; i < from; i++)
                sum += tensor[0][row * from + i] * x[i];
            y[row] = sum;
        }
        if (layer + 2 == design->count)
            break;
        if (design->layer_norm) {
            tensor += 2;
            normalise(to, tensor[0], tensor[1], y);
        }
        for (int64_t i = 0; i < to; i++)
            x[i] = activate(design->activation, y[i]) + (design->residual && from == to ? x[i] : 0);
    }
    double total = 0;
    for (int64_t i = 0; i < outputs_of(design); i++)
        total += exp(y[i]);
    for (int64_t i = 0; is(design->loss, "cross_entropy") && i < outputs_of(design); i++)
        y[i] -= log(total);
    return y;
}

double serial_loss(const struct serial *serial, const struct data *data)
{
    const struct design *design = &serial->design;
    int64_t width = outputs_of(design);
    double sum = 0;
    for (int64_t sample = 0; sample < SAMPLES; sample++) {
        const double *y = run_layers(serial, data->inputs + sample * design->widths[0]);
        for (int64_t i = 0; i < width; i++) {
            double target =
                (data->targets[sample * width + i] - serial->mean[1][i]) / serial->deviation[1][i];
            sum += is(design->loss, "cross_entropy")
                       ? -target * y[i]
                       : pow(fabs(y[i] - target), is(design->loss, "mse") ? 2 : 1) / (double)width;
        }
    }
    return sum / SAMPLES;
}

void check_outputs(const struct serial *serial, int64_t count, const double *inputs, const double *outputs,
                   double tolerance)
{
    const struct design *design = &serial->design;
    for (int64_t sample = 0; sample < count; sample++) {
        const double *y = run_layers(serial, inputs + sample * design->widths[0]);
        for (int64_t i = 0; i < outputs_of(design); i++)
            CHECK_NEAR(*outputs++,
                       is(design->loss, "cross_entropy")
                           ? exp(y[i])
                           : y[i] * serial->deviation[1][i] + serial->mean[1][i],
                       tolerance * serial->deviation[1][i]);
    }
}
