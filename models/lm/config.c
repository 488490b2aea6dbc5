/* A config.json, read as transformers reads it. What would change the result, and we do not compute, is
 * refused.
 */
#include "models/lm/config.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "models/support.h"

/* Keeps every extent and stride within the int that CBLAS takes. */
enum { MAX_EXTENT = 1 << 24, MAX_LAYERS = 1 << 14, LIST_SIZE = 256 };

/* ---- Keys; null counts as absent ---- */

struct model_config {
    const char *path;
    const json_t *root;
};

static const json_t *lookup(struct model_config config, const char *key)
{
    const json_t *value = json_object_get(config.root, key);
    return json_is_null(value) ? NULL : value;
}

/* transformers lets a generic `alias` override GPT-2's own key. Without either, the extent stays. */
static int read_extent(struct model_config config, const char *key, const char *alias, int most,
                       int64_t *extent)
{
    if (alias && lookup(config, alias))
        key = alias;
    const json_t *value = lookup(config, key);
    if (!value)
        return 0;
    *extent = json_integer_value(value);
    if (*extent < 1 || *extent > most)
        return FAIL(SHERD_ERR_FORMAT, "%s: %s must be an integer from 1 to %d", config.path, key, most);
    return 0;
}

static int read_fraction(struct model_config config, const char *key, double *number)
{
    const json_t *value = lookup(config, key);
    if (!value)
        return 0;
    *number = json_number_value(value);
    if (!json_is_number(value) || *number < 0 || *number > 1)
        return FAIL(SHERD_ERR_FORMAT, "%s: %s must be a number from 0 to 1", config.path, key);
    return 0;
}

static int read_positive(struct model_config config, const char *key, double *number)
{
    const json_t *value = lookup(config, key);
    *number = value ? json_number_value(value) : *number;
    return *number > 0 && *number < 1e30
               ? 0
               : FAIL(SHERD_ERR_FORMAT, "%s: %s must be a positive number", config.path, key);
}

static int read_switch(struct model_config config, const char *key, bool *truth)
{
    const json_t *value = lookup(config, key);
    if (value && !json_is_boolean(value))
        return FAIL(SHERD_ERR_FORMAT, "%s: %s must be true or false", config.path, key);
    *truth = value ? json_is_true(value) : *truth;
    return 0;
}

struct choice {
    const char *name; /* NULL ends a list */
    int meaning;
};

static int read_choice(struct model_config config, const char *key, const struct choice *choices,
                       int *meaning)
{
    const json_t *value = lookup(config, key);
    if (!value)
        return 0;
    const char *name = json_is_string(value) ? json_string_value(value) : "";
    char known[LIST_SIZE] = "";
    for (; choices->name; choices++) {
        if (strcmp(choices->name, name) == 0) {
            *meaning = choices->meaning;
            return 0;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", choices->name);
    }
    return FAIL(SHERD_ERR_UNSUPPORTED, "%s: %s is \"%s\", but Sherd computes only %s", config.path, key, name,
                known);
}

static int require_switch(struct model_config config, const char *key, bool supported)
{
    const json_t *value = lookup(config, key);
    if (!value || (supported ? json_is_true(value) : json_is_false(value)))
        return 0;
    return FAIL(SHERD_ERR_UNSUPPORTED, "%s: Sherd computes only %s = %s", config.path, key,
                supported ? "true" : "false");
}

static int read_activation(struct model_config config, const char *key, struct sherd_lm_spec *spec)
{
    /* "gelu" alone is the exact form. */
    static const struct choice functions[] = {{"gelu_new", SHERD_GELU},
                                              {"gelu_fast", SHERD_GELU},
                                              {"gelu_pytorch_tanh", SHERD_GELU},
                                              {"gelu_accurate", SHERD_GELU},
                                              {"gelu_python_tanh", SHERD_GELU},
                                              {"silu", SHERD_SILU},
                                              {"swish", SHERD_SILU},
                                              {"relu", SHERD_RELU},
                                              {"tanh", SHERD_TANH},
                                              {0}};
    int function = (int)spec->activation;
    TRY(read_choice(config, key, functions, &function));
    spec->activation = (enum sherd_activation)function;
    return 0;
}

static int read_dropout(struct model_config config, const char *key, double rate, struct sherd_lm_spec *spec)
{
    TRY(read_fraction(config, key, &rate));
    spec->wants_dropout |= rate > 0;
    return 0;
}

/* ---- GPT-2 ---- */

static int read_gpt2(struct model_config config, struct sherd_lm_spec *spec)
{
    *spec = sherd_gpt2_spec(12, 768, 12);
    TRY(read_activation(config, "activation_function", spec));
    TRY(require_switch(config, "scale_attn_weights", true));
    TRY(require_switch(config, "scale_attn_by_inverse_layer_idx", false));
    TRY(read_extent(config, "n_layer", "num_hidden_layers", MAX_LAYERS, &spec->layers));
    TRY(read_extent(config, "n_embd", "hidden_size", MAX_EXTENT, &spec->width));
    TRY(read_extent(config, "n_head", "num_attention_heads", MAX_EXTENT, &spec->heads));
    TRY(read_extent(config, "n_positions", "max_position_embeddings", MAX_EXTENT, &spec->context));
    spec->inner_width = 4 * spec->width;
    TRY(read_extent(config, "n_inner", NULL, 4 * MAX_EXTENT, &spec->inner_width));
    if (spec->width % spec->heads != 0)
        return FAIL(SHERD_ERR_FORMAT, "%s: n_embd must be a multiple of n_head", config.path);
    spec->groups = spec->heads;
    spec->depth = spec->width / spec->heads;
    TRY(read_fraction(config, "layer_norm_epsilon", &spec->norm_epsilon));
    TRY(read_dropout(config, "attn_pdrop", 0.1, spec));
    TRY(read_dropout(config, "embd_pdrop", 0.1, spec));
    return read_dropout(config, "resid_pdrop", 0.1, spec);
}

/* ---- Llama and Qwen ---- */

static int read_heads(struct model_config config, struct sherd_lm_spec *spec)
{
    TRY(read_extent(config, "num_attention_heads", NULL, MAX_EXTENT, &spec->heads));
    /* Qwen's default is a number, which only an explicit null replaces by the heads. */
    if (spec->family == SHERD_LLAMA || json_object_get(config.root, "num_key_value_heads"))
        spec->groups = spec->heads;
    TRY(read_extent(config, "num_key_value_heads", NULL, MAX_EXTENT, &spec->groups));
    if (spec->heads % spec->groups != 0)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s: num_attention_heads must be a multiple of num_key_value_heads, %lld", config.path,
                    (long long)spec->groups);
    spec->depth = spec->family == SHERD_QWEN3 ? 128 : spec->width / spec->heads;
    TRY(read_extent(config, "head_dim", NULL, MAX_EXTENT, &spec->depth));
    if (spec->depth == 0 || spec->depth % 2 != 0 || spec->depth * spec->heads > MAX_EXTENT)
        return FAIL(SHERD_ERR_FORMAT, "%s: head_dim is %lld, but it must be even and from 2 to %lld",
                    config.path, (long long)spec->depth, (long long)(MAX_EXTENT / spec->heads));
    return 0;
}

static int require_whole_rotation(struct model_config config)
{
    const json_t *share = lookup(config, "partial_rotary_factor");
    if (share && json_number_value(share) != 1)
        return FAIL(SHERD_ERR_UNSUPPORTED, "%s: Sherd computes only partial_rotary_factor = 1", config.path);
    return require_switch(config, "rope_interleaved", false);
}

static int read_llama3_scaling(struct model_config outer, struct model_config inner,
                               struct sherd_lm_spec *spec)
{
    struct sherd_rotary_spec *rotary = &spec->rotary;
    TRY(read_positive(inner, "low_freq_factor", &rotary->low_factor));
    TRY(read_positive(inner, "high_freq_factor", &rotary->high_factor));
    if (rotary->high_factor < rotary->low_factor)
        return FAIL(SHERD_ERR_FORMAT, "%s: high_freq_factor is below low_freq_factor", outer.path);
    rotary->original_context = (double)spec->context;
    TRY(read_positive(inner, "original_max_position_embeddings", &rotary->original_context));
    return read_positive(outer, "original_max_position_embeddings", &rotary->original_context);
}

/* Before version 5, transformers wrote rope_theta and rope_scaling; now it writes all in rope_parameters. */
static int read_rotary(struct model_config config, struct sherd_lm_spec *spec)
{
    static const struct choice scalings[] = {{"default", SHERD_UNSCALED},
                                             {"linear", SHERD_SCALED_LINEARLY},
                                             {"llama3", SHERD_SCALED_AS_LLAMA3},
                                             {0}};
    const json_t *old = lookup(config, "rope_scaling");
    const char *key =
        old && (!json_is_object(old) || json_object_size(old) > 0) ? "rope_scaling" : "rope_parameters";
    char place[PATH_MAX + LIST_SIZE];
    snprintf(place, sizeof place, "%s, in %s", config.path, key);
    struct model_config inner = {place, lookup(config, key)};
    if (inner.root && !json_is_object(inner.root))
        return FAIL(SHERD_ERR_FORMAT, "%s: %s must be an object", config.path, key);
    if (lookup(inner, "full_attention") || lookup(inner, "sliding_attention"))
        return FAIL(SHERD_ERR_UNSUPPORTED, "%s: Sherd does not support %s by layer type", config.path, key);
    TRY(require_whole_rotation(config));
    TRY(require_whole_rotation(inner));

    spec->rotary.theta = 10000;
    TRY(read_positive(config, "rope_theta", &spec->rotary.theta));
    TRY(read_positive(inner, "rope_theta", &spec->rotary.theta));
    int scaling = SHERD_UNSCALED;
    TRY(read_choice(inner, lookup(inner, "rope_type") ? "rope_type" : "type", scalings, &scaling));
    spec->rotary.scaling = (enum sherd_rotary_scaling)scaling;
    TRY(scaling == SHERD_UNSCALED ? 0 : read_positive(inner, "factor", &spec->rotary.factor));
    return scaling == SHERD_SCALED_AS_LLAMA3 ? read_llama3_scaling(config, inner, spec) : 0;
}

/* A window changes nothing until a sample is longer than it, which only attaching can tell. */
static int read_window(struct model_config config, struct sherd_lm_spec *spec)
{
    bool is_used = false;
    TRY(read_switch(config, "use_sliding_window", &is_used));
    const json_t *first = lookup(config, "max_window_layers"), *types = lookup(config, "layer_types");
    bool any_slides = !types && (first ? json_integer_value(first) : 28) < spec->layers;
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        bool slides = type && strcmp(type, "sliding_attention") == 0;
        if (slides ? !is_used : !type || strcmp(type, "full_attention") != 0)
            return FAIL(SHERD_ERR_UNSUPPORTED, "%s: layer_types has \"%s\"%s", config.path, type ? type : "",
                        slides ? ", but use_sliding_window is off" : ", which Sherd does not compute");
        any_slides |= slides;
    }
    if (!is_used || !any_slides || json_is_null(json_object_get(config.root, "sliding_window")))
        return 0;
    spec->window = 4096;
    return read_extent(config, "sliding_window", NULL, INT32_MAX, &spec->window);
}

/* As in torch.nn.Embedding, a negative number counts from the end. */
static int read_padding(struct model_config config, struct sherd_lm_spec *spec)
{
    const json_t *value = lookup(config, "pad_token_id");
    if (!value)
        return 0;
    int64_t token = json_integer_value(value);
    if (!json_is_integer(value) || token < -spec->vocabulary || token >= spec->vocabulary)
        return FAIL(SHERD_ERR_FORMAT, "%s: pad_token_id is outside the vocabulary", config.path);
    spec->padding = token < 0 ? token + spec->vocabulary : token;
    return 0;
}

static int read_llama(struct model_config config, enum sherd_family family, struct sherd_lm_spec *spec)
{
    bool is_qwen = family != SHERD_LLAMA;
    *spec = (struct sherd_lm_spec){.family = family,
                                   .layers = 32,
                                   .width = 4096,
                                   .inner_width = is_qwen ? 22016 : 11008,
                                   .heads = 32,
                                   .groups = 32,
                                   .vocabulary = is_qwen ? 151936 : 32000,
                                   .context = is_qwen ? 32768 : 2048,
                                   .padding = -1,
                                   .activation = SHERD_SILU,
                                   .norm_epsilon = 1e-6,
                                   .initial_deviation = 0.02,
                                   .has_qkv_biases = family == SHERD_QWEN2};
    TRY(read_activation(config, "hidden_act", spec));
    TRY(read_extent(config, "num_hidden_layers", NULL, MAX_LAYERS, &spec->layers));
    TRY(read_extent(config, "hidden_size", NULL, MAX_EXTENT, &spec->width));
    TRY(read_extent(config, "intermediate_size", NULL, 4 * MAX_EXTENT, &spec->inner_width));
    TRY(read_extent(config, "max_position_embeddings", NULL, MAX_EXTENT, &spec->context));
    TRY(read_heads(config, spec));
    TRY(read_rotary(config, spec));
    TRY(read_fraction(config, "rms_norm_eps", &spec->norm_epsilon));
    TRY(read_dropout(config, "attention_dropout", 0, spec));
    TRY(family == SHERD_QWEN2 ? 0 : read_switch(config, "attention_bias", &spec->has_output_bias));
    spec->has_qkv_biases |= spec->has_output_bias;
    return is_qwen ? read_window(config, spec) : read_switch(config, "mlp_bias", &spec->has_mlp_biases);
}

/* ---- Any family ---- */

int sherd_lm_read_config(const char *path, const json_t *root, struct sherd_lm_spec *spec)
{
    static const struct choice families[] = {
        {"gpt2", SHERD_GPT2}, {"llama", SHERD_LLAMA}, {"qwen2", SHERD_QWEN2}, {"qwen3", SHERD_QWEN3}, {0}};
    static const char *const must_be_empty[] = {"pruned_heads", "quantization_config", "per_layer_config"};
    struct model_config config = {path, root};
    if (!json_is_object(root))
        return FAIL(SHERD_ERR_FORMAT, "%s does not hold a JSON object", path);
    /* Early configs of GPT-2 have no type, but the other families' keys must not be passed over. */
    if (!lookup(config, "model_type") && lookup(config, "intermediate_size"))
        return FAIL(SHERD_ERR_FORMAT, "%s has no model_type, and is not a config of GPT-2", path);
    int family = SHERD_GPT2;
    TRY(read_choice(config, "model_type", families, &family));
    TRY(require_switch(config, "add_cross_attention", false));
    TRY(require_switch(config, "is_causal", true));
    for (int i = 0; i < SHERD_COUNT_OF(must_be_empty); i++)
        if (json_object_size(lookup(config, must_be_empty[i])) > 0)
            return FAIL(SHERD_ERR_UNSUPPORTED, "%s: Sherd does not support %s", path, must_be_empty[i]);

    TRY(family == SHERD_GPT2 ? read_gpt2(config, spec) : read_llama(config, (enum sherd_family)family, spec));
    TRY(read_extent(config, "vocab_size", NULL, MAX_EXTENT, &spec->vocabulary));
    TRY(read_switch(config, "tie_word_embeddings", &spec->is_tied));
    TRY(read_fraction(config, "initializer_range", &spec->initial_deviation));
    return family == SHERD_GPT2 ? 0 : read_padding(config, spec);
}
