/* Taking a snapshot; alone.c computes with it. */
#include "models/net/snapshot.h"

#include <stdlib.h>

#include "models/graph/build.h"
#include "models/net/collectives.h"
#include "models/net/conversions.h"

enum { MOST_SAMPLES_ON_STACK = 64 };

static int type_of(const struct sherd_net_snapshot *snapshot)
{
    return snapshot->network.machine.processor.working_type;
}

/* Returns the size in bytes. Without `values` it only measures. */
static int64_t lay_out(const struct sherd_net_snapshot *snapshot, const char *values)
{
    const struct sherd_graph *graph = &snapshot->network.graph;
    int64_t taken = 0;
    for (int i = 1; i < graph->weight_count; i++) {
        struct sherd_graph_weight *weight = &graph->weights[i];
        weight->values = values ? values + taken : NULL;
        taken += sherd_round_up(weight->rows * weight->columns, FLOATS_PER_LINE) *
                 sherd_type_size(type_of(snapshot));
    }
    return taken;
}

static int fit_on_stack(const sherd_net *net, struct sherd_program *program)
{
    const struct sherd_network *network = &net->snapshot.network;
    for (int64_t samples = MOST_SAMPLES_ON_STACK; samples > 0 && net->dimensions == 0; samples /= 2) {
        TRY(sherd_program_place(program, &network->graph, &network->machine, (struct sherd_batch){samples, 1},
                                NULL));
        if (sherd_program_bytes(program) <= SHERD_STACK_ARENA)
            return 0;
    }
    program->room.samples = 0;
    return 0;
}

static int prepare(sherd_net *net)
{
    static const enum sherd_purpose purposes[] = {SHERD_TO_PREDICT, SHERD_TO_DIFFERENTIATE};
    struct sherd_net_snapshot *snapshot = &net->snapshot;
    struct sherd_network *network = &snapshot->network;
    if (snapshot->conversions)
        return 0;
    sherd_network_destroy(network);
    TRY(sherd_network_survey(network, NULL, net->settings.is_fp64 ? SHERD_F64 : SHERD_F32));
    TRY(sherd_network_open(network));
    TRY(sherd_graph_copy_frozen(&network->graph, &net->network.graph));
    for (int i = 0; i < SHERD_COUNT_OF(purposes); i++) {
        TRY(sherd_program_schedule(&network->programs[purposes[i]], &network->graph, purposes[i]));
        TRY(fit_on_stack(net, &network->programs[purposes[i]]));
    }
    snapshot->conversions = malloc((size_t)sherd_conversion_bytes(net));
    return snapshot->conversions ? 0 : OUT_OF_MEMORY();
}

static int map_weights(sherd_net *net)
{
    struct sherd_net_snapshot *snapshot = &net->snapshot;
    void *memory;
    TRY(sherd_map_shared(net->forum, lay_out(snapshot, NULL), &memory, &snapshot->place, &snapshot->sharers));
    bool reaches_all = !net->pool.batches || snapshot->sharers == net->pool.sharers;
    int status = sherd_agree(
        net->forum, reaches_all ? 0 : FAIL(SHERD_ERR_MEMORY, "/dev/shm has no room for the snapshot"));
    if (status) {
        sherd_unmap_shared(net->forum, memory);
        return status;
    }
    snapshot->weights = memory;
    lay_out(snapshot, memory);
    return 0;
}

/* Each of a node's trainers reads one part of every tensor. */
static int copy_weights(sherd_net *net)
{
    struct sherd_net_snapshot *snapshot = &net->snapshot;
    int part = net->pool.batches ? net->pool.trainer : snapshot->place;
    int parts = net->pool.batches ? net->pool.trainers : snapshot->sharers;
    for (int i = 1; i < snapshot->network.graph.weight_count; i++) {
        const struct sherd_graph_weight *copy = &snapshot->network.graph.weights[i];
        int64_t count = copy->rows * copy->columns, first = start_of_part(count, part, parts);
        TRY(sherd_read(net->engine, net->network.graph.weights[i].tensor, "weights", first,
                       start_of_part(count, part + 1, parts) - first, type_of(snapshot),
                       (char *)copy->values + first * sherd_type_size(type_of(snapshot))));
    }
    return 0;
}

static int take_snapshot(const char *call, sherd_net *net)
{
    int prepared = sherd_net_check_committed(net, call);
    if (!prepared)
        prepared = prepare(net);
    TRY(sherd_net_begin_collective(net, call, NULL, 0, prepared));
    TRY(prepared);
    struct sherd_net_snapshot *snapshot = &net->snapshot;
    TRY(snapshot->weights ? 0 : map_weights(net));
    int status = sherd_net_end_collective(net, net->engine ? copy_weights(net) : 0);
    /* A call that is refused, as on a suspended engine, has changed nothing. */
    snapshot->is_valid &= status == SHERD_ERR_STATE;
    TRY(status);
    sherd_derive_conversions(net, 1, snapshot->conversions);
    TRY(sherd_agree(net->forum, 0));
    snapshot->is_valid = true;
    return 0;
}

int sherd_net_snapshot_as(const char *call, sherd_net *net)
{
    return WITHOUT_TRAPS(1, take_snapshot(call, net));
}

int sherd_net_snapshot(sherd_net *net)
{
    return sherd_net_snapshot_as(__func__, net);
}
