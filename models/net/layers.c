#include "models/net/layers.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "models/graph/build.h"
#include "models/graph/fields.h"
#include "models/net/skeleton.h"

enum { LARGEST_WINDOW = 1 << 15, LIST_SIZE = 512, SOFTPLUS_THRESHOLD = 20 };

#define USUAL_EPSILON 1e-5

static struct sherd_graph *graph_of(const struct sherd_layer *layer)
{
    return &layer->net->network.graph;
}

static int64_t channels_of(const struct sherd_layer *layer, int input)
{
    return graph_of(layer)->nodes[layer->inputs[input]].shape.width;
}

static int dimensions_of(const struct sherd_layer *layer, int input)
{
    return graph_of(layer)->nodes[layer->inputs[input]].dimensions;
}

/* Each of these functions adds nothing, and returns 0, once the layer has been refused. */
static int add_node(struct sherd_layer *layer, struct sherd_graph_node node)
{
    node.name = layer->members.subject;
    node.inputs[0] = node.inputs[0] ? node.inputs[0] : layer->inputs[0];
    return layer->members.status ? 0 : sherd_graph_add_node(graph_of(layer), node);
}

#define ADD(layer, name, ...)                                                                                \
    add_node(layer, (struct sherd_graph_node){.kind = SHERD_NODE_##name, __VA_ARGS__})

static int add_weight(struct sherd_layer *layer, struct sherd_graph_weight weight)
{
    if (!layer->name)
        sherd_refuse(&layer->members, "has weights, so it needs a \"name\" for its tensors");
    if (layer->members.status)
        return 0;
    sherd_net_place_layer(layer->net, layer->name, weight.rows * weight.columns, layer->in_block);
    return sherd_graph_add_weight(graph_of(layer), layer->name, "weight", weight);
}

/* After the weight. */
static int add_bias(struct sherd_layer *layer, struct sherd_graph_weight bias)
{
    bool is_wanted = sherd_flag_member(&layer->members, "bias", true);
    return is_wanted && !layer->members.status
               ? sherd_graph_add_weight(graph_of(layer), layer->name, "bias", bias)
               : 0;
}

static void need_grid(struct sherd_layer *layer)
{
    if (dimensions_of(layer, 0) == 0)
        sherd_refuse(&layer->members, "needs a grid, and its input has none; give the description's "
                                      "\"input\" its \"dimensions\", or put the layer before any flatten");
}

static void need_no_grid(struct sherd_layer *layer, const char *instead)
{
    if (dimensions_of(layer, 0) > 0)
        sherd_refuse(&layer->members, "takes no grid, but its input has one; use %s", instead);
}

/* ---- Layers with weights ---- */

static int add_linear(struct sherd_layer *layer, int variant)
{
    (void)variant;
    need_no_grid(layer, "a conv with kernel_size 1 to mix each cell's channels, or flatten first");
    int64_t inputs = channels_of(layer, 0);
    int64_t outputs =
        sherd_integer_member(&layer->members, "out_features", SHERD_REQUIRED, 1, SHERD_MOST_CHANNELS);
    double bound = 1 / sqrt((double)inputs);
    int matrix = add_weight(layer, sherd_new_matrix(outputs, inputs, SHERD_UNIFORM, bound));
    int bias = add_bias(layer, sherd_new_vector(outputs, SHERD_UNIFORM, bound));
    return ADD(layer, LINEAR, .weights = {matrix, bias}, .linear.gives_fp32 = layer->is_last);
}

static int read_extent(struct sherd_layer *layer, const char *key, int axis, int usual, int low)
{
    int count = dimensions_of(layer, 0);
    return (int)sherd_listed_member(&layer->members, key, axis - (SHERD_AXES - count), count, usual, low,
                                    LARGEST_WINDOW);
}

/* A node whose windows leave every axis as it is. */
static struct sherd_graph_node new_window(struct sherd_layer *layer, enum sherd_node_kind kind)
{
    struct sherd_graph_node node = {.kind = kind};
    need_grid(layer);
    for (int axis = 0; axis < SHERD_AXES; axis++)
        node.window.axes[axis] = (struct sherd_slide){.taps = 1, .stride = 1, .dilation = 1};
    return node;
}

static struct sherd_slide read_filter(struct sherd_layer *layer, int axis, bool transposed)
{
    struct sherd_members *members = &layer->members;
    struct sherd_slide slide = {.taps = read_extent(layer, "kernel_size", axis, SHERD_REQUIRED, 1)};
    slide.stride = read_extent(layer, "stride", axis, 1, 1);
    slide.dilation = read_extent(layer, "dilation", axis, 1, 1);
    if (transposed || !json_is_string(json_object_get(members->object, "padding"))) {
        slide.padding = read_extent(layer, "padding", axis, 0, 0);
    } else if (sherd_choice_member(members, "padding", "valid same")) {
        slide.padding = (int)(sherd_slide_span(slide) - 1) / 2;
        slide.extra = (int)(sherd_slide_span(slide) - 1) % 2;
        if (slide.stride > 1)
            sherd_refuse(members, "has a stride, so its padding cannot be \"same\"; give a number");
    }
    if (transposed)
        slide.extra = read_extent(layer, "output_padding", axis, 0, 0);
    if (transposed && slide.extra >= sherd_max(slide.stride, slide.dilation))
        sherd_refuse(members, "needs its \"output_padding\" to be less than its stride or its dilation");
    return slide;
}

static enum sherd_padding read_padding_mode(struct sherd_layer *layer, int axis)
{
    int count = dimensions_of(layer, 0);
    return (enum sherd_padding)sherd_listed_choice(
        &layer->members, "padding_mode", axis - (SHERD_AXES - count), count, "zeros circular reflect");
}

static int add_convolution(struct sherd_layer *layer, int transposed)
{
    struct sherd_members *members = &layer->members;
    struct sherd_graph_node node = new_window(layer, SHERD_NODE_CONVOLUTION);
    int64_t inputs = channels_of(layer, 0);
    int64_t outputs = sherd_integer_member(members, "out_channels", SHERD_REQUIRED, 1, SHERD_MOST_CHANNELS);
    int64_t groups = node.window.groups = sherd_integer_member(members, "groups", 1, 1, SHERD_MOST_CHANNELS);
    node.window.transposed = transposed;
    if (inputs % groups != 0 || outputs % groups != 0)
        sherd_refuse(members, "has %lld groups, which must divide its %lld input and %lld output channels",
                     (long long)groups, (long long)inputs, (long long)outputs);

    struct sherd_graph_weight filters = {
        .ndim = 2, .shape = {transposed ? inputs : outputs, (transposed ? outputs : inputs) / groups}};
    double fan_in = (double)filters.shape[1];
    for (int axis = SHERD_AXES - dimensions_of(layer, 0); axis < SHERD_AXES; axis++) {
        node.window.axes[axis] = read_filter(layer, axis, transposed);
        node.window.padding[axis] = read_padding_mode(layer, axis);
        filters.shape[filters.ndim++] = node.window.axes[axis].taps;
        fan_in *= node.window.axes[axis].taps;
    }
    if (fan_in * (double)filters.shape[0] > INT32_MAX)
        sherd_refuse(members, "has more than %d weights; use groups, or several layers and a concat",
                     INT32_MAX);
    if (members->status)
        return 0;
    filters.rows = filters.shape[0];
    filters.columns = (int64_t)fan_in;
    filters.distribution = SHERD_UNIFORM;
    filters.scale = 1 / sqrt(fan_in);
    node.weights[0] = add_weight(layer, filters);
    node.weights[1] = add_bias(layer, sherd_new_vector(outputs, SHERD_UNIFORM, filters.scale));
    return add_node(layer, node);
}

enum norm { LAYER_NORM, RMS_NORM, GROUP_NORM };

static int add_norm(struct sherd_layer *layer, int norm)
{
    struct sherd_members *members = &layer->members;
    int64_t channels = channels_of(layer, 0), groups = 1;
    if (norm == GROUP_NORM)
        groups = sherd_integer_member(members, "num_groups", SHERD_REQUIRED, 1, SHERD_MOST_CHANNELS);
    else
        need_no_grid(layer, "a group_norm");
    if (channels % groups != 0)
        sherd_refuse(members, "has %lld groups, which must divide its %lld channels", (long long)groups,
                     (long long)channels);
    double epsilon = sherd_real_member(members, "eps", USUAL_EPSILON, true);
    bool is_affine = sherd_flag_member(members, norm == GROUP_NORM ? "affine" : "elementwise_affine", true);
    int gain = is_affine ? add_weight(layer, sherd_new_vector(channels, SHERD_CONSTANT, 1)) : 0;
    int bias =
        is_affine && norm != RMS_NORM ? add_bias(layer, sherd_new_vector(channels, SHERD_CONSTANT, 0)) : 0;
    if (norm == RMS_NORM || (norm == LAYER_NORM && bias))
        return ADD(layer, NORM, .weights = {gain, bias}, .epsilon = epsilon);
    return ADD(layer, GROUP_NORM, .weights = {gain, bias}, .epsilon = epsilon, .norm_groups = groups);
}

/* ---- Layers without ---- */

static int add_pool(struct sherd_layer *layer, int method)
{
    struct sherd_members *members = &layer->members;
    struct sherd_graph_node node = new_window(layer, SHERD_NODE_RESAMPLING);
    node.window.method = sherd_flag_member(members, "count_include_pad", true) ? (enum sherd_resampler)method
                                                                               : SHERD_AVERAGE_POOL_INSIDE;
    node.window.rounds_up = sherd_flag_member(members, "ceil_mode", false);
    for (int axis = SHERD_AXES - dimensions_of(layer, 0); axis < SHERD_AXES; axis++) {
        struct sherd_slide *slide = &node.window.axes[axis];
        slide->taps = read_extent(layer, "kernel_size", axis, SHERD_REQUIRED, 1);
        slide->stride = read_extent(layer, "stride", axis, slide->taps, 1);
        slide->padding = read_extent(layer, "padding", axis, 0, 0);
        if (slide->padding > slide->taps / 2)
            sherd_refuse(members, "needs its \"padding\" to be at most half of its kernel_size");
    }
    return add_node(layer, node);
}

/* Each cell becomes a window of its own value. */
static int add_upsampling(struct sherd_layer *layer, int method)
{
    struct sherd_graph_node node = new_window(layer, SHERD_NODE_RESAMPLING);
    node.window.method = (enum sherd_resampler)method;
    for (int axis = SHERD_AXES - dimensions_of(layer, 0); axis < SHERD_AXES; axis++)
        node.window.axes[axis].taps = node.window.axes[axis].stride =
            read_extent(layer, "scale_factor", axis, SHERD_REQUIRED, 1);
    return add_node(layer, node);
}

static int add_activation(struct sherd_layer *layer, int function)
{
    struct sherd_members *members = &layer->members;
    double parameter = function == SHERD_LEAKY_RELU
                           ? sherd_real_member(members, "negative_slope", 0.01, false)
                       : function == SHERD_ELU ? sherd_real_member(members, "alpha", 1, false)
                                               : sherd_real_member(members, "beta", 1, true);
    if (sherd_real_member(members, "threshold", SOFTPLUS_THRESHOLD, false) != SOFTPLUS_THRESHOLD)
        sherd_refuse(members, "needs its \"threshold\" to be %d; leave it out", SOFTPLUS_THRESHOLD);
    if (sherd_choice_member(members, "approximate", "none tanh"))
        function = SHERD_GELU;
    return ADD(layer, ACTIVATION, .function = (enum sherd_activation)function, .parameter = parameter);
}

static int add_affine(struct sherd_layer *layer, int variant)
{
    (void)variant;
    double scale = sherd_real_member(&layer->members, "scale", 1, false);
    double shift = sherd_real_member(&layer->members, "shift", 0, false);
    return ADD(layer, AFFINE, .affine = {scale, shift});
}

static void need_same_dimensions(struct sherd_layer *layer, int input)
{
    if (dimensions_of(layer, input) != dimensions_of(layer, 0))
        sherd_refuse(&layer->members,
                     "has inputs with grids of %d and %d dimensions; flatten both or neither",
                     dimensions_of(layer, 0), dimensions_of(layer, input));
}

static int add_arithmetic(struct sherd_layer *layer, int sign)
{
    int a = layer->inputs[0], b = layer->inputs[1];
    need_same_dimensions(layer, 1);
    if (channels_of(layer, 0) != channels_of(layer, 1))
        sherd_refuse(&layer->members,
                     "has inputs with %lld and %lld channels; make them equal, or use a concat",
                     (long long)channels_of(layer, 0), (long long)channels_of(layer, 1));
    return sign == '+'   ? ADD(layer, ADD, .inputs = {a, b})
           : sign == '-' ? ADD(layer, AFFINE, .inputs = {b, a}, .affine = {-1, 0})
                         : ADD(layer, MULTIPLY, .inputs = {a, b});
}

static int add_concatenation(struct sherd_layer *layer, int variant)
{
    (void)variant;
    int joined = layer->inputs[0];
    int64_t channels = channels_of(layer, 0);
    for (int i = 1; i < layer->input_count && joined; i++) {
        need_same_dimensions(layer, i);
        channels += channels_of(layer, i);
        if (channels > SHERD_MOST_CHANNELS)
            sherd_refuse(&layer->members, "would have more than %d channels", SHERD_MOST_CHANNELS);
        joined = ADD(layer, CONCATENATION, .inputs = {joined, layer->inputs[i]});
    }
    return joined;
}

static int add_flattening(struct sherd_layer *layer, int variant)
{
    (void)variant;
    int64_t channels = channels_of(layer, 0);
    bool has_grid = dimensions_of(layer, 0) > 0;
    int64_t width = sherd_integer_member(&layer->members, "out_features",
                                         has_grid ? SHERD_REQUIRED : channels, 1, SHERD_MOST_CHANNELS);
    if (has_grid ? width % channels != 0 : width != channels)
        sherd_refuse(&layer->members,
                     "needs its \"out_features\" to be its %lld channels times the grid's cells",
                     (long long)channels);
    return ADD(layer, FLATTENING, .shape = {SHERD_PER_SAMPLE, width, SHERD_WORKING});
}

/* ---- The table ---- */

#define FILTER_KEYS "out_channels kernel_size stride padding dilation groups bias "
#define POOL_KEYS   "kernel_size stride padding ceil_mode"

static const struct layer_type {
    const char *name, *keys;
    int (*add)(struct sherd_layer *layer, int variant);
    int variant;
    int inputs; /* 0: two or more */
} types[] = {
    {"linear", "out_features bias", add_linear, 0, 1},
    {"conv", FILTER_KEYS "padding_mode", add_convolution, false, 1},
    {"conv_transpose", FILTER_KEYS "output_padding", add_convolution, true, 1},
    {"avg_pool", POOL_KEYS " count_include_pad", add_pool, SHERD_AVERAGE_POOL, 1},
    {"max_pool", POOL_KEYS, add_pool, SHERD_MAX_POOL, 1},
    {"upsample", "scale_factor", add_upsampling, SHERD_NEAREST, 1},
    {"layer_norm", "eps elementwise_affine bias", add_norm, LAYER_NORM, 1},
    {"rms_norm", "eps", add_norm, RMS_NORM, 1},
    {"group_norm", "num_groups eps affine", add_norm, GROUP_NORM, 1},
    {"relu", "", add_activation, SHERD_RELU, 1},
    {"leaky_relu", "negative_slope", add_activation, SHERD_LEAKY_RELU, 1},
    {"elu", "alpha", add_activation, SHERD_ELU, 1},
    {"gelu", "approximate", add_activation, SHERD_EXACT_GELU, 1},
    {"silu", "", add_activation, SHERD_SILU, 1},
    {"tanh", "", add_activation, SHERD_TANH, 1},
    {"sigmoid", "", add_activation, SHERD_SIGMOID, 1},
    {"softplus", "beta threshold", add_activation, SHERD_SOFTPLUS, 1},
    {"add", "", add_arithmetic, '+', 2},
    {"subtract", "", add_arithmetic, '-', 2},
    {"multiply", "", add_arithmetic, '*', 2},
    {"affine", "scale shift", add_affine, 0, 1},
    {"concat", "", add_concatenation, 0, 0},
    {"flatten", "out_features", add_flattening, 0, 1},
};

static int refuse_type(struct sherd_members *members, const char *name)
{
    if (strcasestr(name, "batch"))
        return sherd_refuse(members, "is a batch norm, whose results would depend on how the ranks share the "
                                     "samples; use a group_norm");
    if (strcasestr(name, "dropout"))
        return sherd_refuse(members, "is a dropout, which would give the adjoint another forward pass; leave "
                                     "it out, and use weight decay");
    char known[LIST_SIZE] = "";
    for (int i = 0, length = 0; i < SHERD_COUNT_OF(types); i++)
        length +=
            snprintf(known + length, sizeof known - (size_t)length, "%s%s", i ? " " : "", types[i].name);
    return sherd_refuse_word(members, "type", name, known);
}

int sherd_add_layer(struct sherd_layer *layer, int *node)
{
    struct sherd_members *members = &layer->members;
    const char *name = json_string_value(json_object_get(members->object, "type"));
    if (!name)
        return sherd_refuse(members, "needs a \"type\", such as \"conv\"");
    const struct layer_type *type = types, *end = types + SHERD_COUNT_OF(types);
    while (type < end && strcmp(type->name, name) != 0)
        type++;
    if (type == end)
        return refuse_type(members, name);
    if (json_object_get(members->object, "in_channels") || json_object_get(members->object, "in_features"))
        return sherd_refuse(
            members, "gives its input's channels, which follow from the layer before it; leave that key out");
    char keys[LIST_SIZE];
    snprintf(keys, sizeof keys, "name type inputs %s", type->keys);
    TRY(sherd_check_keys(members, keys));
    if (type->inputs ? layer->input_count != type->inputs : layer->input_count < 2)
        return sherd_refuse(members, "has %d input%s, but needs %s in its \"inputs\"", layer->input_count,
                            layer->input_count == 1 ? "" : "s",
                            type->inputs == 1   ? "one name"
                            : type->inputs == 2 ? "two names"
                                                : "two or more names");
    *node = type->add(layer, type->variant);
    return members->status ? members->status : graph_of(layer)->status;
}
