#include "models/graph/operations.h"

#include "models/graph/ends.h"
#include "models/graph/fields.h"
#include "models/graph/head.h"
#include "models/graph/linear.h"
#include "models/support.h"

static int64_t element_count(const struct sherd_graph_call *call)
{
    return call->rows * call->node->shape.width * call->cells;
}

/* ---- Elementwise ---- */

static bool add_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    struct sherd_shape x = sherd_input_shape(graph, node, 0);
    node->shape = (struct sherd_shape){x.rows, x.width, SHERD_WORKING};
    return x.type != SHERD_I32 && sherd_input_fits(graph, node, 1, x.rows, x.width);
}

static int add_forward(const struct sherd_graph_call *call)
{
    return RUN(call, sum, sum, element_count(call), call->x[0], call->x[1], call->y);
}

static bool activation_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    return add_shape(graph, node) && sherd_input_shape(graph, node, 0).type == SHERD_WORKING;
}

static int activation_forward(const struct sherd_graph_call *call)
{
    return RUN(call, activate, nonlinearity, element_count(call), call->node->function, call->x[0],
               call->x[1], .y = call->y, .parameter = call->node->parameter);
}

static int activation_backward(const struct sherd_graph_call *call)
{
    return RUN(call, activate_backward, nonlinearity, element_count(call), call->node->function, call->x[0],
               call->x[1], .dy = call->dy, .dx = call->dx[0], .dfactor = call->dx[1],
               .parameter = call->node->parameter);
}

/* result = scale a b + shift + base */
static int combine(const struct sherd_graph_call *call, double scale, double shift, struct sherd_matrix a,
                   struct sherd_matrix b, struct sherd_matrix base, struct sherd_matrix result)
{
    return RUN(call, combine, combination, call->rows, result.stride, scale, shift, a, b, base, result);
}

static const struct sherd_matrix none;

static int affine_forward(const struct sherd_graph_call *call)
{
    return combine(call, call->node->affine.scale, call->node->affine.shift, call->x[0], none, call->x[1],
                   call->y);
}

static int affine_backward(const struct sherd_graph_call *call)
{
    return combine(call, call->node->affine.scale, 0, call->dy, none, call->base, call->dx[0]);
}

static int multiply_forward(const struct sherd_graph_call *call)
{
    return combine(call, 1, 0, call->x[0], call->x[1], none, call->y);
}

static int multiply_backward(const struct sherd_graph_call *call)
{
    TRY(combine(call, 1, 0, call->dy, call->x[1], call->base, call->dx[0]));
    return combine(call, 1, 0, call->dy, call->x[0], none, call->dx[1]);
}

/* ---- Embeddings ---- */

static bool are_ids(struct sherd_shape shape)
{
    return shape.type == SHERD_I32 && shape.rows == SHERD_PER_TOKEN && shape.width == 1;
}

static bool embedding_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    node->shape =
        (struct sherd_shape){SHERD_PER_TOKEN, graph->weights[node->weights[0]].columns, SHERD_WORKING};
    return are_ids(sherd_input_shape(graph, node, 0)) &&
           sherd_input_fits(graph, node, 1, SHERD_PER_TOKEN, node->shape.width) &&
           (!node->inputs[2] || are_ids(sherd_input_shape(graph, node, 2)));
}

static void embedding_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    needs->workload = (struct sherd_workload){.table_width = call->weight->columns, .tokens = call->rows};
}

static int embedding_forward(const struct sherd_graph_call *call)
{
    return RUN(call, embed, embedding, call->rows, call->weight->columns, call->piece.first,
               sherd_range_size(call->piece), call->x[0].data, .table = call->w[0], .base = call->x[1],
               .y = call->y);
}

static int embedding_backward(const struct sherd_graph_call *call)
{
    return RUN(call, embed_backward, embedding, call->rows, call->weight->columns, call->piece.first,
               sherd_range_size(call->piece), call->x[call->node->inputs[2] ? 2 : 0].data, .dy = call->dy,
               .dtable = call->dw[0], .add = call->adds);
}

/* ---- Norms ---- */

static bool norm_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    int64_t width = graph->weights[node->weights[0]].rows;
    node->shape = sherd_input_shape(graph, node, 0);
    return node->shape.type == SHERD_WORKING && width > 0 && node->shape.width % width == 0 &&
           (!node->weights[1] || graph->weights[node->weights[1]].rows == width);
}

static void norm_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    int64_t per_row = call->node->shape.width / call->weight->rows;
    needs->saved = (double)call->rows * (double)per_row * 2 *
                   (double)sherd_type_size(sherd_arithmetic_type(call->machine));
    needs->workload.norm_width = call->weight->rows;
}

static struct sherd_norm norm_of(const struct sherd_graph_call *call)
{
    return (struct sherd_norm){.rows = element_count(call) / call->weight->rows,
                               .width = call->weight->rows,
                               .centred = call->node->weights[1] != 0,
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

static int norm_forward(const struct sherd_graph_call *call)
{
    struct sherd_norm norm = norm_of(call);
    return call->machine->processor.ops->norm(&call->machine->processor, &norm);
}

static int norm_backward(const struct sherd_graph_call *call)
{
    struct sherd_norm norm = norm_of(call);
    return call->machine->processor.ops->norm_backward(&call->machine->processor, &norm);
}

/* ---- Rotary positions ---- */

static bool rotation_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    struct sherd_shape table = sherd_input_shape(graph, node, 1);
    node->shape = sherd_input_shape(graph, node, 0);
    return sherd_input_fits(graph, node, 0, SHERD_PER_TOKEN, node->shape.width) && table.type == SHERD_F32 &&
           table.rows == SHERD_PER_POSITION && table.width % 2 == 0 && node->shape.width % table.width == 0;
}

static int rotate(const struct sherd_graph_call *call, bool back, struct sherd_matrix x,
                  struct sherd_matrix y)
{
    int64_t depth = sherd_input_shape(call->graph, call->node, 1).width;
    return RUN(call, rotate, rotation, call->rows, call->batch.length, call->node->shape.width / depth, depth,
               call->x[1].data, back, x, y);
}

static int rotation_forward(const struct sherd_graph_call *call)
{
    return rotate(call, false, call->x[0], call->y);
}

static int rotation_backward(const struct sherd_graph_call *call)
{
    return rotate(call, true, call->dy, call->dx[0]);
}

/* ---- Attention ---- */

static bool attention_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    int64_t queries = node->attention.heads * node->attention.depth;
    int64_t keys = node->attention.groups * node->attention.depth;
    node->shape = (struct sherd_shape){SHERD_PER_TOKEN, queries, SHERD_WORKING};
    return keys > 0 && queries % keys == 0 && !node->inputs[1] == !node->inputs[2] &&
           sherd_input_fits(graph, node, 0, SHERD_PER_TOKEN,
                            node->inputs[1] ? queries : queries + 2 * keys) &&
           sherd_input_fits(graph, node, 1, SHERD_PER_TOKEN, keys) &&
           sherd_input_fits(graph, node, 2, SHERD_PER_TOKEN, keys);
}

static struct sherd_attention_shape attention_sizes(const struct sherd_graph_call *call)
{
    return (struct sherd_attention_shape){call->batch.samples, call->batch.length,
                                          call->node->attention.heads, call->node->attention.groups,
                                          call->node->attention.depth};
}

static void attention_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    needs->saved = (double)call->rows * (double)call->node->attention.heads * sizeof(float);
    needs->workload.attention = attention_sizes(call);
}

/* The keys are part 1 and the values part 2. */
static struct sherd_matrix part_of(const struct sherd_graph_node *node, const struct sherd_matrix *inputs,
                                   int part)
{
    int64_t heads_before = node->attention.heads + (part - 1) * node->attention.groups;
    return node->inputs[part] ? inputs[part]
                              : sherd_matrix_from(inputs[0], 0, heads_before * node->attention.depth);
}

static struct sherd_attention attention_of(const struct sherd_graph_call *call)
{
    return (struct sherd_attention){.shape = attention_sizes(call),
                                    .q = call->x[0],
                                    .k = part_of(call->node, call->x, 1),
                                    .v = part_of(call->node, call->x, 2),
                                    .y = call->y,
                                    .log_sums = call->saved,
                                    .dy = call->dy,
                                    .dq = call->dx[0],
                                    .dk = part_of(call->node, call->dx, 1),
                                    .dv = part_of(call->node, call->dx, 2),
                                    .one_off = call->purpose == SHERD_TO_PREDICT};
}

static int attention_forward(const struct sherd_graph_call *call)
{
    struct sherd_attention attention = attention_of(call);
    return call->machine->processor.ops->attend(&call->machine->processor, &attention);
}

static int attention_backward(const struct sherd_graph_call *call)
{
    struct sherd_attention attention = attention_of(call);
    return call->machine->processor.ops->attend_backward(&call->machine->processor, &attention);
}

/* ---- The last token of each sample ---- */

static bool last_token_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    node->shape =
        (struct sherd_shape){SHERD_PER_SAMPLE, sherd_input_shape(graph, node, 0).width, SHERD_WORKING};
    return sherd_input_fits(graph, node, 0, SHERD_PER_TOKEN, node->shape.width);
}

static int last_token_forward(const struct sherd_graph_call *call)
{
    for (int64_t sample = 0; sample < call->rows; sample++)
        TRY(RUN(call, sum, sum, call->node->shape.width,
                sherd_matrix_from(call->x[0], (sample + 1) * call->batch.length - 1, 0),
                .y = sherd_matrix_from(call->y, sample, 0)));
    return 0;
}

/* ---- The table ---- */

enum { FIRST = 1, SECOND = 2, THIRD = 4 };

const struct sherd_graph_operation sherd_graph_operations[SHERD_NODE_KINDS] = {
    [SHERD_NODE_INPUT] = {.name = "an input", .is_input = true},
    [SHERD_NODE_ADD] = {"a sum", add_shape, NULL, add_forward, .passes = FIRST | SECOND},
    [SHERD_NODE_LINEAR] = {"a linear layer", sherd_linear_shape, sherd_linear_measure, sherd_linear_forward,
                           sherd_linear_backward, .computes = FIRST, .passes = SECOND, .reads = FIRST,
                           .has_scratch = true, .takes_base = true},
    [SHERD_NODE_EMBEDDING] = {"an embedding", embedding_shape, embedding_measure, embedding_forward,
                              embedding_backward, .passes = SECOND, .reads = FIRST | THIRD},
    [SHERD_NODE_NORM] = {"a norm", norm_shape, norm_measure, norm_forward, norm_backward, .computes = FIRST,
                         .reads = FIRST, .saves = true, .takes_base = true},
    [SHERD_NODE_ACTIVATION] = {"an activation", activation_shape, NULL, activation_forward,
                               activation_backward, .computes = FIRST | SECOND, .reads = FIRST | SECOND},
    [SHERD_NODE_ROTATION] = {"rotary positions", rotation_shape, NULL, rotation_forward, rotation_backward,
                             .computes = FIRST, .reads = SECOND},
    [SHERD_NODE_ATTENTION] = {"attention", attention_shape, attention_measure, attention_forward,
                              attention_backward, .computes = FIRST | SECOND | THIRD,
                              .reads = FIRST | SECOND | THIRD, .reads_output = true, .saves = true},
    [SHERD_NODE_LAST_TOKEN] = {"the last token", last_token_shape, NULL, last_token_forward},
    [SHERD_NODE_HEAD] = {"the head", sherd_head_shape, sherd_head_measure, sherd_head_forward,
                         sherd_head_backward, .computes = FIRST, .reads = FIRST | SECOND, .saves = true,
                         .has_scratch = true, .is_loss = true},
    [SHERD_NODE_AFFINE] = {"a scale and shift", activation_shape, NULL, affine_forward, affine_backward,
                           .computes = FIRST, .passes = SECOND, .takes_base = true},
    [SHERD_NODE_MULTIPLY] = {"a product", activation_shape, NULL, multiply_forward, multiply_backward,
                             .computes = FIRST | SECOND, .reads = FIRST | SECOND, .takes_base = true},
    [SHERD_NODE_CONVOLUTION] = {"a convolution", sherd_convolution_shape, sherd_convolution_measure,
                                sherd_convolution_forward, sherd_convolution_backward, sherd_window_regrid,
                                .computes = FIRST, .reads = FIRST, .takes_base = true},
    [SHERD_NODE_RESAMPLING] = {"a change of grid", activation_shape, NULL, sherd_resampling_forward,
                               sherd_resampling_backward, sherd_window_regrid, .computes = FIRST,
                               .reads = FIRST, .takes_base = true},
    [SHERD_NODE_GROUP_NORM] = {"a group norm", sherd_group_norm_shape, sherd_group_norm_measure,
                               sherd_group_norm_forward, sherd_group_norm_backward, .computes = FIRST,
                               .reads = FIRST, .saves = true, .takes_base = true},
    [SHERD_NODE_CONCATENATION] = {"a concatenation", sherd_concatenation_shape, NULL,
                                  sherd_concatenation_forward, sherd_concatenation_backward,
                                  .computes = FIRST | SECOND, .takes_base = true},
    [SHERD_NODE_FLATTENING] = {"a flattening", sherd_flattening_shape, NULL, add_forward, NULL,
                               sherd_flattening_regrid, .passes = FIRST},
    [SHERD_NODE_SOURCE] = {"a source", NULL, sherd_source_measure, sherd_source_forward,
                           sherd_source_backward, .is_input = true, .has_scratch = true},
    [SHERD_NODE_DELIVERY] = {"the outputs", sherd_end_shape, sherd_delivery_measure, sherd_delivery_forward,
                             .has_scratch = true},
    [SHERD_NODE_SCORE] = {"the loss", sherd_score_shape, NULL, sherd_score_pass, sherd_score_pass,
                          .computes = FIRST, .reads = FIRST | SECOND | THIRD, .is_loss = true},
    [SHERD_NODE_SEED] = {"the caller's loss", sherd_end_shape, NULL, NULL, sherd_seed_backward,
                         .computes = FIRST, .reads = SECOND, .is_loss = true},
};
