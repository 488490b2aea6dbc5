#include "models/graph/grids.h"

#include <stdlib.h>
#include <string.h>

#include "models/graph/fields.h"
#include "models/graph/operations.h"
#include "models/support.h"

/* ---- Grids ---- */

static int check_size(const struct sherd_graph_node *node, struct sherd_grid grid)
{
    double elements = (double)node->shape.width;
    for (int axis = 0; axis < SHERD_AXES; axis++)
        elements *= (double)grid.cells[axis];
    if (elements <= INT32_MAX)
        return 0;
    return FAIL(SHERD_ERR_ARGUMENT,
                "%s would have %.3g numbers in a sample, and the limit is %d; split the grid into blocks",
                node->name, elements, INT32_MAX);
}

static int find_grid(const struct sherd_graph *graph, int id, struct sherd_grid *grids)
{
    const struct sherd_graph_node *node = &graph->nodes[id];
    const struct sherd_graph_operation *operation = &sherd_graph_operations[node->kind];
    struct sherd_grid grid = grids[node->kind == SHERD_NODE_SOURCE ? node->source.like : node->inputs[0]];
    const struct sherd_grid *other = &grids[node->inputs[1]];
    if (node->inputs[1] && memcmp(&grid, other, sizeof grid) != 0)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "%s gets the grids %s and %s, which must be equal; is the inputs' grid a multiple of all "
                    "strides?",
                    node->name, sherd_grid_text(grid, node->dimensions).text,
                    sherd_grid_text(*other, node->dimensions).text);
    TRY(operation->regrid ? operation->regrid(graph, node, &grid) : 0);
    grids[id] = node->dimensions > 0 ? grid : SHERD_NO_GRID;
    return check_size(node, grids[id]);
}

int sherd_graph_find_grids(const struct sherd_graph *graph, struct sherd_grid grid, struct sherd_grid *grids)
{
    grids[0] = grid;
    for (int id = 1; id < graph->node_count; id++)
        TRY(find_grid(graph, id, grids));
    return 0;
}

/* ---- The halo, one axis at a time ---- */

/* No grid is larger, so a network that reaches this far sees all of it. */
#define FARTHEST ((int64_t)INT32_MAX)

/* Every `inputs` cells of the network's inputs make `cells` of a node's. A block needs those in `needed`. */
struct reach {
    int64_t inputs, cells;
    struct sherd_range needed;
    bool is_needed;
};

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static int64_t common_multiple(int64_t a, int64_t b)
{
    return sherd_min(a / common_divisor(a, b) * b, FARTHEST);
}

static int64_t floor_div(int64_t value, int64_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

static bool has_window(const struct sherd_graph_node *node)
{
    return node->kind == SHERD_NODE_CONVOLUTION || node->kind == SHERD_NODE_RESAMPLING;
}

/* Returns the alignment. */
static int64_t find_ratios(const struct sherd_graph *graph, int axis, struct reach *reaches)
{
    int64_t alignment = 1;
    reaches[0] = (struct reach){.inputs = 1, .cells = 1};
    for (int id = 1; id <= graph->output; id++) {
        const struct sherd_graph_node *node = &graph->nodes[id];
        struct reach *reach = &reaches[id];
        *reach = reaches[node->inputs[0]];
        if (has_window(node))
            *(sherd_refines_grid(node) ? &reach->cells : &reach->inputs) *= node->window.axes[axis].stride;
        int64_t divisor = common_divisor(reach->inputs, reach->cells);
        reach->inputs /= divisor;
        reach->cells /= divisor;
        if (reach->inputs >= FARTHEST || reach->cells >= FARTHEST)
            return FARTHEST;
        alignment = common_multiple(alignment, reach->inputs);
    }
    return alignment;
}

/* The cells of its input that a node needs. A window that shrinks the grid for lack of padding counts as
   centred, since a block then loses as much at either end. */
static struct sherd_range look_back(const struct sherd_graph_node *node, int axis, struct sherd_range cells)
{
    if (!has_window(node))
        return cells;
    struct sherd_slide slide = node->window.axes[axis];
    int64_t span = sherd_slide_span(slide), stride = slide.stride;
    int64_t padding = sherd_max(slide.padding, (span - stride) / 2);
    if (!sherd_refines_grid(node))
        return (struct sherd_range){cells.first * stride - padding,
                                    (cells.end - 1) * stride - padding + span};
    return (struct sherd_range){floor_div(cells.first + padding - span + stride, stride),
                                floor_div(cells.end - 1 + padding, stride) + 1};
}

/* Follows the outputs of the smallest block back to the inputs. */
static int64_t find_reach(const struct sherd_graph *graph, int axis, int64_t alignment, struct reach *reaches)
{
    struct reach *last = &reaches[graph->output];
    last->needed = (struct sherd_range){0, alignment / last->inputs * last->cells};
    last->is_needed = true;
    for (int id = graph->output; id > 0; id--) {
        const struct sherd_graph_node *node = &graph->nodes[id];
        struct sherd_range own = reaches[id].needed;
        if (!reaches[id].is_needed)
            continue;
        if (own.first < -FARTHEST || own.end > FARTHEST || node->kind == SHERD_NODE_FLATTENING ||
            (node->kind == SHERD_NODE_GROUP_NORM && node->dimensions > 0))
            return FARTHEST;
        if (node->kind == SHERD_NODE_SOURCE)
            return sherd_max(sherd_max(-own.first, own.end - alignment), 0);
        struct sherd_range cells = look_back(node, axis, own);
        for (int i = 0; i < SHERD_NODE_INPUTS; i++) {
            struct reach *input = &reaches[node->inputs[i]];
            struct sherd_range known = input->is_needed ? input->needed : cells;
            input->needed =
                (struct sherd_range){sherd_min(known.first, cells.first), sherd_max(known.end, cells.end)};
            input->is_needed = true;
        }
    }
    return 0;
}

int sherd_graph_find_halo(const struct sherd_graph *graph, int64_t *halo, int64_t *alignment)
{
    struct reach *reaches = calloc((size_t)graph->node_count, sizeof *reaches);
    if (!reaches)
        return OUT_OF_MEMORY();
    int64_t farthest = 0;
    *alignment = 1;
    for (int axis = 0; axis < SHERD_AXES; axis++) {
        int64_t own = find_ratios(graph, axis, reaches);
        *alignment = common_multiple(*alignment, own);
        farthest = sherd_max(farthest, own < FARTHEST ? find_reach(graph, axis, own, reaches) : FARTHEST);
    }
    free(reaches);
    *halo = farthest < FARTHEST ? sherd_round_up(farthest, *alignment) : -1;
    return 0;
}
