/* A copy of the weights for each node, from which a rank predicts alone. */
#include <stdlib.h>
#include <string.h>

#include "models/mlp/collectives.h"
#include "models/mlp/scales.h"

/* Returns the size in bytes. Without `values` it only measures. */
static int64_t lay_out(const struct sherd_graph *graph, const float *values)
{
    int64_t taken = 0;
    for (int i = 1; i < graph->weight_count; i++) {
        struct sherd_graph_weight *weight = &graph->weights[i];
        weight->values = values ? values + taken : NULL;
        taken += sherd_round_up(weight->rows * weight->columns, FLOATS_PER_LINE);
    }
    return taken * (int64_t)sizeof(float);
}

static int prepare(sherd_mlp *model)
{
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    if (snapshot->scales)
        return 0;
    sherd_network_destroy(&snapshot->network);
    TRY(sherd_mlp_build(&snapshot->network, &model->spec, NULL));
    snapshot->scales = sherd_mlp_copy_scales(model);
    return snapshot->scales ? 0 : OUT_OF_MEMORY();
}

static int map_weights(sherd_mlp *model)
{
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    void *memory;
    TRY(sherd_map_shared(model->forum, lay_out(&snapshot->network.graph, NULL), &memory, &snapshot->place,
                         &snapshot->sharers));
    bool reaches_all = !model->pool.counts || snapshot->sharers == model->pool.sharers;
    int status = sherd_agree(
        model->forum, reaches_all ? 0 : FAIL(SHERD_ERR_MEMORY, "/dev/shm has no room for the snapshot"));
    if (status) {
        sherd_unmap_shared(model->forum, memory);
        return status;
    }
    snapshot->weights = memory;
    lay_out(&snapshot->network.graph, memory);
    return 0;
}

/* Each of a node's trainers reads one part of every tensor. */
static int copy_weights(sherd_mlp *model)
{
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    int part = model->pool.counts ? model->pool.trainer : snapshot->place;
    int parts = model->pool.counts ? model->pool.trainers : snapshot->sharers;
    for (int i = 1; i < snapshot->network.graph.weight_count; i++) {
        const struct sherd_graph_weight *copy = &snapshot->network.graph.weights[i];
        int64_t count = copy->rows * copy->columns, first = start_of_part(count, part, parts);
        TRY(sherd_read(model->engine, model->network.graph.weights[i].tensor, "weights", first,
                       start_of_part(count, part + 1, parts) - first, SHERD_F32,
                       (float *)copy->values + first));
    }
    return 0;
}

static int take_snapshot(sherd_mlp *model)
{
    int prepared = model ? prepare(model) : SHERD_ERR_ARGUMENT;
    TRY(sherd_mlp_begin_collective(model, "sherd_mlp_snapshot", NULL, 0, prepared));
    TRY(prepared);
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    TRY(snapshot->weights ? 0 : map_weights(model));
    int status = sherd_mlp_end_collective(model, model->engine ? copy_weights(model) : 0);
    /* A call that is refused, as on a suspended engine, has changed nothing. */
    snapshot->is_valid &= status == SHERD_ERR_STATE;
    TRY(status);
    memcpy(snapshot->scales, model->scales,
           (size_t)sherd_mlp_scale_count(&model->spec) * sizeof *model->scales);
    TRY(sherd_agree(model->forum, 0));
    snapshot->is_valid = true;
    return 0;
}

int sherd_mlp_snapshot(sherd_mlp *model)
{
    return WITHOUT_TRAPS(1, take_snapshot(model));
}

/* ---- Predicting ---- */

/* `block` has room for the scaled inputs, and then the outputs, of the program's largest batch. */
static int predict_blocks(const sherd_mlp *model, struct sherd_run run, float *block, int64_t samples,
                          int type, const void *inputs, void *outputs)
{
    const struct sherd_network *network = &model->snapshot.network;
    const struct sherd_program *program = &network->programs[SHERD_TO_PREDICT];
    double *scales = model->snapshot.scales;
    for (int64_t first = 0; first < samples; first += run.batch.samples) {
        run.batch = (struct sherd_batch){sherd_min(program->room.samples, samples - first), 1};
        sherd_mlp_scale(sherd_mlp_side(&model->spec, scales, SHERD_INPUTS), type, inputs, first,
                        run.batch.samples, block);
        TRY(sherd_program_run(program, &network->graph, &network->machine, &run));
        TRY(sherd_program_fetch(program, &network->graph, &network->machine, &run, block));
        sherd_mlp_unscale(&model->spec, scales, block, first, run.batch.samples, type, outputs);
    }
    return 0;
}

/* Each call has an arena of its own, so that any number of threads may predict at once. */
static int predict_alone(const sherd_mlp *model, int64_t samples, int type, const void *inputs, void *outputs)
{
    const struct sherd_mlp_spec *spec = &model->spec;
    const struct sherd_program *program = &model->snapshot.network.programs[SHERD_TO_PREDICT];
    size_t arena_bytes = (size_t)sherd_program_bytes(program);
    int64_t block_floats =
        sherd_min(samples, program->room.samples) * sherd_max(spec->widths[0], spec->widths[spec->layers]);
    char *arena = malloc(arena_bytes + (size_t)block_floats * sizeof(float));
    if (!arena)
        return OUT_OF_MEMORY();
    float *block = (float *)(arena + arena_bytes);
    const void *arrays[SHERD_MLP_ARRAYS] = {[SHERD_MLP_INPUTS] = block};
    int status = predict_blocks(model, (struct sherd_run){.inputs = arrays, .arena = arena}, block, samples,
                                type, inputs, outputs);
    free(arena);
    return status;
}

int sherd_mlp_predict_alone(const sherd_mlp *model, int64_t samples, int type, const void *inputs,
                            void *outputs)
{
    TRY(sherd_mlp_check_batch(model, samples, type, inputs, outputs));
    if (!model->snapshot.is_valid)
        return FAIL(SHERD_ERR_STATE, "sherd_mlp_predict_alone needs sherd_mlp_snapshot first");
    return WITHOUT_TRAPS(1, predict_alone(model, samples, type, inputs, outputs));
}
