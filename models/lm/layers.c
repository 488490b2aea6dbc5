#include "models/lm/layers.h"

#include <math.h>
#include <stdio.h>

#include "models/graph/build.h"
#include "sherd.h"

enum { NAME_SIZE = 64 };

struct builder {
    struct sherd_graph *graph;
    const struct sherd_lm_spec *spec;
    char scope[NAME_SIZE]; /* begins the names of the layers that follow */
};

static int weight(struct builder *b, const char *layer, const char *role, struct sherd_graph_weight shape)
{
    char name[2 * NAME_SIZE];
    snprintf(name, sizeof name, "%s%s", b->scope, layer);
    return sherd_graph_add_weight(b->graph, name, role, shape);
}

static int table(struct builder *b, const char *layer, int64_t rows)
{
    return weight(b, layer, "weight",
                  sherd_new_matrix(rows, b->spec->width, SHERD_NORMAL, b->spec->initial_deviation));
}

static int integers(struct builder *b, int array)
{
    return ADD_NODE(b->graph, INPUT, .array = array, .shape = {SHERD_PER_TOKEN, 1, SHERD_I32});
}

static int norm(struct builder *b, const char *layer, int x, int64_t width)
{
    int gain = weight(b, layer, "weight", sherd_new_vector(width, SHERD_CONSTANT, 1));
    int bias = b->spec->family == SHERD_GPT2
                   ? weight(b, layer, "bias", sherd_new_vector(width, SHERD_CONSTANT, 0))
                   : 0;
    return ADD_NODE(b->graph, NORM, .inputs = {x}, .weights = {gain, bias},
                    .epsilon = (float)b->spec->norm_epsilon);
}

/* Adds its result to `residual`, unless that is 0. */
static int linear(struct builder *b, const char *layer, int x, int64_t outputs, bool has_bias, int residual)
{
    const struct sherd_lm_spec *spec = b->spec;
    bool is_gpt2 = spec->family == SHERD_GPT2;
    int64_t inputs = b->graph->status ? 0 : b->graph->nodes[x].shape.width;
    /* Two layers per block add to the residual stream, whose variance GPT-2 keeps from growing with depth. */
    double deviation = spec->initial_deviation / (is_gpt2 && residual ? sqrt(2 * (double)spec->layers) : 1);
    int matrix = weight(
        b, layer, "weight",
        sherd_new_matrix(is_gpt2 ? inputs : outputs, is_gpt2 ? outputs : inputs, SHERD_NORMAL, deviation));
    int bias = has_bias ? weight(b, layer, "bias", sherd_new_vector(outputs, SHERD_CONSTANT, 0)) : 0;
    return ADD_NODE(b->graph, LINEAR, .inputs = {x, residual}, .weights = {matrix, bias},
                    .linear.inputs_first = is_gpt2);
}

static int attention(struct builder *b, int queries, int keys, int values)
{
    return ADD_NODE(b->graph, ATTENTION, .inputs = {queries, keys, values},
                    .attention = {b->spec->heads, b->spec->groups, b->spec->depth});
}

static void finish(struct builder *b, int features, int token_table)
{
    struct sherd_graph *graph = b->graph;
    b->scope[0] = 0;
    int matrix = b->spec->is_tied ? token_table : table(b, "lm_head", b->spec->vocabulary);
    int labels = integers(b, SHERD_LM_LABELS), last = ADD_NODE(graph, LAST_TOKEN, .inputs = {features});
    graph->output = ADD_NODE(graph, LINEAR, .inputs = {last}, .weights = {matrix}, .linear.gives_fp32 = true);
    graph->loss = ADD_NODE(graph, HEAD, .inputs = {features, labels}, .weights = {matrix});
}

/* ---- GPT-2 ---- */

static int gpt2_block(struct builder *b, int x)
{
    const struct sherd_lm_spec *spec = b->spec;
    int packed = linear(b, "attn.c_attn", norm(b, "ln_1", x, spec->width), 3 * spec->width, true, 0);
    x = linear(b, "attn.c_proj", attention(b, packed, 0, 0), spec->width, true, x);

    int inner = linear(b, "mlp.c_fc", norm(b, "ln_2", x, spec->width), spec->inner_width, true, 0);
    inner = ADD_NODE(b->graph, ACTIVATION, .inputs = {inner}, .function = spec->activation);
    return linear(b, "mlp.c_proj", inner, spec->width, true, x);
}

static void gpt2(struct builder *b)
{
    const struct sherd_lm_spec *spec = b->spec;
    /* Beside a head of its own, transformers finds the other tensors only under their full names. */
    const char *prefix = spec->is_tied ? "" : SHERD_GPT2_PREFIX;
    snprintf(b->scope, sizeof b->scope, "%s", prefix);
    sherd_graph_begin_block(b->graph, "embedding");
    int token_table = table(b, "wte", spec->vocabulary), position_table = table(b, "wpe", spec->context);
    int tokens = integers(b, SHERD_LM_TOKENS), positions = integers(b, SHERD_LM_POSITIONS);
    int x = ADD_NODE(b->graph, EMBEDDING, .inputs = {tokens}, .weights = {token_table});
    x = ADD_NODE(b->graph, EMBEDDING, .inputs = {positions, x}, .weights = {position_table});

    for (int i = 0; i < spec->layers; i++) {
        snprintf(b->scope, sizeof b->scope, "%sh.%d.", prefix, i);
        sherd_graph_begin_block(b->graph, "h.%d", i);
        x = gpt2_block(b, x);
    }
    snprintf(b->scope, sizeof b->scope, "%s", prefix);
    sherd_graph_begin_block(b->graph, "head");
    finish(b, norm(b, "ln_f", x, spec->width), token_table);
}

/* ---- Llama and Qwen ---- */

static int rotated(struct builder *b, const char *norm_layer, int x, int angles)
{
    if (b->spec->family == SHERD_QWEN3)
        x = norm(b, norm_layer, x, b->spec->depth);
    return ADD_NODE(b->graph, ROTATION, .inputs = {x, angles});
}

static int llama_block(struct builder *b, int x, int angles)
{
    const struct sherd_lm_spec *spec = b->spec;
    int normed = norm(b, "input_layernorm", x, spec->width);
    int queries = linear(b, "self_attn.q_proj", normed, spec->heads * spec->depth, spec->has_qkv_biases, 0);
    queries = rotated(b, "self_attn.q_norm", queries, angles);
    int keys = linear(b, "self_attn.k_proj", normed, spec->groups * spec->depth, spec->has_qkv_biases, 0);
    keys = rotated(b, "self_attn.k_norm", keys, angles);
    int values = linear(b, "self_attn.v_proj", normed, spec->groups * spec->depth, spec->has_qkv_biases, 0);
    x = linear(b, "self_attn.o_proj", attention(b, queries, keys, values), spec->width, spec->has_output_bias,
               x);

    normed = norm(b, "post_attention_layernorm", x, spec->width);
    int gate = linear(b, "mlp.gate_proj", normed, spec->inner_width, spec->has_mlp_biases, 0);
    int up = linear(b, "mlp.up_proj", normed, spec->inner_width, spec->has_mlp_biases, 0);
    int inner = ADD_NODE(b->graph, ACTIVATION, .inputs = {gate, up}, .function = spec->activation);
    return linear(b, "mlp.down_proj", inner, spec->width, spec->has_mlp_biases, x);
}

static void llama(struct builder *b)
{
    const struct sherd_lm_spec *spec = b->spec;
    sherd_graph_begin_block(b->graph, "embedding");
    int token_table = table(b, "model.embed_tokens", spec->vocabulary);
    int tokens = integers(b, SHERD_LM_TOKENS), trained = integers(b, SHERD_LM_TRAINED_TOKENS);
    int angles = ADD_NODE(b->graph, INPUT, .array = SHERD_LM_ANGLES,
                          .shape = {SHERD_PER_POSITION, spec->depth, SHERD_F32});
    int x = ADD_NODE(b->graph, EMBEDDING, .inputs = {tokens, 0, trained}, .weights = {token_table});

    for (int i = 0; i < spec->layers; i++) {
        snprintf(b->scope, sizeof b->scope, "model.layers.%d.", i);
        sherd_graph_begin_block(b->graph, "model.layers.%d", i);
        x = llama_block(b, x, angles);
    }
    b->scope[0] = 0;
    sherd_graph_begin_block(b->graph, "head");
    finish(b, norm(b, "model.norm", x, spec->width), token_table);
}

int sherd_lm_build(struct sherd_graph *graph, const struct sherd_lm_spec *spec)
{
    sherd_graph_init(graph);
    (spec->family == SHERD_GPT2 ? gpt2 : llama)(&(struct builder){.graph = graph, .spec = spec});
    return graph->status;
}

/* ---- Rotary positions ---- */

/* In fp32, as transformers has it: at a far position, the frequency's last bit shows in the angle. */
static float frequency_of(const struct sherd_rotary_spec *rotary, int64_t pair, int64_t depth)
{
    float frequency = 1 / (float)pow(rotary->theta, (double)((float)(2 * pair) / (float)depth));
    if (rotary->scaling == SHERD_UNSCALED)
        return frequency;
    /* Llama 3 keeps what turns often within its first context, and blends towards what turns seldom. */
    double turns = rotary->original_context * frequency / (2 * M_PI);
    if (rotary->scaling == SHERD_SCALED_LINEARLY || turns < rotary->low_factor)
        return frequency / (float)rotary->factor;
    if (turns >= rotary->high_factor)
        return frequency;
    double kept = (turns - rotary->low_factor) / (rotary->high_factor - rotary->low_factor);
    return (float)(frequency * (kept + (1 - kept) / rotary->factor));
}

void sherd_lm_fill_angles(const struct sherd_lm_spec *spec, int64_t length, float *table)
{
    int64_t pairs = spec->depth / 2;
    for (int64_t pair = 0; pair < pairs; pair++) {
        float frequency = frequency_of(&spec->rotary, pair, spec->depth);
        for (int64_t position = 0; position < length; position++) {
            float angle = (float)position * frequency, *row = table + position * spec->depth;
            row[pair] = cosf(angle);
            row[pairs + pair] = sinf(angle);
        }
    }
}
