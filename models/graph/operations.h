/* The table of a graph's operations: each one's shape rule and its two passes, in terms of models/ops. */
#ifndef SHERD_MODELS_GRAPH_OPERATIONS_H
#define SHERD_MODELS_GRAPH_OPERATIONS_H

#include "models/graph/call.h"

struct sherd_graph_operation {
    const char *name;
    /* Sets the node's shape, or returns false if its inputs and weights do not fit. */
    bool (*shape)(const struct sherd_graph *graph, struct sherd_graph_node *node);
    void (*measure)(const struct sherd_graph_call *call, struct sherd_node_needs *needs); /* may be NULL */
    int (*forward)(const struct sherd_graph_call *call);
    int (*backward)(const struct sherd_graph_call *call);

    /* Sets the node's grid from its first input's, or fails with a message. NULL leaves it as it is. */
    int (*regrid)(const struct sherd_graph *graph, const struct sherd_graph_node *node,
                  struct sherd_grid *grid);

    /* Sets of inputs, with bit i for input i. An operation without weights is asked for all gradients that it
       computes, or for none. */
    unsigned computes; /* whose gradients the backward pass computes */
    unsigned passes;   /* whose gradient is the output's */
    unsigned reads;    /* that the backward pass reads */
    bool is_input, reads_output, saves, has_scratch, takes_base;
    /* The backward pass needs no dy. Unless the weight is cut, it computes the value too. */
    bool is_loss;
};

extern const struct sherd_graph_operation sherd_graph_operations[SHERD_NODE_KINDS];

/* A ReLU's output has the sign of its input, and the next layer keeps it anyway. So the backward pass is
   given the output in place of the input. */
static inline bool sherd_output_stands_for_input(const struct sherd_graph_node *node)
{
    return node->kind == SHERD_NODE_ACTIVATION && node->function == SHERD_RELU && !node->inputs[1];
}

#endif
