/* A copy of the weights for each node, from which a rank predicts alone. */
#include <stdlib.h>
#include <string.h>

#include "models/mlp/mlp.h"

/* Rows are predicted in blocks whose activations stay in the cache. */
enum { BLOCK_FLOATS = 1 << 15, FEWEST_BLOCK_ROWS = 64 };

static int parameter_count(const struct sherd_mlp_layer *layer)
{
    return layer->has_norm ? 4 : 2;
}

/* In the order of their tensors. */
static struct sherd_parameter *parameter_of(struct sherd_mlp_layer *layer, int number)
{
    struct sherd_parameter *all[] = {&layer->linear.weight, &layer->linear.bias, &layer->norm.weight,
                                     &layer->norm.bias};
    return all[number];
}

/* Returns the size in bytes. Without `weights` it only measures. */
static int64_t lay_out(const struct sherd_mlp_spec *spec, struct sherd_mlp_layer *layers, float *weights)
{
    struct sherd_workspace space = {.memory = weights};
    int tensor = 0;
    for (int i = 0; i < spec->layers; i++) {
        struct sherd_mlp_layer *layer = &layers[i];
        *layer = sherd_mlp_describe_layer(spec, i);
        for (int number = 0; number < parameter_count(layer); number++) {
            int64_t rows = number == 0 ? layer->outputs : 1,
                    columns = number == 0 ? layer->inputs : layer->outputs;
            *parameter_of(layer, number) = (struct sherd_parameter){
                tensor++, rows, columns, sherd_workspace_take(&space, rows, columns), NULL};
        }
    }
    return (int64_t)space.taken * (int64_t)sizeof(float);
}

static int prepare(sherd_mlp *model)
{
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    if (!snapshot->layers)
        snapshot->layers = calloc((size_t)model->spec.layers, sizeof *snapshot->layers);
    if (!snapshot->scales)
        snapshot->scales = sherd_mlp_copy_scales(model);
    if (!snapshot->layers || !snapshot->scales)
        return OUT_OF_MEMORY();
    return snapshot->compute.kernels ? 0 : sherd_compute_init(&snapshot->compute, NULL, model->spec.widest);
}

static int map_weights(sherd_mlp *model)
{
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    void *memory;
    TRY(sherd_map_shared(model->forum, lay_out(&model->spec, snapshot->layers, NULL), &memory,
                         &snapshot->place, &snapshot->sharers));
    bool reaches_all = !model->pool.counts || snapshot->sharers == model->pool.sharers;
    int status = sherd_agree(
        model->forum, reaches_all ? 0 : FAIL(SHERD_ERR_MEMORY, "/dev/shm has no room for the snapshot"));
    if (status) {
        sherd_unmap_shared(model->forum, memory);
        return status;
    }
    snapshot->weights = memory;
    lay_out(&model->spec, snapshot->layers, memory);
    return 0;
}

/* Each of a node's trainers reads one part of every tensor. */
static int copy_weights(sherd_mlp *model)
{
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    int part = model->pool.counts ? model->pool.trainer : snapshot->place;
    int parts = model->pool.counts ? model->pool.trainers : snapshot->sharers;
    for (struct sherd_mlp_layer *layer = snapshot->layers; layer < snapshot->layers + model->spec.layers;
         layer++) {
        for (int number = 0; number < parameter_count(layer); number++) {
            const struct sherd_parameter *parameter = parameter_of(layer, number);
            int64_t count = parameter->rows * parameter->columns, first = start_of_part(count, part, parts);
            TRY(sherd_read(model->engine, parameter->tensor, "weights", first,
                           start_of_part(count, part + 1, parts) - first, SHERD_F32,
                           (float *)parameter->weights + first));
        }
    }
    return 0;
}

static int take_snapshot(sherd_mlp *model)
{
    int prepared = model ? prepare(model) : SHERD_ERR_ARGUMENT;
    TRY(sherd_mlp_meet(model, "sherd_mlp_snapshot", NULL, 0, prepared));
    TRY(prepared);
    struct sherd_mlp_snapshot *snapshot = &model->snapshot;
    TRY(snapshot->weights ? 0 : map_weights(model));
    int status = sherd_mlp_conclude(model, model->engine ? copy_weights(model) : 0);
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

struct scratch {
    struct sherd_compute compute;
    struct sherd_mlp_activations kept;
    float *inputs;
};

static void take_scratch(struct sherd_workspace *space, int64_t rows, int64_t widest, struct scratch *scratch)
{
    scratch->compute.tile = sherd_workspace_take(space, VECTORS_PER_TILE, widest);
    scratch->inputs = sherd_workspace_take(space, rows, widest);
    scratch->kept.linear = sherd_workspace_take(space, rows, widest);
    scratch->kept.normalised = sherd_workspace_take(space, rows, widest);
    scratch->kept.moments = sherd_workspace_take(space, rows, 2);
    scratch->kept.output = sherd_workspace_take(space, rows, widest);
}

/* Leaves the outputs in place of the inputs. */
static int run_layers(const sherd_mlp *model, int64_t rows, struct scratch *scratch)
{
    for (int i = 0; i < model->spec.layers; i++) {
        TRY(sherd_mlp_cpu_forward(&scratch->compute, &model->snapshot.layers[i], rows, scratch->inputs,
                                  &scratch->kept));
        float *used = scratch->inputs;
        scratch->inputs = scratch->kept.output;
        scratch->kept.output = used;
    }
    return 0;
}

static int predict_alone(const sherd_mlp *model, int64_t samples, int type, const void *inputs, void *outputs)
{
    const struct sherd_mlp_spec *spec = &model->spec;
    int64_t block = smaller(samples, larger(BLOCK_FLOATS / spec->widest, FEWEST_BLOCK_ROWS));
    struct scratch scratch = {.compute = model->snapshot.compute};
    struct sherd_workspace space = {0};
    take_scratch(&space, block, spec->widest, &scratch);
    space = (struct sherd_workspace){.memory = malloc((size_t)space.taken * sizeof(float))};
    if (!space.memory)
        return OUT_OF_MEMORY();
    take_scratch(&space, block, spec->widest, &scratch);

    int status = 0;
    for (int64_t first = 0; first < samples && !status; first += block) {
        int64_t rows = smaller(block, samples - first);
        sherd_mlp_scale(sherd_mlp_side(spec, model->snapshot.scales, SHERD_INPUTS), type, inputs, first, rows,
                        scratch.inputs);
        status = run_layers(model, rows, &scratch);
        sherd_mlp_unscale(model, model->snapshot.scales, scratch.inputs, first, rows, type, outputs);
    }
    free(space.memory);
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
