#include "models/graph/network.h"

#include <math.h>
#include <stdlib.h>

#include "models/graph/build.h"
#include "models/graph/units.h"
#include "models/support.h"

/* A GPU wants large products, and goes over the head's gradient once for each chunk of logits. */
enum {
    CPU_TILE_ELEMENTS = 768 * 1024,
    CPU_LOGIT_ROWS = 256,
    GPU_TILE_ELEMENTS = 1 << 30,
    GPU_LOGIT_ROWS = 2048
};

#define MIB (1024. * 1024)

int sherd_network_init(struct sherd_network *network, sherd_engine *engine)
{
    double type = SHERD_F32, threads = 1, reproducible = 0, on_gpu = 0, gpu = -1, dry_run = 0;
    const struct {
        const char *name;
        double *value;
    } facts[] = {{"working_type", &type}, {"threads", &threads}, {"deterministic", &reproducible},
                 {"on_gpu", &on_gpu},     {"gpu", &gpu},         {"dry_run", &dry_run}};
    for (int i = 0; engine && i < SHERD_COUNT_OF(facts); i++)
        TRY(sherd_stat(engine, facts[i].name, facts[i].value));
    network->is_dry = dry_run != 0;
    network->on_gpu = on_gpu != 0;
    network->machine =
        (struct sherd_machine){.processor = {.ops = network->on_gpu ? sherd_cuda_ops() : &sherd_cpu_ops,
                                             .engine = engine,
                                             .working_type = (int)type,
                                             .activation_type = network->on_gpu ? (int)type : SHERD_F32,
                                             .threads = (int)threads,
                                             .gpu = (int)gpu,
                                             .reproducible = reproducible != 0},
                               .tile_elements = network->on_gpu ? GPU_TILE_ELEMENTS : CPU_TILE_ELEMENTS,
                               .logit_rows = network->on_gpu ? GPU_LOGIT_ROWS : CPU_LOGIT_ROWS};

    struct sherd_processor *processor = &network->machine.processor;
    if (processor->working_type == SHERD_F64)
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "the built-in models run in fp32, bf16 or fp16: turn sherd.fp64 off");
    if (!processor->ops)
        return FAIL(SHERD_ERR_UNSUPPORTED, "sherd.device is cuda, but the models were built without CUDA");
    network->is_open = !network->is_dry;
    return network->is_open ? processor->ops->open(processor) : 0;
}

static void release_arena(struct sherd_network *network)
{
    const struct sherd_processor *processor = &network->machine.processor;
    if (!network->arena)
        return;
    processor->ops->enter(processor);
    processor->ops->release(processor, network->arena);
    processor->ops->leave(processor);
    network->arena = NULL;
}

void sherd_network_destroy(struct sherd_network *network)
{
    release_arena(network);
    if (network->is_open)
        network->machine.processor.ops->close(&network->machine.processor);
    for (int i = 0; i < SHERD_PURPOSES; i++)
        sherd_program_destroy(&network->programs[i]);
    sherd_graph_destroy(&network->graph);
    *network = (struct sherd_network){0};
}

/* ---- Programs and their room ---- */

double sherd_network_bytes(const struct sherd_network *network)
{
    double bytes = 0;
    for (int i = 0; i < SHERD_PURPOSES; i++)
        bytes = fmax(bytes, sherd_program_bytes(&network->programs[i]));
    return bytes;
}

int sherd_network_compile(struct sherd_network *network, const struct sherd_batch room[SHERD_PURPOSES])
{
    struct sherd_graph *graph = &network->graph;
    sherd_engine *engine = network->machine.processor.engine;
    TRY(graph->status);
    TRY(engine ? sherd_graph_declare(graph, &network->machine) : 0);
    for (int i = 0; i < SHERD_PURPOSES; i++) {
        struct sherd_program *program = &network->programs[i];
        if (room[i].length == 0)
            continue;
        TRY(sherd_program_schedule(program, graph, (enum sherd_purpose)i));
        TRY(engine ? sherd_program_add_acquires(program, graph) : 0);
        TRY(sherd_program_place(program, graph, &network->machine, room[i]));
    }
    if (!engine)
        return 0;
    bool trains = room[SHERD_TO_TRAIN].length > 0;
    TRY(sherd_program_announce(&network->programs[trains ? SHERD_TO_TRAIN : SHERD_TO_EVALUATE], engine));
    int64_t bytes = (int64_t)fmin(sherd_network_bytes(network), 0x1p59);
    return (network->on_gpu ? sherd_reserve_device_memory : sherd_reserve_memory)(engine, bytes);
}

static int blame_activations(const struct sherd_network *network, int status)
{
    if (status != SHERD_ERR_MEMORY)
        return status;
    return FAIL(status, "%s. The activations take %.1f MiB on a rank, and less in a smaller micro-batch",
                sherd_last_error(), sherd_network_bytes(network) / MIB);
}

static int allocate_arena(struct sherd_network *network)
{
    const struct sherd_processor *processor = &network->machine.processor;
    double bytes = sherd_network_bytes(network);
    if (network->is_dry || bytes == 0)
        return 0;
    processor->ops->enter(processor);
    int status = processor->ops->allocate(processor, bytes, &network->arena);
    processor->ops->leave(processor);
    return blame_activations(network, status);
}

int sherd_network_commit(struct sherd_network *network)
{
    sherd_engine *engine = network->machine.processor.engine;
    TRY(blame_activations(network, sherd_commit(engine)));
    return sherd_agree(engine, allocate_arena(network));
}

int sherd_network_make_room(struct sherd_network *network, struct sherd_batch room)
{
    release_arena(network);
    for (int i = 0; i < SHERD_PURPOSES; i++)
        if (network->programs[i].tasks)
            TRY(sherd_program_place(&network->programs[i], &network->graph, &network->machine, room));
    return allocate_arena(network);
}

/* ---- Passes ---- */

/* The step comes before the result, so that the host's wait for a GPU holds nothing up. */
static int run_and_fetch(struct sherd_network *network, enum sherd_purpose purpose,
                         const struct sherd_run *run, float *result)
{
    const struct sherd_program *program = &network->programs[purpose];
    TRY(sherd_program_run(program, &network->graph, &network->machine, run));
    TRY(purpose == SHERD_TO_TRAIN ? sherd_step(network->machine.processor.engine) : 0);
    return sherd_program_fetch(program, &network->graph, &network->machine, run, result);
}

static int pass(struct sherd_network *network, enum sherd_purpose purpose, struct sherd_run run,
                float *result)
{
    const struct sherd_processor *processor = &network->machine.processor;
    run.arena = network->arena;
    processor->ops->enter(processor);
    int status = run_and_fetch(network, purpose, &run, result);
    processor->ops->leave(processor);
    return status;
}

int sherd_network_check_weight(const struct sherd_network *network)
{
    double weight;
    TRY(sherd_stat(network->machine.processor.engine, "sample_weight", &weight));
    return weight == 1
               ? 0
               : FAIL(SHERD_ERR_STATE,
                      "sherd_set_sample_weight has set %g, but a built-in model weighs each rank by its "
                      "samples; set it back to 1",
                      weight);
}

int sherd_network_train(struct sherd_network *network, struct sherd_batch batch, const void *const *inputs,
                        double terms, double weight, float *losses)
{
    sherd_engine *engine = network->machine.processor.engine;
    double loss_scale;
    TRY(sherd_loss_scale(engine, &loss_scale));
    TRY(sherd_set_sample_weight(engine, weight));
    float factor = terms > 0 ? (float)(loss_scale / terms) : 0;
    return pass(network, SHERD_TO_TRAIN,
                (struct sherd_run){.batch = batch, .inputs = inputs, .factor = factor}, losses);
}

int sherd_network_infer(struct sherd_network *network, enum sherd_purpose purpose, struct sherd_batch batch,
                        const void *const *inputs, float *result)
{
    return pass(network, purpose, (struct sherd_run){.batch = batch, .inputs = inputs}, result);
}
