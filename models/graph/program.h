/* A graph, compiled for one purpose into a list of tasks over buffers in one arena. The three stages are
   pure: schedule.c orders the work and derives the backward pass, acquires.c adds the acquires and releases,
   and arena.c places the buffers. */
#ifndef SHERD_MODELS_GRAPH_PROGRAM_H
#define SHERD_MODELS_GRAPH_PROGRAM_H

#include "models/graph/call.h"

/* What a buffer holds for its node. */
enum sherd_content {
    SHERD_VALUE,
    SHERD_GRADIENT, /* of the value, in the activation type */
    SHERD_SAVED,
    SHERD_FORWARD_SCRATCH,
    SHERD_BACKWARD_SCRATCH
};

/* It is written by one node, and lives from the first task that names it to the last. Buffers count from 1.
 */
struct sherd_buffer {
    int node;
    enum sherd_content content;
    int first_task, last_task;
    double offset, bytes; /* doubles cannot overflow, and are exact for any size that can be allocated */
};

/* A task's buffers, named as in struct sherd_graph_call. */
enum sherd_slot {
    SHERD_SLOT_X,
    SHERD_SLOT_DX = SHERD_SLOT_X + SHERD_NODE_INPUTS,
    SHERD_SLOT_Y = SHERD_SLOT_DX + SHERD_NODE_INPUTS,
    SHERD_SLOT_DY,
    SHERD_SLOT_BASE,
    SHERD_SLOT_SAVED,
    SHERD_SLOT_SCRATCH,
    SHERD_SLOTS
};

enum sherd_task_kind {
    SHERD_TASK_FORWARD,
    SHERD_TASK_BACKWARD,
    SHERD_TASK_ADD_GRADIENTS, /* dx = base + dy, for a value with several uses */
    SHERD_TASK_ACQUIRE,
    SHERD_TASK_RELEASE
};

struct sherd_task {
    enum sherd_task_kind kind;
    int node, piece;
    int buffers[SHERD_SLOTS];
    bool sets_gradients; /* of the node's trainable weights */
    bool adds, is_deferred;
    int unit, use;  /* of an acquire or a release */
    bool is_nested; /* the unit is held already */
};

struct sherd_program {
    enum sherd_purpose purpose;
    struct sherd_task *tasks;
    struct sherd_buffer *buffers;
    int task_count, buffer_count;
    int result; /* the buffer of the losses, or of a prediction's outputs */

    /* From arena.c: the largest batch, and what that takes. The processor's workspace comes after the
     * buffers. */
    struct sherd_batch room;
    double buffer_bytes, workspace_bytes;
};

static inline double sherd_program_bytes(const struct sherd_program *program)
{
    return program->buffer_bytes + program->workspace_bytes;
}

/* The call of one of its nodes, as far as it does not depend on a task. */
static inline struct sherd_graph_call sherd_call_of(const struct sherd_program *program,
                                                    const struct sherd_graph *graph,
                                                    const struct sherd_machine *machine, int id,
                                                    struct sherd_batch batch, const struct sherd_grid *grids)
{
    const struct sherd_graph_node *node = &graph->nodes[id];
    return (struct sherd_graph_call){.machine = machine,
                                     .graph = graph,
                                     .node = node,
                                     .weight = &graph->weights[node->weights[0]],
                                     .purpose = program->purpose,
                                     .batch = batch,
                                     .grids = grids,
                                     .cells = sherd_cell_count(grids, id),
                                     .most_rows = sherd_row_count(node->shape.rows, program->room),
                                     .rows = sherd_row_count(node->shape.rows, batch)};
}

/* The type of a value's or a gradient's elements. */
static inline int sherd_buffer_type(const struct sherd_buffer *buffer, const struct sherd_graph *graph,
                                    const struct sherd_machine *machine)
{
    int type = graph->nodes[buffer->node].shape.type;
    if (buffer->content != SHERD_VALUE || type == SHERD_WORKING)
        return machine->processor.activation_type;
    return type == SHERD_F32 ? sherd_arithmetic_type(machine) : type;
}

/* Destroy the program even if this fails. A weight that is cut must have been declared. */
int sherd_program_schedule(struct sherd_program *program, const struct sherd_graph *graph,
                           enum sherd_purpose purpose);
void sherd_program_destroy(struct sherd_program *program);

/* For weights that are an engine's. */
int sherd_program_add_acquires(struct sherd_program *program, const struct sherd_graph *graph);

/* Tells the engine the order of the acquires. */
int sherd_program_announce(const struct sherd_program *program, sherd_engine *engine);

/* Makes room for batches up to this one, whose nodes have those `grids`. It may be called again. */
int sherd_program_place(struct sherd_program *program, const struct sherd_graph *graph,
                        const struct sherd_machine *machine, struct sherd_batch room,
                        const struct sherd_grid *grids);

/* ---- run.c ---- */

struct sherd_run {
    struct sherd_batch batch; /* within the program's room; without samples, units are only held */
    const struct sherd_grid *grids;
    const void *const *inputs;        /* of the input nodes */
    const struct sherd_array *arrays; /* by role, for the sources and the delivery */
    double factor;                    /* the gradients are those of this times the sum of the losses */
    char *arena;
};

/* (C) Between the processor's `enter` and `leave`. It changes nothing but the arena and the gradients, so
   without an engine any number of threads may run one program. */
int sherd_program_run(const struct sherd_program *program, const struct sherd_graph *graph,
                      const struct sherd_machine *machine, const struct sherd_run *run);

/* Waits for the run's result, and copies it to host memory. */
int sherd_program_fetch(const struct sherd_program *program, const struct sherd_graph *graph,
                        const struct sherd_machine *machine, const struct sherd_run *run, void *result);

#endif
