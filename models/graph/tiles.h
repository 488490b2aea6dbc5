/* Products take a piece of a weight one tile of whole rows at a time. */
#ifndef SHERD_MODELS_GRAPH_TILES_H
#define SHERD_MODELS_GRAPH_TILES_H

#include "models/graph/call.h"
#include "models/support.h"

/* Products are fastest where their sizes are multiples of this. */
enum { SHERD_ROUND_ROWS = 64 };

/* The most rows of the weight that make a round number within `elements`; at least 1. */
static inline int64_t sherd_rows_within(const struct sherd_graph_weight *weight, int64_t elements)
{
    int64_t rows = sherd_max(elements / weight->columns, 1);
    return rows < SHERD_ROUND_ROWS ? rows : rows / SHERD_ROUND_ROWS * SHERD_ROUND_ROWS;
}

/* The tile that starts at this row of the call's weight; empty at the end of the piece. */
static inline struct sherd_range sherd_tile_from(const struct sherd_graph_call *call, int64_t first)
{
    int64_t rows = sherd_rows_within(call->weight, call->machine->tile_elements);
    return (struct sherd_range){first, sherd_min(first + rows, call->piece.end)};
}

/* A tile's rows of the piece's weights or their gradient. */
static inline struct sherd_matrix sherd_tile_of(const struct sherd_graph_call *call,
                                                struct sherd_matrix piece, struct sherd_range tile)
{
    return sherd_matrix_from(piece, tile.first - call->piece.first, 0);
}

/* The rows of the largest piece. */
static inline int64_t sherd_most_piece_rows(const struct sherd_graph_call *call)
{
    return sherd_piece_rows(call->weight, 0).end;
}

static inline int64_t sherd_most_tile_elements(const struct sherd_graph_call *call)
{
    int64_t rows = sherd_rows_within(call->weight, call->machine->tile_elements);
    return sherd_min(rows, sherd_most_piece_rows(call)) * call->weight->columns;
}

/* A product is long enough for the engine's messages and files to need attention afterwards. */
static inline int sherd_multiply(const struct sherd_graph_call *call, struct sherd_product product)
{
    const struct sherd_processor *processor = &call->machine->processor;
    TRY(processor->ops->product(processor, &product));
    return processor->engine ? sherd_progress(processor->engine) : 0;
}

#endif
