#include "models/net/commit.h"

#include "models/graph/units.h"
#include "models/net/record.h"

/* BLAS packs the whole batch again for each tile of a wide layer, which only many rows pay for. */
enum { TILE_ROWS = 1024, LARGEST_TILE = 1 << 23 };

static int survey(sherd_net *net)
{
    struct sherd_machine *machine = &net->network.machine;
    const struct sherd_graph *graph = &net->network.graph;
    TRY(sherd_network_survey(&net->network, net->engine, SHERD_F32));
    machine->processor.borrows_stream = machine->on_gpu;
    int64_t widest = 0;
    for (int id = 1; id < graph->node_count; id++)
        widest = sherd_max(widest, graph->nodes[id].shape.width);
    machine->tile_elements = sherd_max(machine->tile_elements, sherd_min(TILE_ROWS * widest, LARGEST_TILE));
    return 0;
}

int sherd_net_declare(sherd_net *net)
{
    TRY(survey(net));
    TRY(sherd_graph_declare(&net->network.graph, &net->network.machine));
    TRY(net->is_mlp ? 0 : sherd_keep_config_with_weights(net->engine));
    return sherd_net_write_record(net, net->scales);
}

/* The caller may have chosen another GPU since the declaration. */
static int compile(sherd_net *net, int64_t samples)
{
    struct sherd_batch room[SHERD_PURPOSES];
    for (int i = 0; i < SHERD_PURPOSES; i++)
        room[i] = (struct sherd_batch){samples, 1};
    TRY(survey(net));
    TRY(sherd_network_open(&net->network));
    return sherd_network_compile(&net->network, room);
}

static int start_weights(sherd_net *net)
{
    const struct sherd_graph *graph = &net->network.graph;
    const struct sherd_graph_weight *last = &graph->weights[graph->weight_count - 1];
    int first = graph->weights[1].unit;
    TRY(net->folder ? sherd_import_units(net->engine, net->folder, first,
                                         last->unit + sherd_count_pieces(last) - first)
                    : sherd_graph_randomise(graph, net->engine, net->settings.seed));
    return sherd_stat(net->engine, "loaded", &net->loads);
}

/* (C) Among the trainers. */
static int commit(sherd_net *net, int64_t samples)
{
    TRY(sherd_agree(net->engine, compile(net, samples)));
    TRY(sherd_network_commit(&net->network));
    return net->is_dry ? 0 : start_weights(net);
}

int sherd_net_commit_for(sherd_net *net, int64_t samples)
{
    int status = net->engine ? commit(net, samples) : 0;
    TRY(net->forum != net->engine ? sherd_agree(net->forum, status) : status);
    net->is_committed = true;
    net->has_learnt = net->folder && sherd_net_has_scales(net);
    return 0;
}
