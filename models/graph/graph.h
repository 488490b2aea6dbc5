/* A network as data: nodes in the order of computing, and the weights that they use. Each node has one value,
   which later nodes name by the node's number. Nodes and weights count from 1, so that 0 can stand for none.
 */
#ifndef SHERD_MODELS_GRAPH_GRAPH_H
#define SHERD_MODELS_GRAPH_GRAPH_H

#include "base/arith.h"
#include "models/ops/arguments.h"

/* Each node's inputs and weights, of which those in brackets are optional. */
enum sherd_node_kind {
    SHERD_NODE_INPUT,     /* an array in host memory, as it is */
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
    SHERD_NODE_AFFINE,     /* x, [a term to add] */
    SHERD_NODE_MULTIPLY,   /* a, b */

    /* These, the sum, the activations and the two above also take values with a grid. */
    SHERD_NODE_CONVOLUTION,   /* x; filters, [a bias] */
    SHERD_NODE_RESAMPLING,    /* x */
    SHERD_NODE_GROUP_NORM,    /* x; [a gain], [a bias] */
    SHERD_NODE_CONCATENATION, /* a, b */
    SHERD_NODE_FLATTENING,    /* x */

    SHERD_NODE_SOURCE, /* one of the caller's arrays, converted; the inputs' gradient goes back to the caller
                        */
    SHERD_NODE_DELIVERY, /* outputs, which go to the caller */
    SHERD_NODE_SCORE,    /* outputs, targets, [weights]; its value is the totals of struct sherd_score */
    SHERD_NODE_SEED,     /* outputs, their gradient; it stands for the caller's own loss */
    SHERD_NODE_KINDS
};

/* The size of a batch. A sample that is no sequence has the length 1. */
struct sherd_batch {
    int64_t samples, length;
};

/* What a value has a row for. */
enum sherd_rows { SHERD_PER_TOKEN, SHERD_PER_SAMPLE, SHERD_PER_POSITION, SHERD_PER_BATCH };

struct sherd_shape {
    enum sherd_rows rows;
    int64_t width;
    int type; /* SHERD_WORKING stands for the processor's activation type, and SHERD_F32 for its arithmetic's
               */
};

/* A value with a grid has that many cells for each of its `width` channels. Grids change from batch to batch.
 */
struct sherd_grid {
    int64_t cells[SHERD_AXES];
};

#define SHERD_NO_GRID ((struct sherd_grid){{1, 1, 1}})

/* A window along one axis, on a grid of any size. */
struct sherd_slide {
    int taps, stride, dilation, padding;
    int extra; /* at the far end: more padding, or more cells of a transposed convolution's result */
};

/* The arrays that a network's caller may pass. */
enum sherd_role {
    SHERD_ROLE_INPUTS,
    SHERD_ROLE_TARGETS,
    SHERD_ROLE_WEIGHTS,
    SHERD_ROLE_D_OUTPUTS,
    SHERD_ROLE_OUTPUTS, /* this one and the next are written */
    SHERD_ROLE_D_INPUTS,
    SHERD_ROLES
};

enum { SHERD_NODE_INPUTS = 3, SHERD_NODE_WEIGHTS = 2 };

struct sherd_graph_node {
    enum sherd_node_kind kind;
    int inputs[SHERD_NODE_INPUTS], weights[SHERD_NODE_WEIGHTS];
    union {
        int array; /* an input's number among the run's arrays */
        struct {
            enum sherd_role role;
            int like; /* the node whose grid it has, or 0 for the batch's */
        } source;
        struct {
            bool inputs_first; /* the matrix is [inputs][outputs], as GPT-2's are, and not PyTorch's way */
            bool gives_fp32;
        } linear;
        struct {
            double epsilon;
            int64_t norm_groups;
        };
        struct {
            enum sherd_activation function;
            double parameter;
        };
        struct {
            double scale, shift;
        } affine;
        struct {
            struct sherd_slide axes[SHERD_AXES]; /* nearest cells repeat `stride` times */
            int64_t groups;
            enum sherd_padding padding[SHERD_AXES];
            enum sherd_resampler method;
            bool transposed, rounds_up;
        } window;
        struct {
            int64_t heads, groups, depth;
        } attention;
        struct {
            enum sherd_loss loss;
            double delta;
        };
    };
    struct sherd_shape shape; /* given for an input, a source or a flattening, and derived for the others */
    int dimensions;           /* of its grid; given for a source */
    const char *name;         /* for messages about grids; it is not the graph's to free */
    int block;
};

/* A vector has one column. Where a weight is cut, piece i has the rows from i * piece_rows, in the i-th unit
   from `unit`. */
struct sherd_graph_weight {
    char *name;
    int64_t rows, columns;
    bool is_vector;
    int ndim; /* filters have a shape of their own, and are never cut */
    int64_t shape[2 + SHERD_AXES];
    int flags;        /* of sherd_add_tensor */
    int distribution; /* these two are sherd_init_random's */
    double scale;

    int tensor, unit;
    int64_t piece_rows;
    const void *values; /* in place of a tensor, where there is no engine */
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
    int output, loss, seed;                    /* nodes; the last may be 0 */
    int status;                                /* of the first addition that failed */
};

static inline int64_t sherd_row_count(enum sherd_rows rows, struct sherd_batch batch)
{
    return rows == SHERD_PER_TOKEN    ? batch.samples * batch.length
           : rows == SHERD_PER_SAMPLE ? batch.samples
           : rows == SHERD_PER_BATCH  ? 1
                                      : batch.length;
}

/* Of one node, where `grids` has each node's or is NULL. */
static inline int64_t sherd_cell_count(const struct sherd_grid *grids, int id)
{
    return grids ? grids[id].cells[0] * grids[id].cells[1] * grids[id].cells[2] : 1;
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
