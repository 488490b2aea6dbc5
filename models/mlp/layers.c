#include "models/mlp/layers.h"

#include <math.h>
#include <stdio.h>

#include "models/graph/build.h"

/* Smaller layers share a unit, since each unit costs a collective. */
enum { FEWEST_WEIGHTS_PER_UNIT = 1 << 18, NAME_SIZE = 32 };

/* BLAS packs the whole batch again for each tile of a wide layer, which only many rows pay for. */
enum { TILE_ROWS = 1024, LARGEST_TILE = 1 << 23 };

/* A snapshot predicts in blocks of samples whose activations stay in the cache. */
enum { BLOCK_FLOATS = 1 << 15, FEWEST_BLOCK_ROWS = 64 };

#define NORM_EPSILON 1e-5F

/* y = activation(norm(x W^T + b)) + x, as far as the layer has those parts. */
static int add_layer(struct sherd_graph *graph, const struct sherd_mlp_spec *spec, int index, int x)
{
    int64_t inputs = spec->widths[index], outputs = spec->widths[index + 1];
    bool is_last = index + 1 == spec->layers;
    double bound = 1 / sqrt((double)inputs);
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "layers.%d", index);
    int matrix = sherd_graph_add_weight(graph, name, "weight",
                                        sherd_new_matrix(outputs, inputs, SHERD_UNIFORM, bound));
    int bias = sherd_graph_add_weight(graph, name, "bias", sherd_new_vector(outputs, SHERD_UNIFORM, bound));
    int y = ADD_NODE(graph, LINEAR, .inputs = {x}, .weights = {matrix, bias}, .linear.gives_fp32 = is_last);
    if (is_last)
        return y;
    if (spec->layer_norm) {
        snprintf(name, sizeof name, "norms.%d", index);
        int gain =
            sherd_graph_add_weight(graph, name, "weight", sherd_new_vector(outputs, SHERD_CONSTANT, 1));
        int shift = sherd_graph_add_weight(graph, name, "bias", sherd_new_vector(outputs, SHERD_CONSTANT, 0));
        y = ADD_NODE(graph, NORM, .inputs = {y}, .weights = {gain, shift}, .epsilon = NORM_EPSILON);
    }
    y = ADD_NODE(graph, ACTIVATION, .inputs = {y}, .function = spec->activation);
    return spec->residual && inputs == outputs ? ADD_NODE(graph, ADD, .inputs = {y, x}) : y;
}

static void add_layers(struct sherd_graph *graph, const struct sherd_mlp_spec *spec, int activation_type)
{
    bool must_round = activation_type != SHERD_F32;
    int x = ADD_NODE(graph, INPUT, .array = SHERD_MLP_INPUTS,
                     .shape = {SHERD_PER_SAMPLE, spec->widths[0], must_round ? SHERD_F32 : SHERD_WORKING});
    int targets = ADD_NODE(graph, INPUT, .array = SHERD_MLP_TARGETS,
                           .shape = {SHERD_PER_SAMPLE, spec->widths[spec->layers], SHERD_F32});
    if (must_round)
        x = ADD_NODE(graph, ADD, .inputs = {x});
    int64_t in_block = FEWEST_WEIGHTS_PER_UNIT;
    for (int i = 0; i < spec->layers; i++) {
        if (in_block >= FEWEST_WEIGHTS_PER_UNIT) {
            sherd_graph_begin_block(graph, "layers.%d", i);
            in_block = 0;
        }
        in_block += spec->widths[i] * spec->widths[i + 1];
        x = add_layer(graph, spec, i, x);
    }
    graph->output = x;
    graph->loss = ADD_NODE(graph, COMPARISON, .inputs = {x, targets}, .loss = spec->loss);
}

int sherd_mlp_build(struct sherd_network *network, const struct sherd_mlp_spec *spec, sherd_engine *engine)
{
    struct sherd_machine *machine = &network->machine;
    TRY(sherd_network_init(network, engine));
    sherd_graph_init(&network->graph);
    add_layers(&network->graph, spec, machine->processor.activation_type);

    struct sherd_batch room[SHERD_PURPOSES] = {
        [SHERD_TO_PREDICT] = {sherd_max(BLOCK_FLOATS / spec->widest, FEWEST_BLOCK_ROWS), 1}};
    if (engine) {
        double samples;
        TRY(sherd_stat(engine, "micro_batch_size", &samples));
        for (int i = 0; i < SHERD_PURPOSES; i++)
            room[i] = (struct sherd_batch){(int64_t)samples, 1};
        machine->tile_elements =
            sherd_max(machine->tile_elements, sherd_min(TILE_ROWS * spec->widest, LARGEST_TILE));
    }
    return sherd_network_compile(network, room);
}

double sherd_mlp_parameters(const struct sherd_mlp_spec *spec)
{
    double count = 0;
    for (int i = 0; i < spec->layers; i++)
        count += (double)spec->widths[i + 1] *
                 (double)(spec->widths[i] + (spec->layer_norm && i + 1 < spec->layers ? 3 : 1));
    return count;
}
