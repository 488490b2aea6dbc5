#include "models/graph/build.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "models/graph/operations.h"
#include "models/support.h"

void sherd_graph_init(struct sherd_graph *graph)
{
    *graph = (struct sherd_graph){.nodes = calloc(1, sizeof *graph->nodes),
                                  .weights = calloc(1, sizeof *graph->weights),
                                  .blocks = calloc(1, sizeof *graph->blocks),
                                  .node_count = 1,
                                  .weight_count = 1,
                                  .block_count = 1};
    if (!graph->nodes || !graph->weights || !graph->blocks)
        graph->status = OUT_OF_MEMORY();
}

void sherd_graph_destroy(struct sherd_graph *graph)
{
    for (int i = 1; i < graph->weight_count; i++)
        free(graph->weights[i].name);
    for (int i = 1; i < graph->block_count; i++)
        free(graph->blocks[i].name);
    free(graph->nodes);
    free(graph->weights);
    free(graph->blocks);
    *graph = (struct sherd_graph){0};
}

/* Returns the array, with room for one more element unless the graph has failed. */
static void *grow(struct sherd_graph *graph, void *array, int count, size_t size)
{
    void *grown = graph->status ? array : sherd_grow(array, count, size);
    if (!grown && !graph->status)
        graph->status = OUT_OF_MEMORY();
    return grown ? grown : array;
}

void sherd_graph_begin_block(struct sherd_graph *graph, const char *format, ...)
{
    graph->blocks = grow(graph, graph->blocks, graph->block_count, sizeof *graph->blocks);
    if (graph->status)
        return;
    char *name;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&name, format, arguments) < 0)
        graph->status = OUT_OF_MEMORY();
    else
        graph->blocks[graph->block_count++] = (struct sherd_graph_block){.name = name};
    va_end(arguments);
}

int sherd_graph_add_weight(struct sherd_graph *graph, const char *layer, const char *role,
                           struct sherd_graph_weight weight)
{
    graph->weights = grow(graph, graph->weights, graph->weight_count, sizeof weight);
    if (!graph->status && asprintf(&weight.name, "%s.%s", layer, role) < 0)
        graph->status = OUT_OF_MEMORY();
    if (graph->status)
        return 0;
    graph->weights[graph->weight_count] = weight;
    return graph->weight_count++;
}

int sherd_graph_add_node(struct sherd_graph *graph, struct sherd_graph_node node)
{
    graph->nodes = grow(graph, graph->nodes, graph->node_count, sizeof node);
    if (graph->status)
        return 0;
    const struct sherd_graph_operation *operation = &sherd_graph_operations[node.kind];
    if (!operation->is_input)
        node.dimensions = graph->nodes[node.inputs[0]].dimensions;
    if (operation->shape && !operation->shape(graph, &node)) {
        const char *block = graph->blocks[graph->block_count - 1].name;
        graph->status = FAIL(SHERD_ERR_ARGUMENT, "the inputs or weights of %s in %s do not fit together",
                             operation->name, block ? block : "the network");
        return 0;
    }
    /* An input has no block, so that it is kept and never computed again. */
    node.block = operation->is_input ? 0 : graph->block_count - 1;
    graph->nodes[graph->node_count] = node;
    return graph->node_count++;
}

int sherd_graph_copy_frozen(struct sherd_graph *copy, const struct sherd_graph *graph)
{
    *copy = *graph;
    copy->nodes = calloc((size_t)graph->node_count, sizeof *copy->nodes);
    copy->weights = calloc((size_t)graph->weight_count, sizeof *copy->weights);
    copy->blocks = calloc((size_t)graph->block_count, sizeof *copy->blocks);
    if (!copy->nodes || !copy->weights || !copy->blocks) {
        copy->weight_count = copy->block_count = 0;
        return OUT_OF_MEMORY();
    }
    memcpy(copy->nodes, graph->nodes, (size_t)graph->node_count * sizeof *copy->nodes);
    for (int i = 1; i < graph->weight_count; i++) {
        copy->weights[i] = graph->weights[i];
        copy->weights[i].name = NULL;
        copy->weights[i].flags = SHERD_FROZEN;
        copy->weights[i].piece_rows = 0;
    }
    return 0;
}
