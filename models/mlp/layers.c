/* An MLP's graph, and the config.json that says what it is. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>

#include "models/graph/build.h"
#include "models/mlp/mlp.h"
#include "models/net/skeleton.h"

enum { MOST_LAYERS = 1 << 20, MOST_WIDTH = 1 << 28, NAME_SIZE = 32 };

#define NORM_EPSILON 1e-5

static const char *const activation_names[] = {
    [SHERD_RELU] = "relu", [SHERD_GELU] = "gelu", [SHERD_SILU] = "silu", [SHERD_TANH] = "tanh", NULL};

struct spec {
    int layers;
    const int64_t *widths; /* one more than the layers */
    int64_t activation, layer_norm, residual;
};

/* y = activation(norm(x W^T + b)) + x, as far as the layer has those parts. */
static int add_layer(sherd_net *net, const struct spec *spec, int index, int x, int64_t *in_block)
{
    struct sherd_graph *graph = &net->network.graph;
    int64_t inputs = spec->widths[index], outputs = spec->widths[index + 1];
    bool is_last = index + 1 == spec->layers;
    double bound = 1 / sqrt((double)inputs);
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "layers.%d", index);
    sherd_net_place_layer(net, name, inputs * outputs, in_block);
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
    y = ADD_NODE(graph, ACTIVATION, .inputs = {y}, .function = (enum sherd_activation)spec->activation);
    return spec->residual && inputs == outputs ? ADD_NODE(graph, ADD, .inputs = {y, x}) : y;
}

static int check_widths(const struct sherd_mlp_widths *given)
{
    if (given->count < 2 || given->count > MOST_LAYERS || !given->widths)
        return FAIL(SHERD_ERR_ARGUMENT, "an MLP needs 2 to %d widths, from the input's to the output's",
                    MOST_LAYERS);
    for (int i = 0; i < given->count; i++)
        if (given->widths[i] < 1 || given->widths[i] > MOST_WIDTH)
            return FAIL(SHERD_ERR_ARGUMENT, "the width %lld is outside 1 to %d", (long long)given->widths[i],
                        MOST_WIDTH);
    return 0;
}

static json_t *record_of(const struct spec *spec, const char *loss)
{
    json_t *widths = json_array();
    bool complete = true;
    for (int i = 0; i <= spec->layers; i++)
        complete &= json_array_append_new(widths, json_integer(spec->widths[i])) == 0;
    json_t *record =
        json_pack("{s:s, s:O, s:s, s:b, s:b, s:s}", "model_type", "sherd-mlp", "widths",
                  complete ? widths : NULL, "activation", activation_names[spec->activation], "layer_norm",
                  (int)spec->layer_norm, "residual", (int)spec->residual, "loss", loss);
    json_decref(widths);
    return record;
}

int sherd_mlp_describe(sherd_net *net, const sherd_config *config, int ranks, const void *arguments)
{
    const struct sherd_mlp_widths *given = arguments;
    TRY(check_widths(given));
    struct spec spec = {.layers = given->count - 1, .widths = given->widths};
    TRY(sherd_read_choice(config, ranks, "sherd.mlp.activation", activation_names, &spec.activation));
    TRY(sherd_read_choice(config, ranks, "sherd.mlp.layer_norm", sherd_truth_names, &spec.layer_norm));
    TRY(sherd_read_choice(config, ranks, "sherd.mlp.residual", sherd_truth_names, &spec.residual));
    net->layers = spec.layers;
    net->record = record_of(&spec, sherd_loss_names[net->settings.loss]);
    if (!net->record)
        return OUT_OF_MEMORY();
    int x = sherd_net_add_inputs(net, spec.widths[0], 0);
    int64_t in_block = 0;
    for (int i = 0; i < spec.layers; i++)
        x = add_layer(net, &spec, i, x, &in_block);
    return sherd_net_add_outputs(net, x);
}
