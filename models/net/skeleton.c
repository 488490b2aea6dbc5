#include "models/net/skeleton.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/graph/build.h"
#include "models/graph/grids.h"
#include "models/net/batch.h"
#include "models/net/conversions.h"
#include "models/net/record.h"

enum { VALUE_SIZE = 64 };

/* Smaller layers share a unit, since each unit costs a collective. */
enum { FEWEST_WEIGHTS_PER_UNIT = 1 << 18 };

/* ---- The config ---- */

const char *const sherd_loss_names[] = {[SHERD_MSE] = "mse",
                                        [SHERD_MAE] = "mae",
                                        [SHERD_CROSS_ENTROPY] = "cross_entropy",
                                        [SHERD_HUBER] = "huber",
                                        NULL};
const char *const sherd_truth_names[] = {"false", "true", NULL};

int sherd_read_choice(const sherd_config *config, int ranks, const char *key, const char *const *names,
                      int64_t *choice)
{
    char text[VALUE_SIZE];
    TRY(sherd_config_get(config, ranks, key, text, sizeof text));
    for (*choice = 0; names[*choice]; ++*choice)
        if (strcmp(names[*choice], text) == 0)
            return 0;
    return FAIL(SHERD_ERR_UNSUPPORTED, "the models do not know %s=%s", key, text);
}

/* As JSON, whose numbers do not depend on the locale. */
static int read_number(const sherd_config *config, int ranks, const char *key, double *value)
{
    char text[VALUE_SIZE];
    TRY(sherd_config_get(config, ranks, key, text, sizeof text));
    json_t *number = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    *value = json_number_value(number);
    int status = number ? 0 : FAIL(SHERD_ERR_CONFIG, "%s is %s, which is no finite number", key, text);
    json_decref(number);
    return status;
}

static int read_loss(struct sherd_net_settings *settings, const sherd_config *config, int ranks,
                     const char *key)
{
    char loss[VALUE_SIZE], delta[VALUE_SIZE];
    TRY(sherd_config_get(config, ranks, key, loss, sizeof loss));
    TRY(sherd_config_get(config, ranks, "sherd.net.huber_delta", delta, sizeof delta));
    settings->states_loss = *loss;
    settings->states_delta = *delta;
    settings->loss = SHERD_MSE;
    settings->delta = 1;
    TRY(*loss ? sherd_read_choice(config, ranks, key, sherd_loss_names, &settings->loss) : 0);
    return *delta ? read_number(config, ranks, "sherd.net.huber_delta", &settings->delta) : 0;
}

int sherd_net_read_settings(struct sherd_net_settings *settings, const sherd_config *config, int ranks,
                            const char *section)
{
    char key[VALUE_SIZE];
    double seed, trainers;
    snprintf(key, sizeof key, "sherd.%s.loss", section);
    TRY(read_loss(settings, config, ranks, key));
    snprintf(key, sizeof key, "sherd.%s.seed", section);
    TRY(read_number(config, ranks, key, &seed));
    snprintf(key, sizeof key, "sherd.%s.trainers_per_node", section);
    TRY(read_number(config, ranks, key, &trainers));
    settings->seed = (int64_t)seed;
    settings->trainers_per_node = (int64_t)trainers;
    return sherd_read_choice(config, ranks, "sherd.fp64", sherd_truth_names, &settings->is_fp64);
}

/* ---- The graph ---- */

int sherd_net_add_inputs(sherd_net *net, int64_t channels, int dimensions)
{
    net->inputs = channels;
    net->dimensions = dimensions;
    sherd_graph_init(&net->network.graph);
    return ADD_NODE(&net->network.graph, SOURCE, .source = {SHERD_ROLE_INPUTS, 0},
                    .shape = {SHERD_PER_SAMPLE, channels, SHERD_WORKING}, .dimensions = dimensions,
                    .name = "the input");
}

void sherd_net_place_layer(sherd_net *net, const char *name, int64_t weights, int64_t *in_block)
{
    if (*in_block == 0 || *in_block >= FEWEST_WEIGHTS_PER_UNIT) {
        sherd_graph_begin_block(&net->network.graph, "%s", name);
        *in_block = 0;
    }
    *in_block += weights;
}

/* An array that is shaped like the outputs. */
static int add_source(sherd_net *net, enum sherd_role role, int type)
{
    struct sherd_graph *graph = &net->network.graph;
    return ADD_NODE(graph, SOURCE, .source = {role, net->last},
                    .shape = {SHERD_PER_SAMPLE, net->outputs, type},
                    .dimensions = graph->nodes[net->last].dimensions, .name = "the output");
}

int sherd_net_add_outputs(sherd_net *net, int last)
{
    struct sherd_graph *graph = &net->network.graph;
    TRY(graph->status);
    net->last = last;
    net->outputs = graph->nodes[last].shape.width;
    if (net->settings.loss == SHERD_CROSS_ENTROPY && net->outputs < 2)
        return FAIL(SHERD_ERR_ARGUMENT, "cross_entropy needs an output for each of at least 2 classes");
    graph->output = ADD_NODE(graph, DELIVERY, .inputs = {last});
    int targets = add_source(net, SHERD_ROLE_TARGETS, SHERD_F32),
        weights = add_source(net, SHERD_ROLE_WEIGHTS, SHERD_F32);
    graph->loss = ADD_NODE(graph, SCORE, .inputs = {last, targets, weights},
                           .loss = (enum sherd_loss)net->settings.loss, .delta = net->settings.delta);
    int slopes = add_source(net, SHERD_ROLE_D_OUTPUTS, SHERD_WORKING);
    graph->seed = ADD_NODE(graph, SEED, .inputs = {last, slopes});
    TRY(graph->status);

    net->scales = malloc((size_t)sherd_net_scale_count(net) * sizeof *net->scales);
    net->conversions = malloc((size_t)sherd_conversion_bytes(net));
    if (!net->scales || !net->conversions)
        return OUT_OF_MEMORY();
    TRY(sherd_net_read_scales(net, "", NULL, net->scales));
    TRY(sherd_net_allocate_grids(net, &net->network.grids));
    return sherd_graph_find_halo(graph, &net->halo, &net->alignment);
}
