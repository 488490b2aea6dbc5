/* The MLP's arithmetic on the host. Activations are fp32 in every precision. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/mlp/network.h"

struct state {
    struct sherd_workspace workspace;
    float *slope; /* of the loss, by the output of the next layer to go backward */
    float *spares[2];
    double loss;
    struct sherd_mlp_activations kept[]; /* by layer */
};

static float *take_if(bool needed, struct sherd_workspace *workspace, int64_t rows, int64_t columns)
{
    return needed ? sherd_workspace_take(workspace, rows, columns) : NULL;
}

/* Without a state it only measures. Returns the room for widening a tile. */
static float *take_arrays(const struct sherd_mlp_network *network, struct sherd_workspace *workspace,
                          int64_t rows, struct state *state)
{
    for (int i = 0; i < network->spec->layers; i++) {
        const struct sherd_mlp_layer *layer = &network->layers[i];
        struct sherd_mlp_activations kept;
        kept.linear = take_if(layer->is_hidden, workspace, rows, layer->outputs);
        kept.normalised = take_if(layer->has_norm, workspace, rows, layer->outputs);
        kept.moments = take_if(layer->has_norm, workspace, rows, 2);
        kept.output = sherd_workspace_take(workspace, rows, layer->outputs);
        if (state)
            state->kept[i] = kept;
    }
    for (int i = 0; i < 3; i++) {
        float *array = sherd_workspace_take(workspace, rows, network->spec->widest);
        if (state)
            *(i < 2 ? &state->spares[i] : &state->slope) = array;
    }
    const struct sherd_compute *compute = &network->compute;
    return sherd_workspace_take(workspace, 1,
                                compute->type == SHERD_F32 ? VECTORS_PER_TILE * network->spec->widest
                                                           : compute->tile_size);
}

static double measure(const struct sherd_mlp_network *network, int64_t rows)
{
    struct sherd_workspace workspace = {0};
    take_arrays(network, &workspace, rows, NULL);
    return workspace.taken * sizeof(float);
}

static int open_state(struct sherd_mlp_network *network)
{
    network->state = calloc(1, sizeof(struct state) +
                                   (size_t)network->spec->layers * sizeof(struct sherd_mlp_activations));
    return network->state ? 0 : OUT_OF_MEMORY();
}

static void close_state(struct sherd_mlp_network *network)
{
    struct state *state = network->state;
    free(state->workspace.memory);
    free(state);
}

static int make_room(struct sherd_mlp_network *network, int64_t rows)
{
    struct state *state = network->state;
    free(state->workspace.memory);
    state->workspace = (struct sherd_workspace){0};
    take_arrays(network, &state->workspace, rows, NULL);
    TRY(sherd_workspace_allocate(&state->workspace));
    network->compute.tile = take_arrays(network, &state->workspace, rows, state);
    return 0;
}

/* ---- Layers ---- */

int sherd_mlp_cpu_forward(const struct sherd_compute *compute, const struct sherd_mlp_layer *layer,
                          int64_t rows, const float *x, const struct sherd_mlp_activations *kept)
{
    if (!layer->is_hidden)
        return sherd_transposed_linear(compute, &layer->linear, rows, x, kept->output);
    TRY(sherd_transposed_linear(compute, &layer->linear, rows, x, kept->linear));
    if (layer->has_norm)
        sherd_layer_norm(compute, &layer->norm, MLP_NORM_EPSILON, rows, kept->linear, kept->normalised,
                         kept->moments);
    sherd_activate(compute, layer->activation, rows * layer->outputs,
                   layer->has_norm ? kept->normalised : kept->linear, kept->output);
    if (layer->has_shortcut)
        compute->kernels->add(rows * layer->outputs, x, kept->output);
    return 0;
}

static const float *input_of(const struct sherd_mlp_network *network, int layer)
{
    return layer > 0 ? ((struct state *)network->state)->kept[layer - 1].output : network->batch.inputs;
}

static int forward(struct sherd_mlp_network *network, int index)
{
    struct state *state = network->state;
    return sherd_mlp_cpu_forward(&network->compute, &network->layers[index], network->batch.rows,
                                 input_of(network, index), &state->kept[index]);
}

static int backward(struct sherd_mlp_network *network, int index)
{
    struct state *state = network->state;
    const struct sherd_compute *compute = &network->compute;
    const struct sherd_mlp_layer *layer = &network->layers[index];
    const struct sherd_mlp_activations *kept = &state->kept[index];
    int64_t rows = network->batch.rows, count = rows * layer->outputs;
    float *dy = state->slope, *dx = state->spares[0];
    state->slope = dx;
    state->spares[0] = dy;
    if (layer->has_shortcut)
        memcpy(dx, dy, (size_t)count * sizeof *dx);
    else if (index > 0)
        memset(dx, 0, (size_t)(rows * layer->inputs) * sizeof *dx);

    if (layer->is_hidden)
        sherd_activate_backward(compute, layer->activation, count,
                                layer->has_norm ? kept->normalised : kept->linear, dy);
    if (layer->has_norm) {
        memset(state->spares[1], 0, (size_t)count * sizeof *dy);
        sherd_layer_norm_backward(compute, &layer->norm, rows, kept->linear, kept->moments, dy,
                                  state->spares[1]);
        dy = state->spares[1];
    }
    return sherd_transposed_linear_backward(compute, &layer->linear, rows, input_of(network, index), dy,
                                            index > 0 ? dx : NULL);
}

/* ---- Losses ---- */

static double compare_values(enum sherd_loss loss, int64_t count, const float *outputs, const float *targets,
                             float factor, float *slope)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        float error = outputs[i] - targets[i];
        sum += loss == SHERD_MSE ? (double)error * error : fabsf(error);
        /* The last `error` is 0 or NaN. */
        slope[i] = factor * (loss == SHERD_MSE ? 2 * error : error > 0 ? 1 : error < 0 ? -1 : error);
    }
    return sum;
}

static double compare_classes(const struct sherd_model_kernels *kernels, int64_t count, const float *logits,
                              const float *targets, float factor, float *slope)
{
    double mass = 0, expected_logit = 0;
    for (int64_t i = 0; i < count; i++) {
        mass += targets[i];
        expected_logit += (double)targets[i] * logits[i];
        slope[i] = logits[i];
    }
    double log_total = kernels->softmax(count, factor * (float)mass, slope);
    for (int64_t i = 0; i < count; i++)
        slope[i] -= factor * targets[i];
    return mass * log_total - expected_logit;
}

static int compare(struct sherd_mlp_network *network, float factor)
{
    struct state *state = network->state;
    const struct sherd_mlp_spec *spec = network->spec;
    const float *outputs = input_of(network, spec->layers), *targets = network->batch.targets;
    int64_t width = spec->widths[spec->layers], count = network->batch.rows * width;
    state->loss = 0;
    if (spec->loss != SHERD_CROSS_ENTROPY)
        state->loss =
            compare_values(spec->loss, count, outputs, targets, factor / (float)width, state->slope) /
            (double)width;
    else
        for (int64_t i = 0; i < count; i += width)
            state->loss += compare_classes(network->compute.kernels, width, outputs + i, targets + i, factor,
                                           state->slope + i);
    return 0;
}

static int fetch_loss(struct sherd_mlp_network *network, double *sum)
{
    *sum = ((struct state *)network->state)->loss;
    return 0;
}

static int fetch_outputs(struct sherd_mlp_network *network)
{
    int layers = network->spec->layers;
    memcpy(network->batch.targets, input_of(network, layers),
           (size_t)(network->batch.rows * network->spec->widths[layers]) * sizeof(float));
    return 0;
}

const struct sherd_mlp_processor sherd_mlp_cpu = {measure,  open_state, close_state, make_room,    forward,
                                                  backward, compare,    fetch_loss,  fetch_outputs};
