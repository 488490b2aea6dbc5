/* Surrounds a program's tasks with the acquires and releases of their units. A unit is held for each stretch
   of tasks that use it. One with a whole tied weight is held from its first use to its last, beside the
   others. */
#include <stdlib.h>

#include "models/graph/program.h"
#include "models/support.h"

/* Each gradient is set in full within one acquire, so none needs zeroing. */
enum { BACKWARD = SHERD_BACKWARD | SHERD_OVERWRITE };

/* What happens around a task. */
struct bracket {
    int use; /* of an acquire before it, or 0 */
    bool is_nested;
    int releases;
};

struct unit_state {
    bool is_tied, goes_backward;
    int first_task, last_task; /* the first is -1 before any */
};

/* -1 if the task uses no weights. */
static int unit_of(const struct sherd_graph *graph, const struct sherd_task *task)
{
    int weight = graph->nodes[task->node].weights[0];
    return weight && task->kind != SHERD_TASK_ADD_GRADIENTS ? graph->weights[weight].unit + task->piece : -1;
}

static int count_units(const struct sherd_graph *graph)
{
    int64_t count = 0;
    for (int i = 1; i < graph->weight_count; i++)
        count = sherd_max(count, graph->weights[i].unit + sherd_count_pieces(&graph->weights[i]));
    return (int)count;
}

/* `users` has room for a node for each weight. */
static void find_tied_units(const struct sherd_program *program, const struct sherd_graph *graph, int *users,
                            struct unit_state *units)
{
    for (const struct sherd_task *task = program->tasks; task < program->tasks + program->task_count;
         task++) {
        int weight = graph->nodes[task->node].weights[0], unit = unit_of(graph, task);
        if (unit < 0)
            continue;
        units[unit].first_task = -1;
        units[unit].is_tied |=
            users[weight] && users[weight] != task->node && sherd_count_pieces(&graph->weights[weight]) == 1;
        users[weight] = task->node;
    }
}

static void find_brackets(const struct sherd_program *program, const struct sherd_graph *graph,
                          struct unit_state *units, struct bracket *brackets)
{
    int held = -1; /* of those that are not tied */
    for (int i = 0; i < program->task_count; i++) {
        int id = unit_of(graph, &program->tasks[i]);
        if (id < 0)
            continue;
        struct unit_state *unit = &units[id];
        if (unit->is_tied ? unit->first_task < 0 : id != held) {
            *unit = (struct unit_state){.is_tied = unit->is_tied, .first_task = i, .last_task = i};
            brackets[i] = (struct bracket){.use = SHERD_FORWARD, .releases = 1};
            held = unit->is_tied ? held : id;
        }
        int releases = brackets[unit->last_task].releases;
        /* A tied unit's gradient takes no memory until it is needed. */
        if (program->tasks[i].sets_gradients && !unit->goes_backward) {
            int task = unit->is_tied ? i : unit->first_task;
            brackets[task].is_nested = task != unit->first_task;
            releases += brackets[task].is_nested;
            brackets[task].use = BACKWARD;
            unit->goes_backward = true;
        }
        brackets[unit->last_task].releases = 0;
        brackets[i].releases = releases;
        unit->last_task = i;
    }
}

static int insert_acquires(struct sherd_program *program, const struct sherd_graph *graph,
                           const struct bracket *brackets)
{
    int count = program->task_count;
    for (int i = 0; i < program->task_count; i++)
        count += 2 * brackets[i].releases;
    struct sherd_task *tasks = calloc((size_t)count + 1, sizeof *tasks), *next = tasks;
    if (!tasks)
        return OUT_OF_MEMORY();
    for (int i = 0; i < program->task_count; i++) {
        int unit = unit_of(graph, &program->tasks[i]);
        if (brackets[i].use)
            *next++ = (struct sherd_task){.kind = SHERD_TASK_ACQUIRE,
                                          .unit = unit,
                                          .use = brackets[i].use,
                                          .is_nested = brackets[i].is_nested};
        *next++ = program->tasks[i];
        for (int release = 0; release < brackets[i].releases; release++)
            *next++ = (struct sherd_task){.kind = SHERD_TASK_RELEASE, .unit = unit};
    }
    free(program->tasks);
    program->tasks = tasks;
    program->task_count = count;
    return 0;
}

int sherd_program_add_acquires(struct sherd_program *program, const struct sherd_graph *graph)
{
    int *users = calloc((size_t)graph->weight_count, sizeof *users);
    struct unit_state *units = calloc((size_t)count_units(graph) + 1, sizeof *units);
    struct bracket *brackets = calloc((size_t)program->task_count + 1, sizeof *brackets);
    int status = users && units && brackets ? 0 : OUT_OF_MEMORY();
    if (!status) {
        find_tied_units(program, graph, users, units);
        find_brackets(program, graph, units, brackets);
        status = insert_acquires(program, graph, brackets);
    }
    free(users);
    free(units);
    free(brackets);
    return status;
}

int sherd_program_announce(const struct sherd_program *program, sherd_engine *engine)
{
    int *order = calloc((size_t)program->task_count + 1, sizeof *order), count = 0;
    if (!order)
        return OUT_OF_MEMORY();
    for (const struct sherd_task *task = program->tasks; task < program->tasks + program->task_count; task++)
        if (task->kind == SHERD_TASK_ACQUIRE && !task->is_nested)
            order[count++] = task->unit;
    int status = sherd_expect_order(engine, order, count);
    free(order);
    return status;
}
