/* Where a graph meets its caller's arrays: sources, the delivery of outputs, and the two kinds of loss. */
#ifndef SHERD_MODELS_GRAPH_ENDS_H
#define SHERD_MODELS_GRAPH_ENDS_H

#include "models/graph/call.h"

void sherd_source_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs);
int sherd_source_forward(const struct sherd_graph_call *call);
int sherd_source_backward(const struct sherd_graph_call *call);

/* Of a node without a value. */
bool sherd_end_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);

void sherd_delivery_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs);
int sherd_delivery_forward(const struct sherd_graph_call *call);

bool sherd_score_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);
int sherd_score_pass(const struct sherd_graph_call *call);

int sherd_seed_backward(const struct sherd_graph_call *call);

#endif
