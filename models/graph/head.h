/* A language model's output layer and its loss in one, so that logits exist for a few tokens at a time. */
#ifndef SHERD_MODELS_GRAPH_HEAD_H
#define SHERD_MODELS_GRAPH_HEAD_H

#include "models/graph/call.h"

bool sherd_head_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);
void sherd_head_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs);
int sherd_head_forward(const struct sherd_graph_call *call);
int sherd_head_backward(const struct sherd_graph_call *call);

#endif
