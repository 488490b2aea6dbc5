/* An array in the processor's memory is converted where it lies. One in host memory reaches a GPU through the
   node's scratch. */
#include "models/graph/ends.h"

#include "models/support.h"

/* The value that an array stands for. */
struct field {
    int64_t channels, cells;
};

static struct field own_field(const struct sherd_graph_call *call)
{
    return (struct field){call->node->shape.width, call->cells};
}

static struct field input_field(const struct sherd_graph_call *call)
{
    return (struct field){sherd_input_shape(call->graph, call->node, 0).width, sherd_input_cells(call)};
}

static double staging_bytes(const struct sherd_graph_call *call, struct field field)
{
    return call->machine->on_gpu
               ? (double)call->batch.samples * (double)(field.channels * field.cells) * sizeof(double)
               : 0;
}

/* The array as the processor can reach it. */
static struct sherd_matrix within_reach(const struct sherd_graph_call *call, const struct sherd_array *array,
                                        struct field field)
{
    const struct sherd_processor *processor = &call->machine->processor;
    bool is_staged = call->machine->on_gpu && !processor->ops->holds(processor, array->data);
    return (struct sherd_matrix){is_staged ? call->scratch : array->data, array->type,
                                 field.channels * field.cells};
}

static int64_t bytes_of(const struct sherd_graph_call *call, struct sherd_matrix matrix)
{
    return call->batch.samples * matrix.stride * sherd_type_size(matrix.type);
}

static int convert(const struct sherd_graph_call *call, const struct sherd_array *array, struct field field,
                   struct sherd_matrix from, struct sherd_matrix to)
{
    return RUN(call, scale, scaling, call->batch.samples, field.channels, field.cells, array->before,
               array->scales, array->after, from, to);
}

static int give(const struct sherd_graph_call *call, enum sherd_role role, struct field field,
                struct sherd_matrix value)
{
    const struct sherd_processor *processor = &call->machine->processor;
    const struct sherd_array *array = &call->arrays[role];
    if (!array->data)
        return 0;
    struct sherd_matrix place = within_reach(call, array, field);
    TRY(convert(call, array, field, value, place));
    return place.data == array->data
               ? 0
               : processor->ops->download(processor, array->data, place.data, bytes_of(call, place));
}

/* ---- Sources ---- */

void sherd_source_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    needs->forward_scratch = needs->backward_scratch = staging_bytes(call, own_field(call));
}

int sherd_source_forward(const struct sherd_graph_call *call)
{
    const struct sherd_processor *processor = &call->machine->processor;
    const struct sherd_array *array = &call->arrays[call->node->source.role];
    if (!array->data)
        return 0;
    struct sherd_matrix place = within_reach(call, array, own_field(call));
    if (place.data != array->data)
        TRY(processor->ops->upload(processor, place.data, array->data, bytes_of(call, place)));
    return convert(call, array, own_field(call), place, call->y);
}

int sherd_source_backward(const struct sherd_graph_call *call)
{
    return give(call, SHERD_ROLE_D_INPUTS, own_field(call), call->dy);
}

/* ---- Outputs ---- */

bool sherd_end_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    node->shape = (struct sherd_shape){SHERD_PER_BATCH, 0, SHERD_F64};
    node->dimensions = 0;
    return sherd_input_shape(graph, node, 0).rows == SHERD_PER_SAMPLE;
}

void sherd_delivery_measure(const struct sherd_graph_call *call, struct sherd_node_needs *needs)
{
    needs->forward_scratch = staging_bytes(call, input_field(call));
}

int sherd_delivery_forward(const struct sherd_graph_call *call)
{
    return give(call, SHERD_ROLE_OUTPUTS, input_field(call), call->x[0]);
}

/* ---- Losses ---- */

bool sherd_score_shape(const struct sherd_graph *graph, struct sherd_graph_node *node)
{
    bool fits = sherd_end_shape(graph, node);
    node->shape.width = 2;
    return fits && sherd_input_shape(graph, node, 1).width == sherd_input_shape(graph, node, 0).width;
}

int sherd_score_pass(const struct sherd_graph_call *call)
{
    struct field field = input_field(call);
    bool has_weights = call->node->inputs[2] && call->arrays[SHERD_ROLE_WEIGHTS].data;
    return RUN(call, score, score, call->batch.samples, field.channels, field.cells, call->node->loss,
               call->node->delta, call->x[0], call->x[1], has_weights ? call->x[2] : (struct sherd_matrix){0},
               call->y.data, call->factor, call->dx[0]);
}

int sherd_seed_backward(const struct sherd_graph_call *call)
{
    return RUN(call, sum, sum, call->batch.samples * call->dx[0].stride, call->x[1], .y = call->dx[0]);
}
