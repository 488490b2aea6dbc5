/* Gives each buffer a place in the arena, which it shares with those that live at other times. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/graph/operations.h"
#include "models/graph/program.h"
#include "models/support.h"

/* ---- Sizes ---- */

static void keep_larger(int64_t *most, int64_t value)
{
    *most = sherd_max(*most, value);
}

static void merge_workload(struct sherd_workload *most, const struct sherd_workload *one)
{
    keep_larger(&most->tile_elements, one->tile_elements);
    keep_larger(&most->tile_width, one->tile_width);
    keep_larger(&most->norm_width, one->norm_width);
    keep_larger(&most->table_width, one->table_width);
    keep_larger(&most->tokens, one->tokens);
    keep_larger(&most->norm_planes, one->norm_planes);
    most->convolution_bytes = fmax(most->convolution_bytes, one->convolution_bytes);
    if (one->attention.heads * one->attention.depth > most->attention.heads * most->attention.depth)
        most->attention = one->attention;
}

static double aligned(double bytes)
{
    return ceil(bytes / SHERD_ARRAY_ALIGNMENT) * SHERD_ARRAY_ALIGNMENT;
}

static void measure(struct sherd_program *program, const struct sherd_graph *graph,
                    const struct sherd_machine *machine, const struct sherd_grid *grids)
{
    struct sherd_workload workload = {0};
    for (struct sherd_buffer *buffer = program->buffers + 1;
         buffer < program->buffers + program->buffer_count; buffer++) {
        struct sherd_graph_call call =
            sherd_call_of(program, graph, machine, buffer->node, program->room, grids);
        struct sherd_node_needs needs = {0};
        if (sherd_graph_operations[call.node->kind].measure)
            sherd_graph_operations[call.node->kind].measure(&call, &needs);
        merge_workload(&workload, &needs.workload);
        double array = (double)call.rows * (double)(call.node->shape.width * call.cells) *
                       (double)sherd_type_size(sherd_buffer_type(buffer, graph, machine));
        const double bytes[] = {[SHERD_VALUE] = array,
                                [SHERD_GRADIENT] = array,
                                [SHERD_SAVED] = needs.saved,
                                [SHERD_FORWARD_SCRATCH] = needs.forward_scratch,
                                [SHERD_BACKWARD_SCRATCH] = needs.backward_scratch};
        buffer->bytes = aligned(bytes[buffer->content]);
    }
    program->workspace_bytes =
        aligned(machine->processor.ops->workspace_bytes(&machine->processor, &workload));
}

static void find_lives(struct sherd_program *program)
{
    for (int i = program->task_count - 1; i >= 0; i--)
        for (int slot = 0; slot < SHERD_SLOTS; slot++)
            program->buffers[program->tasks[i].buffers[slot]].first_task = i;
    for (int i = 0; i < program->task_count; i++)
        for (int slot = 0; slot < SHERD_SLOTS; slot++)
            program->buffers[program->tasks[i].buffers[slot]].last_task = i;
    program->buffers[program->result].last_task = program->task_count;
}

/* ---- Places ---- */

/* The free stretches in rising order, of which the last has no end. */
struct holes {
    struct hole {
        double first, end;
    } * list;
    int count;
};

static void remove_hole(struct holes *holes, int i)
{
    memmove(&holes->list[i], &holes->list[i + 1], (size_t)(--holes->count - i) * sizeof *holes->list);
}

/* From the smallest hole that is large enough. */
static double take(struct holes *holes, double bytes)
{
    int best = holes->count - 1;
    for (int i = best - 1; i >= 0; i--) {
        double size = holes->list[i].end - holes->list[i].first;
        if (size >= bytes && size <= holes->list[best].end - holes->list[best].first)
            best = i;
    }
    double offset = holes->list[best].first;
    holes->list[best].first += bytes;
    if (holes->list[best].first == holes->list[best].end)
        remove_hole(holes, best);
    return offset;
}

static void give_back(struct holes *holes, struct hole hole)
{
    int i = holes->count - 1;
    while (i > 0 && holes->list[i - 1].first > hole.first)
        i--;
    if (holes->list[i].first == hole.end) {
        holes->list[i].first = hole.first;
    } else {
        memmove(&holes->list[i + 1], &holes->list[i], (size_t)(holes->count++ - i) * sizeof hole);
        holes->list[i] = hole;
    }
    if (i > 0 && holes->list[i - 1].end == hole.first) {
        holes->list[i - 1].end = holes->list[i].end;
        remove_hole(holes, i);
    }
}

/* The buffer in a task's slot, unless it is none, is empty or is in an earlier slot too. */
static struct sherd_buffer *buffer_in(const struct sherd_program *program, const struct sherd_task *task,
                                      int slot)
{
    for (int earlier = 0; earlier < slot; earlier++)
        if (task->buffers[earlier] == task->buffers[slot])
            return NULL;
    struct sherd_buffer *buffer = &program->buffers[task->buffers[slot]];
    return buffer->bytes > 0 ? buffer : NULL;
}

static void place_buffers(struct sherd_program *program, struct holes *holes)
{
    program->buffer_bytes = 0;
    for (int i = 0; i < program->task_count; i++) {
        for (int slot = 0; slot < SHERD_SLOTS; slot++) {
            struct sherd_buffer *buffer = buffer_in(program, &program->tasks[i], slot);
            if (buffer && buffer->first_task == i) {
                buffer->offset = take(holes, buffer->bytes);
                program->buffer_bytes = fmax(program->buffer_bytes, buffer->offset + buffer->bytes);
            }
        }
        for (int slot = 0; slot < SHERD_SLOTS; slot++) {
            const struct sherd_buffer *buffer = buffer_in(program, &program->tasks[i], slot);
            if (buffer && buffer->last_task == i)
                give_back(holes, (struct hole){buffer->offset, buffer->offset + buffer->bytes});
        }
    }
}

int sherd_program_place(struct sherd_program *program, const struct sherd_graph *graph,
                        const struct sherd_machine *machine, struct sherd_batch room,
                        const struct sherd_grid *grids)
{
    struct holes holes = {calloc((size_t)program->buffer_count + 1, sizeof *holes.list), 1};
    if (!holes.list)
        return OUT_OF_MEMORY();
    holes.list[0].end = INFINITY;
    program->room = room;
    measure(program, graph, machine, grids);
    find_lives(program);
    place_buffers(program, &holes);
    free(holes.list);
    return 0;
}
