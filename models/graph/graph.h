/* A network as data: nodes in the order of computing, and the weights that they use. Each node has one value,
   which later nodes name by the node's number. Nodes and weights count from 1, so that 0 can stand for none.
 */
#ifndef SHERD_MODELS_GRAPH_GRAPH_H
#define SHERD_MODELS_GRAPH_GRAPH_H

#include "base/arith.h"
#include "models/ops/arguments.h"

/* Each node's inputs and weights, of which those in brackets are optional. */
enum sherd_node_kind {
    SHERD_NODE_INPUT,     /* one of the caller's arrays */
    SHERD_NODE_ADD,       /* a, [b]; alone, a is only converted to the activation type */
    SHERD_NODE_LINEAR,    /* x, [a term to add]; a matrix, [a bias] */
    SHERD_NODE_EMBEDDING, /* ids, [a term to add], [the ids again, negative where no gradient is due]; a table
                           */
    SHERD_NODE_NORM, /* x; a gain, [a bias, which makes it a layer norm]. A row may be several gains wide */
    SHERD_NODE_ACTIVATION, /* x, [a factor] */
    SHERD_NODE_ROTATION,   /* x, the table of angles */
    SHERD_NODE_ATTENTION,  /* queries, keys, values; or all three side by side */
    SHERD_NODE_LAST_TOKEN, /* x; it has no backward pass */
    SHERD_NODE_HEAD,       /* x, labels; a matrix. The cross-entropy of a linear layer's outputs */
    SHERD_NODE_COMPARISON, /* outputs, targets */
    SHERD_NODE_KINDS
};

/* The size of a batch. A sample that is no sequence has the length 1. */
struct sherd_batch {
    int64_t samples, length;
};

/* What a value has a row for. */
enum sherd_rows { SHERD_PER_TOKEN, SHERD_PER_SAMPLE, SHERD_PER_POSITION };

struct sherd_shape {
    enum sherd_rows rows;
    int64_t width;
    int type; /* SHERD_WORKING stands for the processor's activation type */
};

enum { SHERD_NODE_INPUTS = 3, SHERD_NODE_WEIGHTS = 2 };

struct sherd_graph_node {
    enum sherd_node_kind kind;
    int inputs[SHERD_NODE_INPUTS], weights[SHERD_NODE_WEIGHTS];
    union {
        int array; /* an input's number among the caller's arrays */
        struct {
            bool inputs_first; /* the matrix is [inputs][outputs], as GPT-2's are, and not PyTorch's way */
            bool gives_fp32;
        } linear;
        float epsilon;
        enum sherd_activation function;
        struct {
            int64_t heads, groups, depth;
        } attention;
        enum sherd_loss loss;
    };
    struct sherd_shape shape; /* given for an input, and derived for the others */
    int block;
};

/* A vector has one column. Where a weight is cut, piece i has the rows from i * piece_rows, in the i-th unit
   from `unit`. */
struct sherd_graph_weight {
    char *name;
    int64_t rows, columns;
    bool is_vector;
    int flags;        /* of sherd_add_tensor */
    int distribution; /* these two are sherd_init_random's */
    double scale;

    int tensor, unit;
    int64_t piece_rows;
    const float *values; /* in place of a tensor, where there is no engine */
};

/* Consecutive nodes whose weights make one unit, if they fit. */
struct sherd_graph_block {
    char *name;
    bool is_recomputed; /* the backward pass computes its values again */
};

struct sherd_graph {
    struct sherd_graph_node *nodes;
    struct sherd_graph_weight *weights;
    struct sherd_graph_block *blocks;
    int node_count, weight_count, block_count; /* each counts number 0 too */
    int output, loss;                          /* nodes; the loss has one column */
    int status;                                /* of the first addition that failed */
};

static inline int64_t sherd_row_count(enum sherd_rows rows, struct sherd_batch batch)
{
    return rows == SHERD_PER_TOKEN    ? batch.samples * batch.length
           : rows == SHERD_PER_SAMPLE ? batch.samples
                                      : batch.length;
}

static inline int sherd_count_pieces(const struct sherd_graph_weight *weight)
{
    return weight->piece_rows ? (int)sherd_ceil_div(weight->rows, weight->piece_rows) : 1;
}

static inline struct sherd_range sherd_piece_rows(const struct sherd_graph_weight *weight, int piece)
{
    int64_t rows = weight->piece_rows ? weight->piece_rows : weight->rows;
    return (struct sherd_range){piece * rows, sherd_min((piece + 1) * rows, weight->rows)};
}

#endif
