/* The public calls that tell facts about any network. */
#include <stdlib.h>
#include <string.h>

#include "models/graph/units.h"
#include "models/net/batch.h"
#include "models/net/record.h"

int sherd_net_engine(sherd_net *net, sherd_engine **engine)
{
    if (!net || !engine)
        return FAIL(SHERD_ERR_ARGUMENT, "the model or the place for its engine is NULL");
    *engine = net->engine;
    return 0;
}

static int find_statistic(const sherd_net *net, const char *name, double *value)
{
    TRY(strcmp(name, "has_scales") == 0 ? sherd_net_follow_loads((sherd_net *)net) : 0);
    double parameters = sherd_graph_parameters(&net->network.graph);
    double snapshot_bytes =
        parameters * (double)sherd_type_size(net->settings.is_fp64 ? SHERD_F64 : SHERD_F32);
    const struct sherd_model_statistic statistics[] = {
        {"layers", net->layers},
        {"parameters", parameters},
        {"inputs", (double)net->inputs},
        {"outputs", (double)net->outputs},
        {"dimensions", net->dimensions},
        {"has_weights", net->folder != NULL},
        {"has_scales", sherd_net_has_scales(net)},
        {"halo", (double)net->halo},
        {"alignment", (double)net->alignment},
        {"trainers", net->trainers},
        {"activation_bytes", sherd_network_bytes(&net->network)},
        {"snapshot_bytes", net->snapshot.weights ? snapshot_bytes / net->snapshot.sharers : 0},
        {0},
    };
    return sherd_model_find_statistic(statistics, name, value);
}

int sherd_net_stat(const sherd_net *net, const char *name, double *value)
{
    if (!net || !name || !value)
        return FAIL(SHERD_ERR_ARGUMENT, "the model, the statistic's name or the place for its value is NULL");
    return WITHOUT_TRAPS(1, find_statistic(net, name, value));
}

/* Without samples, a grid that does not fit gives an empty one. */
static int find_output_shape(const sherd_net *net, int ndim, const int64_t *shape, struct sherd_grid *grids,
                             int *output_ndim, int64_t *output_shape)
{
    struct sherd_net_batch batch;
    TRY(sherd_net_measure(net, ndim, shape, grids, &batch));
    int64_t one[2 + SHERD_AXES] = {1};
    memcpy(one + 1, shape + 1, (size_t)(ndim - 1) * sizeof *shape);
    bool fits = batch.samples > 0 || sherd_net_measure(net, ndim, one, grids, &batch) == 0;
    int dimensions = net->network.graph.nodes[net->last].dimensions;
    *output_ndim = 2 + dimensions;
    output_shape[0] = shape[0];
    output_shape[1] = net->outputs;
    for (int i = 0; grids && i < dimensions; i++)
        output_shape[2 + i] = fits ? grids[net->last].cells[SHERD_AXES - dimensions + i] : 0;
    return 0;
}

int sherd_net_output_shape(const sherd_net *net, int ndim, const int64_t *shape, int *output_ndim,
                           int64_t *output_shape)
{
    if (!net || !output_ndim || !output_shape)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_net_output_shape: an argument is NULL");
    struct sherd_grid *grids;
    TRY(sherd_net_allocate_grids(net, &grids));
    int status = find_output_shape(net, ndim, shape, grids, output_ndim, output_shape);
    free(grids);
    return status;
}
