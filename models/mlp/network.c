#include "models/mlp/network.h"

#include "config.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Smaller layers share a unit, since each unit costs a meeting of the ranks. */
enum { FEWEST_WEIGHTS_PER_UNIT = 1 << 18, NAME_SIZE = 32 };

/* BLAS packs the whole batch again for each tile of a wide layer, which only many rows pay for. */
enum { TILE_ROWS = 1024, LARGEST_TILE = 1 << 23 };

struct sherd_mlp_layer sherd_mlp_describe_layer(const struct sherd_mlp_spec *spec, int index)
{
    int64_t inputs = spec->widths[index], outputs = spec->widths[index + 1];
    bool is_hidden = index + 1 < spec->layers;
    return (struct sherd_mlp_layer){.inputs = inputs,
                                    .outputs = outputs,
                                    .is_hidden = is_hidden,
                                    .has_norm = is_hidden && spec->layer_norm,
                                    .has_shortcut = is_hidden && spec->residual && inputs == outputs,
                                    .activation = spec->activation};
}

/* ---- Setting up ---- */

static int add_layers(struct sherd_mlp_network *network, sherd_engine *engine)
{
    int unit = 0;
    int64_t in_unit = FEWEST_WEIGHTS_PER_UNIT;
    for (int i = 0; i < network->spec->layers; i++) {
        struct sherd_mlp_layer *layer = &network->layers[i];
        *layer = sherd_mlp_describe_layer(network->spec, i);
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "layers.%d", i);
        if (in_unit >= FEWEST_WEIGHTS_PER_UNIT) {
            TRY(sherd_add_unit(engine, name, &unit));
            in_unit = 0;
        }
        layer->unit = unit;
        in_unit += layer->inputs * layer->outputs;
        TRY(sherd_add_affine(engine, unit, name, layer->outputs, layer->inputs, layer->outputs,
                             &layer->linear));
        snprintf(name, sizeof name, "norms.%d", i);
        if (layer->has_norm)
            TRY(sherd_add_affine(engine, unit, name, 0, layer->outputs, layer->outputs, &layer->norm));
    }
    return 0;
}

static int announce_order(const struct sherd_mlp_network *network, sherd_engine *engine)
{
    int units = network->layers[network->spec->layers - 1].unit + 1;
    int *order = calloc(2 * (size_t)units, sizeof *order);
    if (!order)
        return OUT_OF_MEMORY();
    for (int i = 0; i < units; i++)
        order[i] = order[2 * units - 1 - i] = i;
    int status = sherd_expect_order(engine, order, 2 * units);
    free(order);
    return status;
}

static int choose_processor(struct sherd_mlp_network *network, bool on_gpu)
{
    network->processor = &sherd_mlp_cpu;
#ifdef HAVE_CUBLAS
    if (on_gpu)
        network->processor = &sherd_mlp_cuda;
#else
    if (on_gpu)
        return FAIL(SHERD_ERR_UNSUPPORTED, "sherd.device is cuda, but the MLP was built without cuBLAS");
#endif
    return 0;
}

int sherd_mlp_network_declare(struct sherd_mlp_network *network, const struct sherd_mlp_spec *spec,
                              sherd_engine *engine)
{
    double on_gpu, dry_run, samples;
    TRY(sherd_stat(engine, "on_gpu", &on_gpu));
    TRY(sherd_stat(engine, "dry_run", &dry_run));
    TRY(sherd_stat(engine, "micro_batch_size", &samples));
    *network = (struct sherd_mlp_network){.spec = spec,
                                          .layers = calloc((size_t)spec->layers, sizeof *network->layers),
                                          .room = (int64_t)samples};
    if (!network->layers)
        return OUT_OF_MEMORY();
    TRY(sherd_compute_init(&network->compute, engine, spec->widest));
    network->compute.tile_size =
        larger(network->compute.tile_size, smaller(TILE_ROWS * spec->widest, LARGEST_TILE));
    TRY(add_layers(network, engine));
    TRY(announce_order(network, engine));
    TRY(choose_processor(network, on_gpu != 0));
    if (on_gpu == 0)
        TRY(sherd_reserve_memory(engine,
                                 (int64_t)fmin(network->processor->measure(network, network->room), 0x1p59)));
    if (dry_run != 0)
        return 0;
    TRY(network->processor->open(network));
    return network->room > 0 ? network->processor->make_room(network, network->room) : 0;
}

void sherd_mlp_network_destroy(struct sherd_mlp_network *network)
{
    if (network->state)
        network->processor->close(network);
    free(network->layers);
}

int sherd_mlp_network_randomise(const struct sherd_mlp_network *network)
{
    sherd_engine *engine = network->compute.engine;
    int64_t seed = network->spec->seed;
    for (const struct sherd_mlp_layer *layer = network->layers;
         layer < network->layers + network->spec->layers; layer++) {
        double bound = 1 / sqrt((double)layer->inputs);
        TRY(sherd_init_random(engine, layer->linear.weight.tensor, SHERD_UNIFORM, bound, seed));
        TRY(sherd_init_random(engine, layer->linear.bias.tensor, SHERD_UNIFORM, bound, seed));
        if (layer->has_norm)
            TRY(sherd_init_random(engine, layer->norm.weight.tensor, SHERD_CONSTANT, 1, seed));
    }
    return 0;
}

/* ---- Passes ---- */

int sherd_mlp_network_take(struct sherd_mlp_network *network, struct sherd_mlp_batch batch)
{
    network->batch = batch;
    if (batch.rows <= network->room)
        return 0;
    /* With some to spare once it has had to grow, since batches that vary would otherwise keep it growing. */
    int64_t rows = network->room > 0 ? batch.rows + batch.rows / 8 : batch.rows;
    network->room = 0;
    TRY(network->processor->make_room(network, rows));
    network->room = rows;
    return 0;
}

static int run_layer(struct sherd_mlp_network *network, int index, int use)
{
    struct sherd_mlp_layer *layer = &network->layers[index];
    TRY(sherd_affine_bind(&network->compute, &layer->linear, use));
    if (layer->has_norm)
        TRY(sherd_affine_bind(&network->compute, &layer->norm, use));
    return (use == SHERD_FORWARD ? network->processor->forward : network->processor->backward)(network,
                                                                                               index);
}

static int sweep(struct sherd_mlp_network *network, int use)
{
    sherd_engine *engine = network->compute.engine;
    int layers = network->spec->layers, direction = use == SHERD_FORWARD ? 1 : -1;
    for (int i = direction > 0 ? 0 : layers - 1; i >= 0 && i < layers;) {
        int unit = network->layers[i].unit;
        TRY(sherd_acquire(engine, unit, use));
        for (; i >= 0 && i < layers && network->layers[i].unit == unit; i += direction)
            TRY(network->batch.rows > 0 ? run_layer(network, i, use) : 0);
        TRY(sherd_release(engine, unit));
    }
    return 0;
}

int sherd_mlp_network_run(struct sherd_mlp_network *network, enum sherd_mlp_pass pass, double *loss)
{
    sherd_engine *engine = network->compute.engine;
    const struct sherd_mlp_processor *processor = network->processor;
    double rows = (double)network->batch.rows, loss_scale = 1;
    *loss = 0;
    if (pass == SHERD_MLP_TRAIN) {
        TRY(sherd_loss_scale(engine, &loss_scale));
        TRY(sherd_set_sample_weight(engine, rows));
    }
    TRY(sweep(network, SHERD_FORWARD));
    if (pass == SHERD_MLP_PREDICT)
        return rows > 0 ? processor->fetch_outputs(network) : 0;
    TRY(rows > 0 ? processor->compare(network, (float)(loss_scale / rows)) : 0);
    if (pass == SHERD_MLP_TRAIN) {
        TRY(sweep(network, SHERD_BACKWARD | SHERD_OVERWRITE));
        TRY(sherd_step(engine));
    }
    return rows > 0 ? processor->fetch_loss(network, loss) : 0;
}
