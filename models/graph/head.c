/* The work lies on a grid: chunks of tokens by tiles of the vocabulary. No slope is known until all of its
   token's logits have been folded.

   With the matrix whole, each chunk is folded and differentiated at once. With the matrix cut, the forward
   pass folds every piece first, and the backward pass needs the logits again: they are kept if the batch is
   one chunk, and otherwise computed anew. Every sum has the same order in all these ways. */
#include "models/graph/head.h"

#include <math.h>

#include "models/graph/tiles.h"

bool sherd_head_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    struct sherd_shape labels = sherd_input_shape(graph, node, 1);
    node->shape = (struct sherd_shape){SHERD_PER_TOKEN, 1, SHERD_F32};
    return sherd_input_fits(graph, node, 0, SHERD_PER_TOKEN, graph->weights[node->weights[0]].columns) &&
           labels.type == SHERD_I32 && labels.rows == SHERD_PER_TOKEN && labels.width == 1;
}

/* ---- Memory ---- */

static bool is_cut(const struct sherd_graph_call *call)
{
    return sherd_count_pieces(call->weight) > 1;
}

static bool keeps_logits(const struct sherd_graph_call *call)
{
    return call->purpose == SHERD_TO_TRAIN && is_cut(call) && call->most_rows <= call->machine->logit_rows;
}

static int64_t logit_stride(const struct sherd_graph_call *call)
{
    return sherd_round_up(keeps_logits(call) ? call->weight->rows : sherd_most_piece_rows(call),
                          SHERD_ROUND_ROWS);
}

/* What is saved is the softmaxes and then any kept logits. The scratch has any other logits, and then the
   fp32 sums that 16-bit gradients need: the input's, and the piece's if there are several chunks. */
struct sizes {
    double softmaxes, kept_logits, logits, input_sums, piece_sums;
};

static double array_bytes(int64_t rows, int64_t columns, int64_t size)
{
    return ceil((double)rows * (double)columns * (double)size / SHERD_ARRAY_ALIGNMENT) *
           SHERD_ARRAY_ALIGNMENT;
}

static struct sizes sizes_of(const struct sherd_graph_call *call)
{
    const struct sherd_processor *processor = &call->machine->processor;
    int64_t rows = call->most_rows, chunk = call->machine->logit_rows, width = call->weight->columns;
    struct sizes sizes = {.softmaxes = array_bytes(rows, 1, sizeof(struct sherd_softmax))};
    *(keeps_logits(call) ? &sizes.kept_logits : &sizes.logits) =
        array_bytes(sherd_min(rows, chunk), logit_stride(call), sherd_type_size(processor->activation_type));
    if (processor->activation_type != SHERD_F32)
        sizes.input_sums = array_bytes(rows, width, sizeof(float));
    if (processor->working_type != SHERD_F32 && rows > chunk && !(call->weight->flags & SHERD_FROZEN))
        sizes.piece_sums = array_bytes(sherd_most_piece_rows(call), width, sizeof(float));
    return sizes;
}

void sherd_head_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    struct sizes sizes = sizes_of(call);
    needs->saved = sizes.softmaxes + sizes.kept_logits;
    needs->forward_scratch = sizes.logits;
    needs->backward_scratch = sizes.logits + sizes.input_sums + sizes.piece_sums;
    needs->workload.tile_elements = sherd_most_tile_elements(call);
}

/* `gradient` itself, or its sums at that offset in the scratch if they have a size. */
static struct sherd_matrix sums_for(const struct sherd_graph_call *call, struct sherd_matrix gradient,
                                    double offset, double bytes)
{
    if (!gradient.data || bytes == 0)
        return gradient;
    return (struct sherd_matrix){(char *)call->scratch + (int64_t)offset, SHERD_F32, gradient.stride};
}

/* ---- One cell of the grid ---- */

/* A GPU is slow on a whole product if one of its sizes is odd, so a vocabulary's odd end is a tile by itself.
 */
static struct sherd_range tile_from(const struct sherd_graph_call *call, int64_t first)
{
    struct sherd_range tile = sherd_tile_from(call, first);
    if (sherd_range_size(tile) > SHERD_ROUND_ROWS)
        tile.end -= sherd_range_size(tile) % SHERD_ROUND_ROWS;
    return tile;
}

static struct sherd_range chunk_from(const struct sherd_graph_call *call, int64_t first)
{
    return (struct sherd_range){first, sherd_min(first + call->machine->logit_rows, call->rows)};
}

static struct sherd_logits cell_of(const struct sherd_graph_call *call, struct sherd_range chunk,
                                   struct sherd_range tile)
{
    bool kept = keeps_logits(call);
    struct sherd_matrix logits = {kept ? (char *)call->saved + (int64_t)sizes_of(call).softmaxes
                                       : call->scratch,
                                  call->machine->processor.activation_type, logit_stride(call)};
    return (struct sherd_logits){
        .rows = sherd_range_size(chunk),
        .first = tile.first,
        .count = sherd_range_size(tile),
        .logits = sherd_matrix_from(logits, 0, tile.first - (kept ? 0 : call->piece.first)),
        .labels = (const int32_t *)call->x[1].data + chunk.first,
        .softmaxes = (struct sherd_softmax *)call->saved + chunk.first,
        .losses = (float *)call->y.data + chunk.first,
        .factor = (float)call->factor};
}

static int compute_logits(const struct sherd_graph_call *call, struct sherd_range chunk,
                          struct sherd_range tile)
{
    struct sherd_logits cell = cell_of(call, chunk, tile);
    return sherd_multiply(call, (struct sherd_product){.m = cell.rows,
                                                       .n = cell.count,
                                                       .k = call->weight->columns,
                                                       .a = sherd_matrix_from(call->x[0], chunk.first, 0),
                                                       .b = sherd_tile_of(call, call->w[0], tile),
                                                       .transpose_b = true,
                                                       .c = cell.logits});
}

static int fold_chunk(const struct sherd_graph_call *call, struct sherd_range chunk)
{
    const struct sherd_processor *processor = &call->machine->processor;
    for (struct sherd_range tile = tile_from(call, call->piece.first); tile.first < tile.end;
         tile = tile_from(call, tile.end)) {
        struct sherd_logits cell = cell_of(call, chunk, tile);
        TRY(compute_logits(call, chunk, tile));
        TRY(processor->ops->fold_logits(processor, &cell));
    }
    return 0;
}

/* Either gradient may be absent. */
static int differentiate_cell(const struct sherd_graph_call *call, struct sherd_range chunk,
                              struct sherd_range tile, struct sherd_matrix dx, struct sherd_matrix dw)
{
    const struct sherd_processor *processor = &call->machine->processor;
    const struct sherd_matrix none = {0};
    struct sherd_logits cell = cell_of(call, chunk, tile);
    if (is_cut(call) && !keeps_logits(call))
        TRY(compute_logits(call, chunk, tile));
    if (!(keeps_logits(call) && call->is_deferred))
        TRY(processor->ops->logits_backward(processor, &cell));

    dx = sherd_matrix_from(dx, chunk.first, 0);
    if (dx.data)
        TRY(sherd_multiply(call, (struct sherd_product){.m = cell.rows,
                                                        .n = call->weight->columns,
                                                        .k = cell.count,
                                                        .a = cell.logits,
                                                        .b = sherd_tile_of(call, call->w[0], tile),
                                                        .c = dx,
                                                        .base = tile.first > 0 ? dx : none}));
    dw = sherd_tile_of(call, dw, tile);
    if (!dw.data)
        return 0;
    return sherd_multiply(call, (struct sherd_product){.m = cell.count,
                                                       .n = call->weight->columns,
                                                       .k = cell.rows,
                                                       .a = cell.logits,
                                                       .transpose_a = true,
                                                       .b = sherd_matrix_from(call->x[0], chunk.first, 0),
                                                       .c = dw,
                                                       .base = chunk.first > 0 ? dw : none});
}

/* ---- The passes ---- */

int sherd_head_forward(const struct sherd_graph_call *call)
{
    for (struct sherd_range chunk = chunk_from(call, 0); chunk.first < chunk.end;
         chunk = chunk_from(call, chunk.end))
        TRY(fold_chunk(call, chunk));
    return 0;
}

/* A loss is the first node to go backward, so it never adds to a gradient. */
int sherd_head_backward(const struct sherd_graph_call *call)
{
    struct sizes sizes = sizes_of(call);
    struct sherd_matrix dx = sums_for(call, call->dx[0], sizes.logits, sizes.input_sums);
    struct sherd_matrix dw = sums_for(call, call->dw[0], sizes.logits + sizes.input_sums, sizes.piece_sums);
    for (struct sherd_range chunk = chunk_from(call, 0); chunk.first < chunk.end;
         chunk = chunk_from(call, chunk.end)) {
        if (!is_cut(call))
            TRY(fold_chunk(call, chunk));
        for (struct sherd_range tile = tile_from(call, call->piece.first); tile.first < tile.end;
             tile = tile_from(call, tile.end))
            TRY(differentiate_cell(call, chunk, tile, dx, dw));
    }
    int64_t width = call->weight->columns;
    if (dw.data != call->dw[0].data)
        TRY(RUN(call, sum, sum, sherd_range_size(call->piece) * width, dw, .y = call->dw[0]));
    if (dx.data != call->dx[0].data && call->piece.end == call->weight->rows)
        TRY(RUN(call, sum, sum, call->rows * width, dx, .y = call->dx[0]));
    return 0;
}
