/* Carries out a program. */
#include "models/graph/operations.h"
#include "models/graph/program.h"
#include "models/support.h"

struct runner {
    const struct sherd_program *program;
    const struct sherd_graph *graph;
    struct sherd_machine machine; /* with this run's workspace */
    const struct sherd_run *run;
};

static inline struct sherd_matrix matrix_in(const struct runner *runner, const struct sherd_task *task,
                                            int slot)
{
    const struct sherd_buffer *buffer = &runner->program->buffers[task->buffers[slot]];
    if (!task->buffers[slot])
        return (struct sherd_matrix){0};
    return (struct sherd_matrix){runner->run->arena + (int64_t)buffer->offset,
                                 sherd_buffer_type(buffer, runner->graph, &runner->machine),
                                 runner->graph->nodes[buffer->node].shape.width *
                                     sherd_cell_count(runner->run->grids, buffer->node)};
}

static int bind_weight(const struct runner *runner, const struct sherd_task *task, int number,
                       struct sherd_graph_call *call)
{
    const struct sherd_processor *processor = &runner->machine.processor;
    const struct sherd_graph_weight *weight = &runner->graph->weights[call->node->weights[number]];
    if (!call->node->weights[number] || task->piece >= sherd_count_pieces(weight))
        return 0;
    const void *values = weight->values;
    if (processor->engine)
        TRY(sherd_piece_weights(processor->engine, weight->tensor, task->piece, SHERD_WORKING, &values));
    int64_t stride = weight->is_vector ? weight->rows : weight->columns;
    call->w[number] = (struct sherd_matrix){(void *)values, processor->working_type, stride};
    if (!task->sets_gradients || weight->flags & SHERD_FROZEN)
        return 0;
    call->dw[number] = call->w[number];
    return sherd_piece_gradient(processor->engine, weight->tensor, task->piece, SHERD_WORKING,
                                &call->dw[number].data);
}

static int compute(const struct runner *runner, const struct sherd_task *task)
{
    const struct sherd_processor *processor = &runner->machine.processor;
    struct sherd_graph_call call = sherd_call_of(runner->program, runner->graph, &runner->machine, task->node,
                                                 runner->run->batch, runner->run->grids);
    for (int i = 0; i < SHERD_NODE_INPUTS; i++) {
        call.x[i] = matrix_in(runner, task, SHERD_SLOT_X + i);
        call.dx[i] = matrix_in(runner, task, SHERD_SLOT_DX + i);
    }
    call.y = matrix_in(runner, task, SHERD_SLOT_Y);
    call.dy = matrix_in(runner, task, SHERD_SLOT_DY);
    call.base = matrix_in(runner, task, SHERD_SLOT_BASE);
    call.saved = matrix_in(runner, task, SHERD_SLOT_SAVED).data;
    call.scratch = matrix_in(runner, task, SHERD_SLOT_SCRATCH).data;
    int64_t count = call.rows * call.node->shape.width * call.cells;
    if (task->kind == SHERD_TASK_ADD_GRADIENTS)
        return RUN(&call, sum, sum, count, call.base, call.dy, call.dx[0]);
    if (call.node->kind == SHERD_NODE_INPUT)
        return processor->ops->upload(processor, call.y.data, runner->run->inputs[call.node->array],
                                      count * sherd_type_size(call.y.type));

    call.piece = sherd_piece_rows(call.weight, task->piece);
    call.adds = task->adds;
    call.is_deferred = task->is_deferred;
    call.arrays = runner->run->arrays;
    call.factor = runner->run->factor;
    for (int i = 0; i < SHERD_NODE_WEIGHTS; i++)
        TRY(bind_weight(runner, task, i, &call));
    const struct sherd_graph_operation *operation = &sherd_graph_operations[call.node->kind];
    return (task->kind == SHERD_TASK_FORWARD ? operation->forward : operation->backward)(&call);
}

int sherd_program_run(const struct sherd_program *program, const struct sherd_graph *graph,
                      const struct sherd_machine *machine, const struct sherd_run *run)
{
    struct runner runner = {program, graph, *machine, run};
    struct sherd_processor *processor = &runner.machine.processor;
    processor->workspace = run->batch.samples > 0 ? run->arena + (int64_t)program->buffer_bytes : NULL;
    processor->workspace_bytes = (int64_t)program->workspace_bytes;
    int unwanted = run->batch.samples > 0 ? 0 : SHERD_OVERWRITE; /* so that the gradients are zero */
    for (const struct sherd_task *task = program->tasks; task < program->tasks + program->task_count; task++)
        if (task->kind == SHERD_TASK_ACQUIRE)
            TRY(sherd_acquire(processor->engine, task->unit, task->use & ~unwanted));
        else if (task->kind == SHERD_TASK_RELEASE)
            TRY(sherd_release(processor->engine, task->unit));
        else if (run->batch.samples > 0)
            TRY(compute(&runner, task));
    return 0;
}

int sherd_program_fetch(const struct sherd_program *program, const struct sherd_graph *graph,
                        const struct sherd_machine *machine, const struct sherd_run *run, void *result)
{
    if (run->batch.samples == 0)
        return 0;
    const struct sherd_buffer *buffer = &program->buffers[program->result];
    struct sherd_shape shape = graph->nodes[buffer->node].shape;
    int64_t count = sherd_row_count(shape.rows, run->batch) * shape.width;
    return machine->processor.ops->download(&machine->processor, result, run->arena + (int64_t)buffer->offset,
                                            count *
                                                sherd_type_size(sherd_buffer_type(buffer, graph, machine)));
}
