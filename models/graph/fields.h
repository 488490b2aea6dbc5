/* The operations that only values with a grid need: windows, the group norm, and joining channels. */
#ifndef SHERD_MODELS_GRAPH_FIELDS_H
#define SHERD_MODELS_GRAPH_FIELDS_H

#include "models/graph/call.h"

static inline int64_t sherd_slide_span(struct sherd_slide slide)
{
    return (int64_t)(slide.taps - 1) * slide.dilation + 1;
}

/* Whether a node's windows lie in its value, one for each cell of its input. */
static inline bool sherd_refines_grid(const struct sherd_graph_node *node)
{
    return node->kind == SHERD_NODE_CONVOLUTION ? node->window.transposed
                                                : node->window.method == SHERD_NEAREST;
}

/* Such as "16 x 32", in PyTorch's order. */
struct sherd_grid_text {
    char text[80];
} sherd_grid_text(struct sherd_grid grid, int dimensions);

int sherd_window_regrid(const struct sherd_graph *graph, const struct sherd_graph_node *node,
                        struct sherd_grid *grid);

bool sherd_convolution_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);
void sherd_convolution_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs);
int sherd_convolution_forward(const struct sherd_graph_call *call);
int sherd_convolution_backward(const struct sherd_graph_call *call);

int sherd_resampling_forward(const struct sherd_graph_call *call);
int sherd_resampling_backward(const struct sherd_graph_call *call);

bool sherd_group_norm_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);
void sherd_group_norm_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs);
int sherd_group_norm_forward(const struct sherd_graph_call *call);
int sherd_group_norm_backward(const struct sherd_graph_call *call);

bool sherd_concatenation_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);
int sherd_concatenation_forward(const struct sherd_graph_call *call);
int sherd_concatenation_backward(const struct sherd_graph_call *call);

bool sherd_flattening_shape(const struct sherd_graph *graph, struct sherd_graph_node *node);
int sherd_flattening_regrid(const struct sherd_graph *graph, const struct sherd_graph_node *node,
                            struct sherd_grid *grid);

#endif
