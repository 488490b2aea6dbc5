/* A linear layer, whose matrix may be stored either way and cut by its rows. */
#ifndef SHERD_MODELS_GRAPH_LINEAR_H
#define SHERD_MODELS_GRAPH_LINEAR_H

#include "models/graph/call.h"

bool sherd_linear_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);
void sherd_linear_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs);
int sherd_linear_forward(const struct sherd_graph_call *call);
int sherd_linear_backward(const struct sherd_graph_call *call);

#endif
