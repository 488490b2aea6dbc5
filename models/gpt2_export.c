/* A GPT-2 as a Hugging Face folder: its config.json, its weights and its tokenizer. */
#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "models/gpt2.h"

enum { END_OF_TEXT = 50256, PATH_SIZE = PATH_MAX + NAME_MAX };

static json_t *preset_config(const struct sherd_gpt2_spec *spec)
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

static json_t *folder_config(const char *folder)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/" SHERD_MODEL_CONFIG, folder);
    json_t *config = json_load_file(path, 0, NULL);
    /* Without these, transformers takes the type of the weights themselves, which an export chooses. */
    json_object_del(config, "dtype");
    json_object_del(config, "torch_dtype");
    json_object_set_new(config, "model_type", json_string("gpt2"));
    return config;
}

int sherd_gpt2_record_config(const sherd_gpt2 *model, sherd_engine *engine)
{
    json_t *config = model->spec.is_folder ? folder_config(model->source) : preset_config(&model->spec);
    char *text = json_dumps(config, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    int status = text ? sherd_set_user_data(engine, SHERD_MODEL_CONFIG, text, (int64_t)strlen(text))
                      : FAIL(SHERD_ERR_IO, "cannot keep a copy of the config of %s", model->source);
    json_decref(config);
    free(text);
    return status;
}

static bool copy_stream(FILE *from, const char *path)
{
    char buffer[BUFSIZ];
    remove(path);
    FILE *to = fopen(path, "wbx");
    if (!to)
        return false;
    while (!feof(from) && !ferror(from) && !ferror(to))
        fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, from), to);
    bool copied = !ferror(from) && !ferror(to) && fflush(to) == 0 && fsync(fileno(to)) == 0;
    return fclose(to) == 0 && copied;
}

/* By way of a draft, since the target may be the source itself, or a link into Hugging Face's cache. */
static int copy_if_present(const char *source, const char *dir, const char *name)
{
    char from_path[PATH_SIZE], to_path[PATH_SIZE], draft[PATH_SIZE];
    snprintf(from_path, sizeof from_path, "%s/%s", source, name);
    snprintf(to_path, sizeof to_path, "%s/%s", dir, name);
    snprintf(draft, sizeof draft, "%s/.sherd-copy.draft", dir);
    FILE *from = fopen(from_path, "rb");
    if (!from && errno == ENOENT)
        return 0;
    int status = 0;
    if (!from || !copy_stream(from, draft) || rename(draft, to_path) != 0) {
        status = FAIL(SHERD_ERR_IO, "cannot copy %s to %s: %s", from_path, dir, strerror(errno));
        remove(draft);
    }
    if (from)
        fclose(from);
    return status;
}

static int copy_tokenizer(const sherd_gpt2 *model, const char *dir)
{
    static const char *const names[] = {SHERD_TOKENIZER_FILES,     "tokenizer_config.json",
                                        "special_tokens_map.json", "added_tokens.json",
                                        "generation_config.json",  NULL};
    for (const char *const *name = names; model->spec.is_folder && *name; name++)
        TRY(copy_if_present(model->source, dir, *name));
    return 0;
}

int sherd_gpt2_export(sherd_gpt2 *model, const char *dir, int type)
{
    TRY(sherd_gpt2_check_attached(model));
    sherd_engine *engine = model->compute.engine;
    double rank;
    TRY(sherd_stat(engine, "rank", &rank));
    TRY(sherd_export_weights(engine, dir, type, 0));
    return sherd_agree(engine, rank == 0 ? copy_tokenizer(model, dir) : 0);
}
