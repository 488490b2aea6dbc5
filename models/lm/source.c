#include "models/lm/source.h"

#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "models/lm/config.h"
#include "models/support.h"

/* ---- Names ---- */

enum { END_OF_TEXT = 50256 };

static bool apply_preset(const char *name, struct sherd_lm_spec *spec)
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
            *spec = sherd_gpt2_spec(preset->layers, preset->width, preset->heads);
            spec->vocabulary = preset->vocabulary;
            spec->context = preset->context;
            spec->initial_deviation = preset->initial_deviation;
            return true;
        }
    return false;
}

static json_t *preset_config(const struct sherd_lm_spec *spec)
{
    json_t *end_of_text = spec->vocabulary > END_OF_TEXT ? json_integer(END_OF_TEXT) : json_null();
    return json_pack(
        "{s:s, s:[s], s:I, s:I, s:I, s:I, s:I, s:s, s:f, s:f, s:f, s:f, s:f, s:O, s:o}", "model_type", "gpt2",
        "architectures", "GPT2LMHeadModel", "n_layer", (json_int_t)spec->layers, "n_embd",
        (json_int_t)spec->width, "n_head", (json_int_t)spec->heads, "n_positions", (json_int_t)spec->context,
        "vocab_size", (json_int_t)spec->vocabulary, "activation_function", "gelu_new", "layer_norm_epsilon",
        spec->norm_epsilon, "initializer_range", spec->initial_deviation, "attn_pdrop", 0.0, "embd_pdrop",
        0.0, "resid_pdrop", 0.0, "bos_token_id", end_of_text, "eos_token_id", end_of_text);
}

/* ---- Folders ---- */

/* The folder's config as it is true of an export. */
static void adapt_config(json_t *config, const struct sherd_lm_spec *spec)
{
    static const char *const classes[] = {[SHERD_GPT2] = "GPT2LMHeadModel",
                                          [SHERD_LLAMA] = "LlamaForCausalLM",
                                          [SHERD_QWEN2] = "Qwen2ForCausalLM",
                                          [SHERD_QWEN3] = "Qwen3ForCausalLM"};
    /* Without these, transformers takes the type of the weights themselves, which an export chooses. */
    json_object_del(config, "dtype");
    json_object_del(config, "torch_dtype");
    if (spec->family == SHERD_GPT2)
        json_object_set_new(config, "model_type", json_string("gpt2"));
    /* These name files that an export does not have. */
    json_object_del(config, "transformers_weights");
    json_object_del(config, "auto_map");
    if (json_object_get(config, "architectures"))
        json_object_set_new(config, "architectures", json_pack("[s]", classes[spec->family]));
}

static int read_config(const char *folder, struct sherd_lm_spec *spec, json_t **config)
{
    char path[PATH_MAX + sizeof "/" SHERD_MODEL_CONFIG];
    snprintf(path, sizeof path, "%s/" SHERD_MODEL_CONFIG, folder);
    struct stat facts;
    if (stat(path, &facts) != 0)
        return FAIL(SHERD_ERR_IO, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return FAIL(SHERD_ERR_IO, "%s is not a regular file", path);

    json_error_t error;
    *config = json_load_file(path, 0, &error);
    if (!*config && error.line < 0)
        return FAIL(SHERD_ERR_IO, "%s", error.text);
    if (!*config)
        return FAIL(SHERD_ERR_FORMAT, "%s:%d: %s", path, error.line, error.text);
    return sherd_lm_read_config(path, *config, spec);
}

const char *sherd_lm_prefix(const struct sherd_lm_spec *spec)
{
    return spec->family == SHERD_GPT2 ? SHERD_GPT2_PREFIX : "model.";
}

const char *sherd_lm_tied_name(const struct sherd_lm_spec *spec)
{
    return spec->family == SHERD_GPT2 ? "wte.weight" : "model.embed_tokens.weight";
}

/* As in transformers, a stored head that differs from the embedding overrules the config. */
static int check_tie(struct sherd_lm_source *source, struct sherd_lm_spec *spec, json_t *config)
{
    int differ = 0;
    /* A plan or a resumed run needs no weights, so a fault in them waits for the import. */
    source->is_tie_unchecked = sherd_compare_tied_weights(
        source->weights, sherd_lm_prefix(spec), sherd_lm_tied_name(spec), SHERD_LM_HEAD_NAME, &differ);
    if (source->is_tie_unchecked || !differ)
        return 0;
    spec->is_tied = false;
    return json_object_set_new(config, "tie_word_embeddings", json_false()) == 0 ? 0 : OUT_OF_MEMORY();
}

static int read_folder(struct sherd_lm_source *source, struct sherd_lm_spec *spec, json_t **config)
{
    source->is_folder = true;
    TRY(read_config(source->name, spec, config));
    TRY(sherd_lm_survey_folder(source, json_string_value(json_object_get(*config, "transformers_weights"))));
    TRY(source->has_weights && spec->is_tied ? check_tie(source, spec, *config) : 0);
    adapt_config(*config, spec);
    return 0;
}

/* ---- Either ---- */

/* transformers would take the folder, so random weights would look like fine-tuning. */
static int check_no_namesake(const char *preset)
{
    char path[64];
    snprintf(path, sizeof path, "%s/" SHERD_MODEL_CONFIG, preset);
    struct stat facts;
    if (stat(path, &facts) != 0)
        return 0;
    return FAIL(
        SHERD_ERR_ARGUMENT,
        "the model \"%s\" could be the built-in one, with random weights, or the folder of that name; write "
        "./%s for the folder, or rename it",
        preset, preset);
}

static int describe(struct sherd_lm_source *source, struct sherd_lm_spec *spec, json_t **config)
{
    if (apply_preset(source->name, spec)) {
        *config = preset_config(spec);
        return check_no_namesake(source->name);
    }
    struct stat facts;
    int error = stat(source->name, &facts) != 0 ? errno : S_ISDIR(facts.st_mode) ? 0 : ENOTDIR;
    if (error)
        return FAIL(
            SHERD_ERR_IO,
            "the model \"%s\" is not tiny, gpt2, gpt2-medium, gpt2-large or gpt2-xl, nor a folder: %s",
            source->name, strerror(error));
    return read_folder(source, spec, config);
}

int sherd_lm_open_source(struct sherd_lm_source *source, const char *name, struct sherd_lm_spec *spec)
{
    *source = (struct sherd_lm_source){.name = strdup(name)};
    json_t *config = NULL;
    int status = source->name ? describe(source, spec, &config) : OUT_OF_MEMORY();
    if (!status)
        source->config = json_dumps(config, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    json_decref(config);
    return status || source->config ? status : OUT_OF_MEMORY();
}

void sherd_lm_close_source(struct sherd_lm_source *source)
{
    free(source->name);
    free(source->weights);
    free(source->nested_weights);
    free(source->config);
}
