/* A GPT-2's sizes, by name or from a Hugging Face folder. */
#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "models/gpt2.h"

/* Keeps every extent and stride within the int that CBLAS takes. */
enum { MAX_EXTENT = 1 << 24, MAX_LAYERS = 1 << 14 };

/* What transformers assumes for a key that config.json lacks. */
static const struct sherd_gpt2_spec defaults = {.layers = 12,
                                                .width = 768,
                                                .heads = 12,
                                                .vocabulary = 50257,
                                                .context = 1024,
                                                .norm_epsilon = 1e-5,
                                                .initial_deviation = 0.02};

static bool apply_preset(const char *name, struct sherd_gpt2_spec *spec)
{
    static const struct preset {
        const char *name;
        int64_t layers, width, heads, vocabulary, context;
        double initial_deviation;
    } presets[] = {
        {"tiny", 2, 128, 4, 256, 64, 0.06}, /* so narrow a model learns faster from larger weights */
        {"gpt2", 12, 768, 12, 50257, 1024, 0.02},
        {"gpt2-medium", 24, 1024, 16, 50257, 1024, 0.02},
        {"gpt2-large", 36, 1280, 20, 50257, 1024, 0.02},
        {"gpt2-xl", 48, 1600, 25, 50257, 1024, 0.02},
        {0},
    };
    for (const struct preset *preset = presets; preset->name; preset++)
        if (strcmp(preset->name, name) == 0) {
            spec->layers = preset->layers;
            spec->width = preset->width;
            spec->heads = preset->heads;
            spec->inner_width = 4 * preset->width;
            spec->vocabulary = preset->vocabulary;
            spec->context = preset->context;
            spec->initial_deviation = preset->initial_deviation;
            return true;
        }
    return false;
}

/* ---- config.json; null counts as absent ---- */

struct model_config {
    const char *path;
    const json_t *root;
};

static const json_t *lookup(struct model_config config, const char *key)
{
    const json_t *value = json_object_get(config.root, key);
    return json_is_null(value) ? NULL : value;
}

/* transformers lets a generic `alias` override GPT-2's own key. */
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

/* `supported` ends with NULL. */
static int require_name(struct model_config config, const char *key, const char *const *supported)
{
    const json_t *value = lookup(config, key);
    if (!value)
        return 0;
    const char *name = json_is_string(value) ? json_string_value(value) : "";
    for (const char *const *candidate = supported; *candidate; candidate++)
        if (strcmp(*candidate, name) == 0)
            return 0;
    return FAIL(SHERD_ERR_UNSUPPORTED, "%s: %s is \"%s\", but this model computes only \"%s\"", config.path,
                key, name, supported[0]);
}

static int require_switch(struct model_config config, const char *key, bool supported)
{
    const json_t *value = lookup(config, key);
    if (!value || (supported ? json_is_true(value) : json_is_false(value)))
        return 0;
    return FAIL(SHERD_ERR_UNSUPPORTED, "%s: this model computes only %s = %s", config.path, key,
                supported ? "true" : "false");
}

static int refuse_other_architectures(struct model_config config)
{
    static const char *const model_types[] = {"gpt2", NULL};
    static const char *const tanh_gelus[] = {"gelu_new", "gelu_fast", "gelu_pytorch_tanh", NULL};
    TRY(require_name(config, "model_type", model_types));
    TRY(require_name(config, "activation_function", tanh_gelus));
    TRY(require_switch(config, "tie_word_embeddings", true));
    TRY(require_switch(config, "scale_attn_weights", true));
    TRY(require_switch(config, "scale_attn_by_inverse_layer_idx", false));
    TRY(require_switch(config, "add_cross_attention", false));
    static const char *const must_be_empty[] = {"pruned_heads", "quantization_config", NULL};
    for (const char *const *key = must_be_empty; *key; key++)
        if (json_object_size(lookup(config, *key)) > 0)
            return FAIL(SHERD_ERR_UNSUPPORTED, "%s: this model does not support %s", config.path, *key);
    return 0;
}

static int apply_config(struct model_config config, struct sherd_gpt2_spec *spec)
{
    if (!json_is_object(config.root))
        return FAIL(SHERD_ERR_FORMAT, "%s does not hold a JSON object", config.path);
    TRY(refuse_other_architectures(config));
    TRY(read_extent(config, "n_layer", "num_hidden_layers", MAX_LAYERS, &spec->layers));
    TRY(read_extent(config, "n_embd", "hidden_size", MAX_EXTENT, &spec->width));
    TRY(read_extent(config, "n_head", "num_attention_heads", MAX_EXTENT, &spec->heads));
    TRY(read_extent(config, "n_positions", "max_position_embeddings", MAX_EXTENT, &spec->context));
    TRY(read_extent(config, "vocab_size", NULL, MAX_EXTENT, &spec->vocabulary));
    spec->inner_width = 4 * spec->width;
    TRY(read_extent(config, "n_inner", NULL, 4 * MAX_EXTENT, &spec->inner_width));
    if (spec->width % spec->heads != 0)
        return FAIL(SHERD_ERR_FORMAT, "%s: n_embd must be a multiple of n_head", config.path);
    TRY(read_fraction(config, "layer_norm_epsilon", &spec->norm_epsilon));
    TRY(read_fraction(config, "initializer_range", &spec->initial_deviation));

    static const char *const dropouts[] = {"attn_pdrop", "embd_pdrop", "resid_pdrop", NULL};
    for (const char *const *key = dropouts; *key; key++) {
        double rate = 0.1;
        TRY(read_fraction(config, *key, &rate));
        spec->wants_dropout |= rate > 0;
    }
    return 0;
}

static int read_config(const char *folder, struct sherd_gpt2_spec *spec)
{
    char path[PATH_MAX + sizeof "/config.json"];
    snprintf(path, sizeof path, "%s/config.json", folder);
    struct stat facts;
    if (stat(path, &facts) != 0)
        return FAIL(SHERD_ERR_IO, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return FAIL(SHERD_ERR_IO, "%s is not a regular file", path);

    json_error_t error;
    json_t *root = json_load_file(path, 0, &error);
    if (!root && error.line < 0)
        return FAIL(SHERD_ERR_IO, "%s", error.text);
    if (!root)
        return FAIL(SHERD_ERR_FORMAT, "%s:%d: %s", path, error.line, error.text);
    int status = apply_config((struct model_config){path, root}, spec);
    json_decref(root);
    return status;
}

/* ---- The rest of the folder ---- */

/* The first of `names` that is there, or NULL. A broken link counts, so that reading it is an error. */
static const char *find_file(const char *folder, const char *const *names)
{
    for (; *names; names++) {
        char path[PATH_MAX + NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, *names);
        struct stat facts;
        if (lstat(path, &facts) == 0)
            break;
    }
    return *names;
}

static int survey_folder(const char *folder, struct sherd_gpt2_spec *spec)
{
    static const char *const weights[] = {"model.safetensors", "model.safetensors.index.json", NULL};
    static const char *const other_weights[] = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                                "tf_model.h5", "flax_model.msgpack", NULL};
    static const char *const tokenizers[] = {SHERD_TOKENIZER_FILES, NULL};
    spec->is_folder = true;
    spec->has_weights = find_file(folder, weights) != NULL;
    spec->has_tokenizer = find_file(folder, tokenizers) != NULL;

    /* Starting from random weights here would look like fine-tuning, and not be. */
    const char *unreadable = find_file(folder, other_weights);
    if (unreadable && !spec->has_weights)
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "%s has %s but no model.safetensors; save_pretrained in transformers converts it", folder,
                    unreadable);
    return 0;
}

int sherd_gpt2_read_spec(const char *source, struct sherd_gpt2_spec *spec)
{
    *spec = defaults;
    if (apply_preset(source, spec))
        return 0;
    struct stat facts;
    int error = stat(source, &facts) != 0 ? errno : S_ISDIR(facts.st_mode) ? 0 : ENOTDIR;
    if (error)
        return FAIL(
            SHERD_ERR_IO,
            "the model \"%s\" is not tiny, gpt2, gpt2-medium, gpt2-large or gpt2-xl, nor a folder: %s",
            source, strerror(error));
    TRY(read_config(source, spec));
    return survey_folder(source, spec);
}
