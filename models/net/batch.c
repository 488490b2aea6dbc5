#include "models/net/batch.h"

#include <math.h>
#include <stdlib.h>

#include "models/graph/grids.h"
#include "models/net/collectives.h"

/* BLAS counts rows in an int, and a node's ranks may pool theirs. */
enum { MOST_SAMPLES = 1 << 28 };

int sherd_net_allocate_grids(const sherd_net *net, struct sherd_grid **grids)
{
    *grids = net->dimensions > 0 ? calloc((size_t)net->network.graph.node_count, sizeof **grids) : NULL;
    return *grids || net->dimensions == 0 ? 0 : OUT_OF_MEMORY();
}

int sherd_net_measure(const sherd_net *net, int ndim, const int64_t *shape, struct sherd_grid *grids,
                      struct sherd_net_batch *batch)
{
    if (ndim != 2 + net->dimensions || !shape)
        return FAIL(
            SHERD_ERR_ARGUMENT,
            "the inputs have %d dimensions, but the network takes %d: samples, channels and %d of the grid",
            shape ? ndim : 0, 2 + net->dimensions, net->dimensions);
    if (shape[0] < 0 || shape[0] > MOST_SAMPLES)
        return FAIL(SHERD_ERR_ARGUMENT, "%lld samples are outside 0 to %d", (long long)shape[0],
                    MOST_SAMPLES);
    if (shape[1] != net->inputs)
        return FAIL(
            SHERD_ERR_ARGUMENT,
            "the inputs have %lld channels, but the network takes %lld; the order is [sample][channel][y][x] "
            "in C, and (x, y, channel, sample) in Fortran",
            (long long)shape[1], (long long)net->inputs);
    *batch = (struct sherd_net_batch){
        .samples = shape[0], .grid = SHERD_NO_GRID, .input_size = net->inputs, .output_size = net->outputs};
    if (batch->samples == 0 || net->dimensions == 0)
        return 0;
    for (int i = 2; i < ndim; i++) {
        if (shape[i] < 1 || shape[i] > INT32_MAX)
            return FAIL(SHERD_ERR_ARGUMENT, "the grid's extent %lld is outside 1 to %d", (long long)shape[i],
                        INT32_MAX);
        batch->grid.cells[SHERD_AXES - ndim + i] = shape[i];
    }
    TRY(sherd_graph_find_grids(&net->network.graph, batch->grid, grids));
    batch->input_size *= sherd_cell_count(grids, 0);
    batch->output_size *= sherd_cell_count(grids, net->last);
    return 0;
}

int sherd_net_check_request(const sherd_net *net, const struct sherd_net_request *request,
                            struct sherd_grid *grids, struct sherd_net_batch *batch)
{
    static const enum sherd_role needed[SHERD_PURPOSES] = {[SHERD_TO_TRAIN] = SHERD_ROLE_TARGETS,
                                                           [SHERD_TO_EVALUATE] = SHERD_ROLE_TARGETS,
                                                           [SHERD_TO_PREDICT] = SHERD_ROLE_OUTPUTS,
                                                           [SHERD_TO_DIFFERENTIATE] = SHERD_ROLE_D_OUTPUTS};
    TRY(sherd_net_check_committed(net, request->call));
    TRY(sherd_net_measure(net, request->ndim, request->shape, grids, batch));
    if (request->type != SHERD_F32 && request->type != SHERD_F64)
        return FAIL(SHERD_ERR_ARGUMENT, "a batch's type is SHERD_F32 or SHERD_F64, not %d", request->type);
    if (batch->samples > 0 &&
        (!request->arrays[SHERD_ROLE_INPUTS] || !request->arrays[needed[request->purpose]]))
        return FAIL(SHERD_ERR_ARGUMENT, "an array of %lld samples is NULL", (long long)batch->samples);
    batch->type = request->type;
    for (int role = 0; role < SHERD_ROLES && batch->samples > 0; role++)
        batch->arrays[role] = (char *)request->arrays[role];
    return 0;
}

int sherd_net_add_weights(const struct sherd_net_batch *batch, double *total)
{
    double sum = 0;
    for (int64_t i = 0; i < batch->samples * batch->output_size; i++) {
        double weight = sherd_element(batch->type, batch->arrays[SHERD_ROLE_WEIGHTS], i);
        if (!(weight >= 0 && weight < INFINITY))
            return FAIL(SHERD_ERR_ARGUMENT, "a target has the weight %g; give 0 to one that is to be ignored",
                        weight);
        sum += weight;
    }
    *total += sum;
    return 0;
}

/* ---- Arrays on the GPU ---- */

bool sherd_net_is_on_gpu(const sherd_net *net, const void *array)
{
    const struct sherd_processor *processor = &net->network.machine.processor;
    if (!array || !net->network.machine.on_gpu || !net->network.is_open)
        return false;
    processor->ops->enter(processor);
    bool is_held = processor->ops->holds(processor, array);
    processor->ops->leave(processor);
    return is_held;
}

int sherd_net_copy(const sherd_net *net, void *to, const void *from, int64_t bytes, bool to_gpu)
{
    const struct sherd_processor *processor = &net->network.machine.processor;
    int status = sherd_network_enter(&net->network);
    if (!status && to_gpu)
        status = processor->ops->upload(processor, to, from, bytes);
    if (!status)
        status = processor->ops->download(processor, to, from, to_gpu ? 0 : bytes);
    sherd_network_leave(&net->network);
    return status;
}
