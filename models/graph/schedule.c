/* Orders a graph's work, and derives its backward pass. No task changes a buffer that another node has
   written: a gradient with several terms gets a new buffer for each, and a value that is computed again gets
   one too. */
#include "base/alloc.h"
#include "models/graph/operations.h"
#include "models/graph/program.h"
#include "models/support.h"

struct node_state {
    bool is_live;               /* the result depends on it */
    bool needs_gradient;        /* it depends on a weight that is trained, or on inputs that want one */
    bool is_wanted;             /* by the backward pass of a block that is recomputed */
    int value, saved, gradient; /* its latest buffers */
};

struct weight_state {
    int first_user; /* a node */
    bool has_gradient;
};

struct scheduler {
    const struct sherd_graph *graph;
    struct sherd_program *program;
    struct node_state *nodes;
    struct weight_state *weights;
    struct sherd_task *deferred; /* gradients of cut weights, which wait for the weight's first user */
    int deferred_count;
    int status; /* of the first allocation that failed */
};

static const struct sherd_graph_operation *operation_of(const struct sherd_graph_node *node)
{
    return &sherd_graph_operations[node->kind];
}

static bool is_trained(const struct sherd_graph *graph, int weight)
{
    return weight && !(graph->weights[weight].flags & SHERD_FROZEN);
}

static bool trains_weights(const struct sherd_graph *graph, const struct sherd_graph_node *node)
{
    return is_trained(graph, node->weights[0]) || is_trained(graph, node->weights[1]);
}

static int piece_count(const struct sherd_graph *graph, const struct sherd_graph_node *node)
{
    return sherd_count_pieces(&graph->weights[node->weights[0]]);
}

static int new_buffer(struct scheduler *s, int node, enum sherd_content content)
{
    struct sherd_program *program = s->program;
    struct sherd_buffer *buffers = sherd_grow(program->buffers, program->buffer_count, sizeof *buffers);
    if (!buffers) {
        s->status = OUT_OF_MEMORY();
        return 0;
    }
    program->buffers = buffers;
    buffers[program->buffer_count] = (struct sherd_buffer){.node = node, .content = content};
    return program->buffer_count++;
}

static void append(struct scheduler *s, struct sherd_task **tasks, int *count, struct sherd_task task)
{
    struct sherd_task *grown = sherd_grow(*tasks, *count, sizeof task);
    if (!grown) {
        s->status = OUT_OF_MEMORY();
        return;
    }
    *tasks = grown;
    grown[(*count)++] = task;
}

static void emit(struct scheduler *s, struct sherd_task task)
{
    append(s, &s->program->tasks, &s->program->task_count, task);
}

static void analyse(struct scheduler *s, int result)
{
    const struct sherd_graph *graph = s->graph;
    s->nodes[result].is_live = true;
    for (int id = result; id > 0; id--) {
        const struct sherd_graph_node *node = &graph->nodes[id];
        if (!s->nodes[id].is_live)
            continue;
        for (int i = 0; i < SHERD_NODE_INPUTS; i++)
            s->nodes[node->inputs[i]].is_live = true;
        s->weights[node->weights[0]].first_user = id;
    }
    bool to_inputs = s->program->purpose == SHERD_TO_DIFFERENTIATE;
    for (int id = 1; id <= result && (to_inputs || s->program->purpose == SHERD_TO_TRAIN); id++) {
        const struct sherd_graph_node *node = &graph->nodes[id];
        bool needs_gradient = trains_weights(graph, node) || (to_inputs && node->kind == SHERD_NODE_SOURCE &&
                                                              node->source.role == SHERD_ROLE_INPUTS);
        for (int i = 0; i < SHERD_NODE_INPUTS; i++)
            needs_gradient |= s->nodes[node->inputs[i]].needs_gradient;
        s->nodes[id].needs_gradient = needs_gradient && s->nodes[id].is_live;
    }
}

/* ---- Forward ---- */

static void go_forward(struct scheduler *s, int id)
{
    const struct sherd_graph_node *node = &s->graph->nodes[id];
    const struct sherd_graph_operation *operation = operation_of(node);
    struct node_state *state = &s->nodes[id];
    int pieces = piece_count(s->graph, node);
    state->value = new_buffer(s, id, SHERD_VALUE);
    state->saved = operation->saves ? new_buffer(s, id, SHERD_SAVED) : 0;
    if (operation->is_loss && state->needs_gradient && pieces == 1)
        return;

    struct sherd_task task = {.kind = SHERD_TASK_FORWARD, .node = id};
    for (int i = 0; i < SHERD_NODE_INPUTS; i++)
        task.buffers[SHERD_SLOT_X + i] = s->nodes[node->inputs[i]].value;
    task.buffers[SHERD_SLOT_Y] = state->value;
    task.buffers[SHERD_SLOT_SAVED] = state->saved;
    task.buffers[SHERD_SLOT_SCRATCH] = operation->has_scratch ? new_buffer(s, id, SHERD_FORWARD_SCRATCH) : 0;
    for (; task.piece < pieces; task.piece++)
        emit(s, task);
}

/* Computes again what the backward pass reads of the block that ends with node `last`. */
static void recompute(struct scheduler *s, int last)
{
    const struct sherd_graph_node *nodes = s->graph->nodes;
    int block = nodes[last].block, id = last;
    for (; id > 0 && (nodes[id].block == block || nodes[id].kind == SHERD_NODE_INPUT); id--) {
        const struct sherd_graph_operation *operation = operation_of(&nodes[id]);
        struct node_state *state = &s->nodes[id];
        state->is_wanted |= state->needs_gradient && (operation->saves || operation->reads_output ||
                                                      sherd_output_stands_for_input(&nodes[id]));
        for (int i = 0; i < SHERD_NODE_INPUTS; i++)
            if (nodes[nodes[id].inputs[i]].block == block)
                s->nodes[nodes[id].inputs[i]].is_wanted |=
                    state->is_wanted || (state->needs_gradient && operation->reads >> i & 1);
    }
    while (++id <= last)
        if (s->nodes[id].is_wanted)
            go_forward(s, id);
}

/* ---- Backward ---- */

static void add_term(struct scheduler *s, int id, int term)
{
    struct node_state *state = &s->nodes[id];
    if (!state->needs_gradient)
        return;
    struct sherd_task task = {.kind = SHERD_TASK_ADD_GRADIENTS,
                              .node = id,
                              .buffers = {[SHERD_SLOT_BASE] = state->gradient, [SHERD_SLOT_DY] = term}};
    state->gradient = state->gradient ? new_buffer(s, id, SHERD_GRADIENT) : term;
    task.buffers[SHERD_SLOT_DX] = state->gradient;
    if (task.buffers[SHERD_SLOT_BASE])
        emit(s, task);
}

/* A task with what the node's backward pass reads, and nothing yet that it writes. */
static struct sherd_task backward_task(struct scheduler *s, int id)
{
    const struct sherd_graph_node *node = &s->graph->nodes[id];
    const struct sherd_graph_operation *operation = operation_of(node);
    struct sherd_task task = {.kind = SHERD_TASK_BACKWARD, .node = id};
    for (int i = 0; i < SHERD_NODE_INPUTS; i++)
        task.buffers[SHERD_SLOT_X + i] = operation->reads >> i & 1 ? s->nodes[node->inputs[i]].value : 0;
    if (sherd_output_stands_for_input(node))
        task.buffers[SHERD_SLOT_X] = s->nodes[id].value;
    task.buffers[SHERD_SLOT_Y] = operation->reads_output || operation->is_loss ? s->nodes[id].value : 0;
    task.buffers[SHERD_SLOT_DY] = s->nodes[id].gradient;
    task.buffers[SHERD_SLOT_SAVED] = s->nodes[id].saved;
    task.buffers[SHERD_SLOT_SCRATCH] = operation->has_scratch ? new_buffer(s, id, SHERD_BACKWARD_SCRATCH) : 0;
    return task;
}

/* Returns whether the task has any input's gradient to compute. */
static bool ask_for_inputs(struct scheduler *s, struct sherd_task *task)
{
    const struct sherd_graph_node *node = &s->graph->nodes[task->node];
    const struct sherd_graph_operation *operation = operation_of(node);
    bool any = false;
    for (int i = 0; i < SHERD_NODE_INPUTS; i++)
        any |= operation->computes >> i & 1 && s->nodes[node->inputs[i]].needs_gradient;
    for (int i = 0; any && i < SHERD_NODE_INPUTS; i++)
        if (operation->computes >> i & 1 && node->inputs[i])
            task->buffers[SHERD_SLOT_DX + i] = new_buffer(s, node->inputs[i], SHERD_GRADIENT);
    if (any && operation->takes_base) {
        task->buffers[SHERD_SLOT_BASE] = s->nodes[node->inputs[0]].gradient;
        s->nodes[node->inputs[0]].gradient = 0;
    }
    return any;
}

/* A tied weight is one hand-in, although its gradient arises at both ends of the pass. If it is whole, its
   unit is held in between. If it is cut, the later users' terms wait, and each piece then gets all of them at
   once. */
static bool is_deferred(const struct scheduler *s, int id)
{
    const struct sherd_graph_node *node = &s->graph->nodes[id];
    return is_trained(s->graph, node->weights[0]) && piece_count(s->graph, node) > 1 &&
           s->weights[node->weights[0]].first_user != id;
}

static void emit_pieces(struct scheduler *s, struct sherd_task task)
{
    const struct sherd_graph_node *nodes = s->graph->nodes;
    int weight = nodes[task.node].weights[0];
    for (; task.piece < piece_count(s->graph, &nodes[task.node]); task.piece++) {
        task.adds = s->weights[weight].has_gradient;
        for (int i = 0; task.sets_gradients && i < s->deferred_count; i++) {
            struct sherd_task waiting = s->deferred[i];
            if (nodes[waiting.node].weights[0] != weight)
                continue;
            waiting.piece = task.piece;
            waiting.adds = task.adds;
            emit(s, waiting);
            task.adds = true;
        }
        emit(s, task);
    }
    s->weights[weight].has_gradient |= task.sets_gradients;
}

static void go_backward(struct scheduler *s, int id)
{
    const struct sherd_graph_node *node = &s->graph->nodes[id];
    for (int i = 0; i < SHERD_NODE_INPUTS; i++)
        if (operation_of(node)->passes >> i & 1)
            add_term(s, node->inputs[i], s->nodes[id].gradient);

    if (is_deferred(s, id)) {
        struct sherd_task later = backward_task(s, id);
        later.sets_gradients = later.is_deferred = true;
        append(s, &s->deferred, &s->deferred_count, later);
    }
    struct sherd_task task = backward_task(s, id);
    task.sets_gradients = trains_weights(s->graph, node) && !is_deferred(s, id);
    if (ask_for_inputs(s, &task) || task.sets_gradients || operation_of(node)->is_input)
        emit_pieces(s, task);
    for (int i = 0; i < SHERD_NODE_INPUTS; i++)
        if (task.buffers[SHERD_SLOT_DX + i])
            add_term(s, node->inputs[i], task.buffers[SHERD_SLOT_DX + i]);
}

/* ---- The whole ---- */

static int schedule(struct scheduler *s)
{
    const struct sherd_graph *graph = s->graph;
    enum sherd_purpose purpose = s->program->purpose;
    int result = purpose == SHERD_TO_PREDICT         ? graph->output
                 : purpose == SHERD_TO_DIFFERENTIATE ? graph->seed
                                                     : graph->loss;
    analyse(s, result);
    new_buffer(s, 0, SHERD_VALUE);
    /* Inputs go first, since a copy to a GPU may wait for the work before it. */
    for (int inputs = 1; inputs >= 0; inputs--)
        for (int id = 1; id <= result; id++)
            if (s->nodes[id].is_live && operation_of(&graph->nodes[id])->is_input == inputs)
                go_forward(s, id);
    s->program->result = s->nodes[result].value;

    for (int id = result, block = 0; id > 0; id--) {
        if (!s->nodes[id].needs_gradient)
            continue;
        if (graph->nodes[id].block != block && graph->blocks[graph->nodes[id].block].is_recomputed)
            recompute(s, id);
        block = graph->nodes[id].block;
        go_backward(s, id);
    }
    return s->status;
}

int sherd_program_schedule(struct sherd_program *program, const struct sherd_graph *graph,
                           enum sherd_purpose purpose)
{
    *program = (struct sherd_program){.purpose = purpose};
    struct scheduler s = {.graph = graph,
                          .program = program,
                          .nodes = calloc((size_t)graph->node_count, sizeof *s.nodes),
                          .weights = calloc((size_t)graph->weight_count, sizeof *s.weights)};
    int status = s.nodes && s.weights ? schedule(&s) : OUT_OF_MEMORY();
    free(s.nodes);
    free(s.weights);
    free(s.deferred);
    return status;
}

void sherd_program_destroy(struct sherd_program *program)
{
    free(program->tasks);
    free(program->buffers);
    *program = (struct sherd_program){0};
}
