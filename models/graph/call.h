/* One node's forward or backward pass over one piece of its weights, as its operation sees it. */
#ifndef SHERD_MODELS_GRAPH_CALL_H
#define SHERD_MODELS_GRAPH_CALL_H

#include <stddef.h>

#include "base/types.h"
#include "models/graph/graph.h"
#include "models/ops/ops.h"

/* What all passes of a network have in common. */
struct sherd_machine {
    struct sherd_processor processor;
    bool on_gpu;
    /* A product takes about this many weights at a time. On the CPU that keeps them in cache, bounds the room
       for widening them, and lets the engine make progress in between. */
    int64_t tile_elements;
    int64_t logit_rows; /* the tokens whose logits exist at a time */
};

enum sherd_purpose {
    SHERD_TO_TRAIN,
    SHERD_TO_EVALUATE,
    SHERD_TO_PREDICT,
    SHERD_TO_DIFFERENTIATE, /* from the outputs' gradient to those of the inputs and the trained weights */
    SHERD_PURPOSES
};

/* One of the caller's arrays, in the host's memory or the processor's, or absent. Its elements are converted
   as struct sherd_scaling says, on their way in or out. */
struct sherd_array {
    void *data;
    int type;
    const double *before, *scales, *after;
};

/* Measuring fills in only the members down to `rows`, for the largest batch. */
struct sherd_graph_call {
    const struct sherd_machine *machine;
    const struct sherd_graph *graph;
    const struct sherd_graph_node *node;
    const struct sherd_graph_weight *weight; /* the node's first */
    enum sherd_purpose purpose;
    struct sherd_batch batch;
    const struct sherd_grid *grids; /* of all nodes; NULL if none has a grid */
    int64_t cells, most_rows, rows; /* of the node's value; its rows in the largest batch and in this one */

    const struct sherd_array *arrays; /* by role */
    struct sherd_range piece; /* the weight's rows that are at hand; `w` and `dw` start at the first */
    struct sherd_matrix x[SHERD_NODE_INPUTS], w[SHERD_NODE_WEIGHTS], y;
    void *saved;   /* lasts from the forward pass to the backward pass */
    void *scratch; /* lasts from the first piece to the last */

    /* A gradient that is not wanted is absent. dx[0] is set to `base` plus the gradient. */
    struct sherd_matrix dy, dx[SHERD_NODE_INPUTS], base, dw[SHERD_NODE_WEIGHTS];
    bool adds;        /* another node has begun dw[0] */
    bool is_deferred; /* this is a second call, for dw[0] alone */
    double factor;    /* what a loss is multiplied by */
};

/* What a node takes besides its value and gradients, in bytes. */
struct sherd_node_needs {
    double saved, forward_scratch, backward_scratch;
    struct sherd_workload workload;
};

/* The processor's operation `name`, on arguments of that struct. */
#define RUN(call, name, arguments, ...)                                                                      \
    (call)->machine->processor.ops->name(&(call)->machine->processor,                                        \
                                         &(struct sherd_##arguments){__VA_ARGS__})

static inline struct sherd_shape sherd_input_shape(const struct sherd_graph *graph,
                                                   const struct sherd_graph_node *node, int input)
{
    return graph->nodes[node->inputs[input]].shape;
}

static inline int64_t sherd_input_cells(const struct sherd_graph_call *call)
{
    return sherd_cell_count(call->grids, call->node->inputs[0]);
}

static inline int sherd_arithmetic_type(const struct sherd_machine *machine)
{
    return machine->processor.activation_type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
}

/* Whether an input is an activation with these rows and width, or is optional and left out. */
static inline bool sherd_input_fits(const struct sherd_graph *graph, const struct sherd_graph_node *node,
                                    int input, enum sherd_rows rows, int64_t width)
{
    struct sherd_shape shape = sherd_input_shape(graph, node, input);
    return (input > 0 && !node->inputs[input]) ||
           (shape.type == SHERD_WORKING && shape.rows == rows && shape.width == width);
}

/* The part of a matrix from this row and column on. */
static inline struct sherd_matrix sherd_matrix_from(struct sherd_matrix matrix, int64_t row, int64_t column)
{
    int64_t offset = (row * matrix.stride + column) * sherd_type_size(matrix.type);
    return (struct sherd_matrix){matrix.data ? (char *)matrix.data + offset : NULL, matrix.type,
                                 matrix.stride};
}

#endif
