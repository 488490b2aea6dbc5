#include "models/graph/fields.h"

#include <stdio.h>

#include "models/support.h"

struct sherd_grid_text sherd_grid_text(struct sherd_grid grid, int dimensions)
{
    struct sherd_grid_text result = {""};
    size_t length = 0;
    for (int axis = SHERD_AXES - dimensions; axis < SHERD_AXES; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%lld",
                                   length ? " x " : "", (long long)grid.cells[axis]);
    return result;
}

/* A long operation leaves the engine's messages and files in need of attention. */
static int and_progress(const struct sherd_graph_call *call, int status)
{
    sherd_engine *engine = call->machine->processor.engine;
    return status || !engine ? status : sherd_progress(engine);
}

/* ---- Windows ---- */

/* Less than 1 if the window does not fit. */
static int64_t cells_after(const struct sherd_graph_node *node, struct sherd_slide slide, int64_t cells)
{
    int64_t span = sherd_slide_span(slide), padding = slide.padding;
    if (sherd_refines_grid(node))
        return (cells - 1) * slide.stride - 2 * padding + span + slide.extra;
    int64_t room = cells + 2 * padding + slide.extra - span + (node->window.rounds_up ? slide.stride - 1 : 0);
    if (room < 0)
        return 0;
    int64_t last = room / slide.stride;
    return last + 1 - (node->window.rounds_up && last * slide.stride >= cells + padding);
}

int sherd_window_regrid(const struct sherd_graph *graph, const struct sherd_graph_node *node,
                        struct sherd_grid *grid)
{
    (void)graph;
    struct sherd_grid input = *grid;
    for (int axis = 0; axis < SHERD_AXES; axis++) {
        struct sherd_slide slide = node->window.axes[axis];
        int64_t borrowed = slide.padding + slide.extra + (node->window.padding[axis] == SHERD_PAD_REFLECT);
        grid->cells[axis] = cells_after(node, slide, input.cells[axis]);
        if (grid->cells[axis] < 1 ||
            (node->window.padding[axis] != SHERD_PAD_ZEROS && borrowed > input.cells[axis]))
            return FAIL(SHERD_ERR_ARGUMENT,
                        "%s gets the grid %s, which is too small for its %s; pass a larger one", node->name,
                        sherd_grid_text(input, node->dimensions).text,
                        grid->cells[axis] < 1 ? "kernel" : "padding");
    }
    return 0;
}

static void find_windows(const struct sherd_graph_call *call, struct sherd_window *windows)
{
    const struct sherd_graph_node *node = call->node;
    for (int axis = 0; axis < SHERD_AXES; axis++) {
        struct sherd_slide slide = node->window.axes[axis];
        windows[axis] = (struct sherd_window){.input = call->grids[node->inputs[0]].cells[axis],
                                              .output = call->grids[node - call->graph->nodes].cells[axis],
                                              .taps = slide.taps,
                                              .stride = slide.stride,
                                              .dilation = slide.dilation,
                                              .padding = slide.padding};
    }
}

/* ---- Convolutions ---- */

bool sherd_convolution_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    const struct sherd_graph_weight *filters = &graph->weights[node->weights[0]];
    int64_t first = filters->shape[0], second = filters->shape[1] * node->window.groups;
    node->shape =
        (struct sherd_shape){SHERD_PER_SAMPLE, node->window.transposed ? second : first, SHERD_WORKING};
    return node->dimensions > 0 && filters->ndim == 2 + node->dimensions &&
           sherd_input_fits(graph, node, 0, SHERD_PER_SAMPLE, node->window.transposed ? first : second) &&
           (!node->weights[1] || graph->weights[node->weights[1]].rows == node->shape.width);
}

static struct sherd_convolution convolution_of(const struct sherd_graph_call *call)
{
    const struct sherd_graph_node *node = call->node;
    const enum sherd_padding *padding = node->window.padding;
    struct sherd_convolution convolution = {.shape = {.samples = call->rows,
                                                      .inputs = sherd_input_shape(call->graph, node, 0).width,
                                                      .outputs = node->shape.width,
                                                      .groups = node->window.groups,
                                                      .padding = {padding[0], padding[1], padding[2]},
                                                      .transposed = node->window.transposed},
                                            .x = call->x[0],
                                            .weights = call->w[0],
                                            .bias = call->w[1],
                                            .y = call->y,
                                            .dy = call->dy,
                                            .base = call->base,
                                            .dx = call->dx[0],
                                            .dweights = call->dw[0],
                                            .dbias = call->dw[1]};
    find_windows(call, convolution.shape.axes);
    return convolution;
}

void sherd_convolution_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    const struct sherd_processor *processor = &call->machine->processor;
    struct sherd_convolution convolution = convolution_of(call);
    if (call->rows > 0)
        needs->workload.convolution_bytes = processor->ops->convolution_bytes(processor, &convolution.shape);
}

int sherd_convolution_forward(const struct sherd_graph_call *call)
{
    const struct sherd_processor *processor = &call->machine->processor;
    struct sherd_convolution convolution = convolution_of(call);
    return and_progress(call, processor->ops->convolve(processor, &convolution));
}

int sherd_convolution_backward(const struct sherd_graph_call *call)
{
    const struct sherd_processor *processor = &call->machine->processor;
    struct sherd_convolution convolution = convolution_of(call);
    return and_progress(call, processor->ops->convolve_backward(processor, &convolution));
}

/* ---- Pooling and upsampling ---- */

static struct sherd_resampling resampling_of(const struct sherd_graph_call *call)
{
    struct sherd_resampling resampling = {.planes = call->rows * call->node->shape.width,
                                          .method = call->node->window.method,
                                          .x = call->x[0],
                                          .y = call->y,
                                          .dy = call->dy,
                                          .base = call->base,
                                          .dx = call->dx[0]};
    find_windows(call, resampling.axes);
    return resampling;
}

int sherd_resampling_forward(const struct sherd_graph_call *call)
{
    struct sherd_resampling resampling = resampling_of(call);
    return call->machine->processor.ops->resample(&call->machine->processor, &resampling);
}

int sherd_resampling_backward(const struct sherd_graph_call *call)
{
    struct sherd_resampling resampling = resampling_of(call);
    return call->machine->processor.ops->resample_backward(&call->machine->processor, &resampling);
}

/* ---- Group norms ---- */

bool sherd_group_norm_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    node->shape = sherd_input_shape(graph, node, 0);
    bool fits = node->shape.type == SHERD_WORKING && node->shape.width % node->norm_groups == 0;
    for (int i = 0; i < SHERD_NODE_WEIGHTS; i++)
        fits &= !node->weights[i] || graph->weights[node->weights[i]].rows == node->shape.width;
    return fits;
}

void sherd_group_norm_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    needs->saved = (double)call->rows * (double)call->node->norm_groups * 2 * sizeof(double);
    needs->workload.norm_planes = call->rows * call->node->shape.width;
}

static struct sherd_group_norm group_norm_of(const struct sherd_graph_call *call)
{
    return (struct sherd_group_norm){.samples = call->rows,
                                     .channels = call->node->shape.width,
                                     .cells = call->cells,
                                     .groups = call->node->norm_groups,
                                     .epsilon = call->node->epsilon,
                                     .x = call->x[0],
                                     .gain = call->w[0],
                                     .bias = call->w[1],
                                     .y = call->y,
                                     .moments = call->saved,
                                     .dy = call->dy,
                                     .base = call->base,
                                     .dx = call->dx[0],
                                     .dgain = call->dw[0],
                                     .dbias = call->dw[1]};
}

int sherd_group_norm_forward(const struct sherd_graph_call *call)
{
    struct sherd_group_norm norm = group_norm_of(call);
    return call->machine->processor.ops->group_norm(&call->machine->processor, &norm);
}

int sherd_group_norm_backward(const struct sherd_graph_call *call)
{
    struct sherd_group_norm norm = group_norm_of(call);
    return call->machine->processor.ops->group_norm_backward(&call->machine->processor, &norm);
}

/* ---- Concatenation and flattening ---- */

bool sherd_concatenation_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    struct sherd_shape a = sherd_input_shape(graph, node, 0), b = sherd_input_shape(graph, node, 1);
    node->shape = (struct sherd_shape){a.rows, a.width + b.width, SHERD_WORKING};
    return a.type == SHERD_WORKING && node->inputs[1] && sherd_input_fits(graph, node, 1, a.rows, b.width);
}

static int copy_columns(const struct sherd_graph_call *call, int64_t columns, struct sherd_matrix from,
                        struct sherd_matrix base, struct sherd_matrix to)
{
    return RUN(call, combine, combination, call->rows, columns, .scale = 1, .a = from, .base = base, .y = to);
}

int sherd_concatenation_forward(const struct sherd_graph_call *call)
{
    const struct sherd_matrix none = {0}, *x = call->x;
    TRY(copy_columns(call, x[0].stride, x[0], none, call->y));
    return copy_columns(call, x[1].stride, x[1], none, sherd_matrix_from(call->y, 0, x[0].stride));
}

int sherd_concatenation_backward(const struct sherd_graph_call *call)
{
    const struct sherd_matrix none = {0}, *dx = call->dx;
    TRY(copy_columns(call, dx[0].stride, call->dy, call->base, dx[0]));
    return copy_columns(call, dx[1].stride, sherd_matrix_from(call->dy, 0, dx[0].stride), none, dx[1]);
}

bool sherd_flattening_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    struct sherd_shape x = sherd_input_shape(graph, node, 0);
    bool has_grid = node->dimensions > 0;
    node->dimensions = 0;
    return x.type == SHERD_WORKING &&
           (has_grid ? node->shape.width % x.width == 0 : node->shape.width == x.width);
}

int sherd_flattening_regrid(const struct sherd_graph *graph, const struct sherd_graph_node *node,
                            struct sherd_grid *grid)
{
    const struct sherd_graph_node *input = &graph->nodes[node->inputs[0]];
    int64_t cells = node->shape.width / input->shape.width;
    if (sherd_cell_count(grid, 0) == cells)
        return 0;
    return FAIL(
        SHERD_ERR_ARGUMENT,
        "%s gets the grid %s, but its out_features are for %lld cells; pass the grid that it was made for",
        node->name, sherd_grid_text(*grid, input->dimensions).text, (long long)cells);
}
