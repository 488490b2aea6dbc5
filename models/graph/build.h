/* Building a graph. A failed addition returns 0 and leaves its status in the graph, where it stops all later
   ones, so that a model reads like its formula and checks once at the end. */
#ifndef SHERD_MODELS_GRAPH_BUILD_H
#define SHERD_MODELS_GRAPH_BUILD_H

#include "models/graph/graph.h"

/* Destroy the graph whatever its status. */
void sherd_graph_init(struct sherd_graph *graph);
void sherd_graph_destroy(struct sherd_graph *graph);

/* A copy whose weights are whole, frozen and nameless, to be run without an engine. Nothing can be added to
 * it.
 */
int sherd_graph_copy_frozen(struct sherd_graph *copy, const struct sherd_graph *graph);

/* The nodes that follow belong to a new block. */
void sherd_graph_begin_block(struct sherd_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Takes the members from `rows` to `scale`, and names the weight LAYER.ROLE. */
int sherd_graph_add_weight(struct sherd_graph *graph, const char *layer, const char *role,
                           struct sherd_graph_weight weight);

/* Checks the node against its operation's shape rule. */
int sherd_graph_add_node(struct sherd_graph *graph, struct sherd_graph_node node);

#define ADD_NODE(graph, name, ...)                                                                           \
    sherd_graph_add_node(graph, (struct sherd_graph_node){.kind = SHERD_NODE_##name, __VA_ARGS__})

static inline struct sherd_graph_weight sherd_new_matrix(int64_t rows, int64_t columns, int distribution,
                                                         double scale)
{
    return (struct sherd_graph_weight){
        .rows = rows, .columns = columns, .distribution = distribution, .scale = scale};
}

static inline struct sherd_graph_weight sherd_new_vector(int64_t size, int distribution, double scale)
{
    return (struct sherd_graph_weight){
        .rows = size, .columns = 1, .is_vector = true, .distribution = distribution, .scale = scale};
}

#endif
