/* The matrix W has a row for each output, or with `inputs_first` for each input. So one pass spreads its
   operand over W's rows, and the other folds them together; which is which depends on that order. */
#include "models/graph/linear.h"

#include "models/graph/tiles.h"

bool sherd_linear_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    const struct sherd_graph_weight *matrix = &graph->weights[node->weights[0]];
    enum sherd_rows rows = sherd_input_shape(graph, node, 0).rows;
    int64_t inputs = node->linear.inputs_first ? matrix->rows : matrix->columns;
    int64_t outputs = node->linear.inputs_first ? matrix->columns : matrix->rows;
    node->shape = (struct sherd_shape){rows, outputs, node->linear.gives_fp32 ? SHERD_F32 : SHERD_WORKING};
    return sherd_input_fits(graph, node, 0, rows, inputs) &&
           sherd_input_fits(graph, node, 1, rows, outputs) && !(node->linear.gives_fp32 && node->inputs[1]) &&
           (!node->weights[1] || graph->weights[node->weights[1]].rows == outputs);
}

/* A 16-bit result would be rounded after each product, so several add up in the scratch instead. */
static bool folds_in_scratch(const struct sherd_graph_call *call)
{
    return call->machine->processor.activation_type != sherd_arithmetic_type(call->machine) &&
           sherd_most_tile_elements(call) < call->weight->rows * call->weight->columns;
}

void sherd_linear_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    bool inputs_first = call->node->linear.inputs_first;
    if (folds_in_scratch(call))
        *(inputs_first ? &needs->forward_scratch : &needs->backward_scratch) =
            (double)call->rows * (double)call->weight->columns * sizeof(float);
    needs->workload.tile_elements = sherd_most_tile_elements(call);
    if (call->node->weights[1])
        needs->workload.tile_width = inputs_first ? call->weight->columns : sherd_most_piece_rows(call);
}

/* The piece's columns of: result = operand W^T + base + bias. The bias is the piece's. */
static int spread(const struct sherd_graph_call *call, struct sherd_matrix operand, struct sherd_matrix base,
                  struct sherd_matrix bias, struct sherd_matrix result)
{
    for (struct sherd_range tile = sherd_tile_from(call, call->piece.first); tile.first < tile.end;
         tile = sherd_tile_from(call, tile.end))
        TRY(sherd_multiply(call, (struct sherd_product){
                                     .m = call->rows,
                                     .n = sherd_range_size(tile),
                                     .k = call->weight->columns,
                                     .a = operand,
                                     .b = sherd_tile_of(call, call->w[0], tile),
                                     .transpose_b = true,
                                     .c = sherd_matrix_from(result, 0, tile.first),
                                     .base = sherd_matrix_from(base, 0, tile.first),
                                     .bias = sherd_matrix_from(bias, 0, tile.first - call->piece.first),
                                 }));
    return 0;
}

/* The piece's terms of: result = operand W + base + bias. */
static int fold(const struct sherd_graph_call *call, struct sherd_matrix operand, struct sherd_matrix base,
                struct sherd_matrix bias, struct sherd_matrix result)
{
    const struct sherd_matrix none = {0};
    int64_t columns = call->weight->columns;
    bool in_scratch = folds_in_scratch(call);
    struct sherd_matrix sums = in_scratch ? (struct sherd_matrix){call->scratch, SHERD_F32, columns} : result;
    for (struct sherd_range tile = sherd_tile_from(call, call->piece.first); tile.first < tile.end;
         tile = sherd_tile_from(call, tile.end))
        TRY(sherd_multiply(call, (struct sherd_product){
                                     .m = call->rows,
                                     .n = columns,
                                     .k = sherd_range_size(tile),
                                     .a = sherd_matrix_from(operand, 0, tile.first),
                                     .b = sherd_tile_of(call, call->w[0], tile),
                                     .c = sums,
                                     .base = tile.first > 0 ? sums
                                             : in_scratch   ? none
                                                            : base,
                                     .bias = tile.first > 0 ? none : bias,
                                 }));
    if (!in_scratch || call->piece.end < call->weight->rows)
        return 0;
    return RUN(call, sum, sum, call->rows * columns, sums, base, result);
}

int sherd_linear_forward(const struct sherd_graph_call *call)
{
    return (call->node->linear.inputs_first ? fold : spread)(call, call->x[0], call->x[1], call->w[1],
                                                             call->y);
}

/* The piece's rows of: dW = left^T right. */
static int differentiate_matrix(const struct sherd_graph_call *call, struct sherd_matrix left,
                                struct sherd_matrix right)
{
    for (struct sherd_range tile = sherd_tile_from(call, call->piece.first); tile.first < tile.end;
         tile = sherd_tile_from(call, tile.end)) {
        struct sherd_matrix gradient = sherd_tile_of(call, call->dw[0], tile);
        TRY(sherd_multiply(call, (struct sherd_product){
                                     .m = sherd_range_size(tile),
                                     .n = call->weight->columns,
                                     .k = call->rows,
                                     .a = sherd_matrix_from(left, 0, tile.first),
                                     .transpose_a = true,
                                     .b = right,
                                     .c = gradient,
                                     .base = call->adds ? gradient : (struct sherd_matrix){0},
                                 }));
    }
    return 0;
}

int sherd_linear_backward(const struct sherd_graph_call *call)
{
    bool inputs_first = call->node->linear.inputs_first;
    struct sherd_range outputs = inputs_first ? (struct sherd_range){0, call->weight->columns} : call->piece;
    if (call->dw[1].data)
        TRY(RUN(call, column_sums, column_sums, call->rows, sherd_range_size(outputs),
                sherd_matrix_from(call->dy, 0, outputs.first), call->dw[1], false));
    if (call->dw[0].data)
        TRY(inputs_first ? differentiate_matrix(call, call->x[0], call->dy)
                         : differentiate_matrix(call, call->dy, call->x[0]));
    if (!call->dx[0].data)
        return 0;
    return (inputs_first ? spread : fold)(call, call->dy, call->base, (struct sherd_matrix){0}, call->dx[0]);
}
