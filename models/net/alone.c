/* Computing with a snapshot. Each call has an arena of its own, so that any number of threads may make one.
 */
#include <stdlib.h>
#include <string.h>

#include "models/net/conversions.h"
#include "models/net/snapshot.h"

/* Samples go in blocks whose activations stay in the cache. Products need some rows, which a grid provides.
 */
enum { BLOCK_ELEMENTS = 1 << 15, FEWEST_BLOCK_ROWS = 64 };

struct call {
    const sherd_net *net;
    struct sherd_net_batch batch;
    struct sherd_grid *grids;
    struct sherd_program program; /* shares its tasks with the snapshot's */
};

static int run_blocks(const struct call *call, char *arena)
{
    const struct sherd_net_snapshot *snapshot = &call->net->snapshot;
    int64_t block = call->program.room.samples;
    for (int64_t first = 0; first < call->batch.samples; first += block) {
        struct sherd_net_batch part =
            sherd_part_of_batch(call->batch, first, sherd_min(block, call->batch.samples - first));
        struct sherd_array arrays[SHERD_ROLES];
        sherd_bind_arrays(call->net, &part, snapshot->conversions, arrays);
        struct sherd_run run = {
            .batch = {part.samples, 1}, .grids = call->grids, .arrays = arrays, .arena = arena};
        TRY(sherd_program_run(&call->program, &snapshot->network.graph, &snapshot->network.machine, &run));
    }
    return 0;
}

static int run_on_stack(const struct call *call)
{
    _Alignas(SHERD_ARRAY_ALIGNMENT) char arena[SHERD_STACK_ARENA];
    return run_blocks(call, arena);
}

static int64_t choose_block(const struct call *call)
{
    const struct sherd_graph *graph = &call->net->snapshot.network.graph;
    int64_t widest = 1;
    for (int id = 1; id < graph->node_count; id++)
        widest = sherd_max(widest, graph->nodes[id].shape.width * sherd_cell_count(call->grids, id));
    return sherd_min(sherd_max(BLOCK_ELEMENTS / widest, call->grids ? 1 : FEWEST_BLOCK_ROWS),
                     call->batch.samples);
}

/* Places a copy of the program's buffers for this batch. */
static int run_on_heap(struct call *call)
{
    const struct sherd_network *network = &call->net->snapshot.network;
    const struct sherd_processor *cpu = &network->machine.processor;
    struct sherd_program *program = &call->program;
    size_t size = (size_t)program->buffer_count * sizeof *program->buffers;
    struct sherd_buffer *buffers = malloc(size);
    if (!buffers)
        return OUT_OF_MEMORY();
    program->buffers = memcpy(buffers, program->buffers, size);
    void *arena = NULL;
    int status = sherd_program_place(program, &network->graph, &network->machine,
                                     (struct sherd_batch){choose_block(call), 1}, call->grids);
    if (!status)
        status = cpu->ops->allocate(cpu, sherd_program_bytes(program), &arena);
    if (!status)
        status = run_blocks(call, arena);
    cpu->ops->release(cpu, arena);
    free(buffers);
    return status;
}

static int run(struct call call, enum sherd_purpose purpose)
{
    call.program = call.net->snapshot.network.programs[purpose];
    return call.batch.samples <= call.program.room.samples ? run_on_stack(&call) : run_on_heap(&call);
}

static int check(struct call *call, const struct sherd_net_request *request)
{
    const sherd_net *net = call->net;
    if (!net)
        return FAIL(SHERD_ERR_ARGUMENT, "%s: the model is NULL", request->call);
    TRY(sherd_net_allocate_grids(net, &call->grids));
    TRY(sherd_net_check_request(net, request, call->grids, &call->batch));
    if (request->purpose == SHERD_TO_DIFFERENTIATE && call->batch.samples > 0 &&
        !request->arrays[SHERD_ROLE_D_INPUTS])
        return FAIL(SHERD_ERR_ARGUMENT, "%s: d_inputs is NULL", request->call);
    if (!net->snapshot.is_valid)
        return FAIL(SHERD_ERR_STATE, "%s needs sherd_%s_snapshot first", request->call,
                    net->is_mlp ? "mlp" : "net");
    return 0;
}

static int serve(const sherd_net *net, const struct sherd_net_request *request)
{
    struct call call = {.net = net};
    int status = check(&call, request);
    if (!status)
        status = run(call, request->purpose);
    free(call.grids);
    return status;
}

int sherd_net_serve_alone(const sherd_net *net, const struct sherd_net_request *request)
{
    return WITHOUT_TRAPS(1, serve(net, request));
}

int sherd_net_predict_alone(const sherd_net *net, int ndim, const int64_t *shape, int type,
                            const void *inputs, void *outputs)
{
    return sherd_net_serve_alone(net,
                                 SHERD_REQUEST(SHERD_TO_PREDICT, inputs, [SHERD_ROLE_OUTPUTS] = outputs));
}

int sherd_net_adjoint_alone(const sherd_net *net, int ndim, const int64_t *shape, int type,
                            const void *inputs, const void *d_outputs, void *d_inputs)
{
    return sherd_net_serve_alone(
        net, SHERD_REQUEST(SHERD_TO_DIFFERENTIATE,
                           inputs, [SHERD_ROLE_D_OUTPUTS] = d_outputs, [SHERD_ROLE_D_INPUTS] = d_inputs));
}

/* ---- The Jacobian: each of its rows is the adjoint of one sample and one unit vector ---- */

enum { ROWS_AT_ONCE = 256, STACK_DOUBLES = 1024 };

/* `room` holds the inputs and unit vectors of `most` rows. */
static int fill_jacobian(const struct call *whole, char *room, int64_t most)
{
    const struct sherd_net_batch *batch = &whole->batch;
    int64_t size = sherd_type_size(batch->type), inputs = batch->input_size, outputs = batch->output_size;
    char *units = room + most * inputs * size;
    for (int64_t first = 0; first < batch->samples * outputs; first += most) {
        struct call call = *whole;
        call.batch.samples = sherd_min(most, batch->samples * outputs - first);
        memset(units, 0, (size_t)(call.batch.samples * outputs * size));
        for (int64_t row = 0; row < call.batch.samples; row++) {
            const char *sample = batch->arrays[SHERD_ROLE_INPUTS] + (first + row) / outputs * inputs * size;
            memcpy(room + row * inputs * size, sample, (size_t)(inputs * size));
            sherd_set_element(batch->type, units, row * outputs + (first + row) % outputs, 1);
        }
        call.batch.arrays[SHERD_ROLE_INPUTS] = room;
        call.batch.arrays[SHERD_ROLE_D_OUTPUTS] = units;
        call.batch.arrays[SHERD_ROLE_D_INPUTS] = batch->arrays[SHERD_ROLE_OUTPUTS] + first * inputs * size;
        call.batch.arrays[SHERD_ROLE_OUTPUTS] = NULL;
        TRY(run(call, SHERD_TO_DIFFERENTIATE));
    }
    return 0;
}

static int find_jacobian(const sherd_net *net, const struct sherd_net_request *request)
{
    if (net && net->dimensions > 0)
        return FAIL(SHERD_ERR_ARGUMENT, "%s needs a network without a grid; use sherd_net_adjoint_alone",
                    request->call);
    struct call call = {.net = net};
    TRY(check(&call, request));
    int64_t most = sherd_min(call.batch.samples * net->outputs, ROWS_AT_ONCE);
    size_t doubles = (size_t)(most * (net->inputs + net->outputs));
    double stack[STACK_DOUBLES], *heap = doubles > STACK_DOUBLES ? malloc(doubles * sizeof *heap) : NULL;
    if (doubles > STACK_DOUBLES && !heap)
        return OUT_OF_MEMORY();
    int status = fill_jacobian(&call, (char *)(heap ? heap : stack), most);
    free(heap);
    return status;
}

int sherd_net_jacobian_alone(const sherd_net *net, int ndim, const int64_t *shape, int type,
                             const void *inputs, void *jacobian)
{
    return WITHOUT_TRAPS(
        1, find_jacobian(net, SHERD_REQUEST(SHERD_TO_PREDICT, inputs, [SHERD_ROLE_OUTPUTS] = jacobian)));
}
