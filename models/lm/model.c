/* Creating a language model, attaching it to an engine, and its first and last weights. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/graph/units.h"
#include "models/lm/lm.h"

static int describe(sherd_gpt2 *model, const char *source)
{
    TRY(sherd_lm_open_source(&model->source, source, &model->spec));
    return sherd_lm_build(&model->network.graph, &model->spec);
}

int sherd_gpt2_create(const char *source, sherd_gpt2 **model)
{
    if (model)
        *model = NULL;
    if (!source || !model)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_create: an argument is NULL");
    sherd_gpt2 *created = calloc(1, sizeof *created);
    int status = created ? WITHOUT_TRAPS(1, describe(created, source)) : OUT_OF_MEMORY();
    if (status)
        sherd_gpt2_free(created);
    else
        *model = created;
    return status;
}

void sherd_gpt2_free(sherd_gpt2 *model)
{
    if (!model)
        return;
    sherd_network_destroy(&model->network);
    sherd_lm_close_source(&model->source);
    for (int i = 0; i < SHERD_LM_ARRAYS; i++)
        free(model->arrays[i]);
    free(model->results);
    free(model);
}

int sherd_gpt2_stat(const sherd_gpt2 *model, const char *name, double *value)
{
    if (!model || !name || !value)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_stat: an argument is NULL");
    const struct sherd_lm_spec *spec = &model->spec;
    const struct sherd_model_statistic statistics[] = {
        {"layers", (double)spec->layers},
        {"width", (double)spec->width},
        {"heads", (double)spec->heads},
        {"vocabulary", (double)spec->vocabulary},
        {"context", (double)spec->context},
        {"has_weights", model->source.has_weights},
        {"has_tokenizer", model->source.has_tokenizer},
        {"activation_bytes", model->is_attached ? sherd_network_bytes(&model->network) : 0},
        {0},
    };
    return sherd_model_find_statistic(statistics, name, value);
}

/* Returns whether the pattern matches any name that has this prefix put before it. */
static bool freeze_matches(const struct sherd_graph *graph, const char *prefix, const char *pattern)
{
    bool found = false;
    for (int i = 1; i < graph->weight_count; i++) {
        char name[256];
        snprintf(name, sizeof name, "%s%s", prefix, graph->weights[i].name);
        if (fnmatch(pattern, name, 0) == 0) {
            graph->weights[i].flags |= SHERD_FROZEN;
            found = true;
        }
    }
    return found;
}

int sherd_gpt2_freeze(sherd_gpt2 *model, const char *pattern)
{
    if (!model || !pattern)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_freeze: an argument is NULL");
    if (model->engine)
        return FAIL(SHERD_ERR_STATE, "sherd_gpt2_freeze must come before sherd_gpt2_attach");
    const struct sherd_graph *graph = &model->network.graph;
    /* A tied GPT-2 has OpenAI's names, but transformers saves it with a prefix. */
    bool has_two_names = model->spec.family == SHERD_GPT2 && model->spec.is_tied;
    if (freeze_matches(graph, "", pattern) ||
        (has_two_names && freeze_matches(graph, SHERD_GPT2_PREFIX, pattern)))
        return 0;
    const char *tie = model->spec.is_tied && strstr(pattern, "lm_head") ? ", which is also the head," : "";
    return FAIL(SHERD_ERR_ARGUMENT, "no tensor's whole name matches \"%s\"; names look like %s%s and %s",
                pattern, graph->weights[1].name, tie, graph->weights[graph->weight_count / 2].name);
}

int sherd_lm_check_attached(const sherd_gpt2 *model)
{
    if (!model)
        return FAIL(SHERD_ERR_ARGUMENT, "the model is NULL");
    if (model->network.is_dry)
        return FAIL(SHERD_ERR_STATE, "the model's engine only plans");
    return model->is_attached ? 0 : FAIL(SHERD_ERR_STATE, "the model needs sherd_gpt2_attach first");
}

/* ---- Attaching ---- */

static int check_attachment(const sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples,
                            int64_t length, int flags)
{
    if (!model || (flags & ~(SHERD_RECOMPUTE | SHERD_DECAY_MATRICES_ONLY | SHERD_INFERENCE_ONLY)))
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_attach: %s",
                    model ? "unknown flags" : "the model is NULL");
    const struct sherd_lm_spec *spec = &model->spec;
    int tensors;
    double on_gpu;
    TRY(sherd_tensor_count(engine, &tensors));
    TRY(sherd_stat(engine, "on_gpu", &on_gpu));
    if (model->engine || tensors > 0)
        return FAIL(SHERD_ERR_STATE, "sherd_gpt2_attach needs a new model, and an engine without tensors");
    if (length < 1 || length > spec->context)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "a sample length of %" PRId64 " is outside the context of %s, 1 to %" PRId64, length,
                    model->source.name, spec->context);
    if (spec->window > 0 && length > spec->window)
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "a sample length of %" PRId64 " exceeds the sliding_window of %s, %" PRId64
                    ", and Sherd computes only full attention",
                    length, model->source.name, spec->window);
    if (on_gpu != 0 && spec->depth > SHERD_DEEPEST_HEAD)
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "the head_dim of %s is %" PRId64 ", but on a GPU it may be at most %d",
                    model->source.name, spec->depth, SHERD_DEEPEST_HEAD);
    if (max_samples < 0 || max_samples > INT32_MAX / length)
        return FAIL(SHERD_ERR_ARGUMENT, "a micro-batch of %" PRId64 " samples is outside 0 to %" PRId64,
                    max_samples, INT32_MAX / length);
    return 0;
}

static int apply_flags(struct sherd_graph *graph, int flags)
{
    bool any_trained = false;
    for (int i = 1; i < graph->weight_count; i++) {
        struct sherd_graph_weight *weight = &graph->weights[i];
        weight->flags |= flags & SHERD_INFERENCE_ONLY ? SHERD_FROZEN : 0;
        weight->flags |= flags & SHERD_DECAY_MATRICES_ONLY && weight->is_vector ? SHERD_NO_DECAY : 0;
        any_trained |= !(weight->flags & SHERD_FROZEN);
    }
    /* The last layer and the head go backward at once, so it would save nothing to forget their values. */
    for (int i = 1; i < graph->block_count - 2; i++)
        graph->blocks[i].is_recomputed = flags & SHERD_RECOMPUTE;
    return any_trained || flags & SHERD_INFERENCE_ONLY
               ? 0
               : FAIL(SHERD_ERR_ARGUMENT, "every tensor is frozen, so there is nothing to train");
}

/* In elements of 4 bytes; the results come after the arrays. Generating takes one sample. */
static int64_t host_elements(const sherd_gpt2 *model, int array)
{
    int64_t rows = sherd_max(model->max_samples, 1) * model->length;
    return array == SHERD_LM_ANGLES   ? model->length * model->spec.depth
           : array == SHERD_LM_ARRAYS ? sherd_max(rows, model->spec.vocabulary)
                                      : rows;
}

static int prepare(sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples, int64_t length, int flags)
{
    TRY(check_attachment(model, engine, max_samples, length, flags));
    model->engine = engine;
    model->trains = !(flags & SHERD_INFERENCE_ONLY);
    model->max_samples = max_samples;
    model->length = length;
    TRY(apply_flags(&model->network.graph, flags));
    TRY(sherd_network_init(&model->network, engine));

    const struct sherd_batch room[SHERD_PURPOSES] = {
        [SHERD_TO_TRAIN] = {max_samples, model->trains ? length : 0},
        [SHERD_TO_EVALUATE] = {max_samples, length},
        [SHERD_TO_PREDICT] = {1, length}};
    TRY(sherd_network_compile(&model->network, room));
    for (int i = 0; i <= SHERD_LM_ARRAYS; i++)
        TRY(sherd_reserve_memory(engine, 4 * host_elements(model, i)));
    TRY(model->source.is_folder ? sherd_set_source_folder(engine, model->source.name) : 0);
    const char *config = model->source.config;
    return sherd_set_user_data(engine, SHERD_MODEL_CONFIG, config, (int64_t)strlen(config));
}

static int allocate_arrays(sherd_gpt2 *model)
{
    for (int i = 0; i < SHERD_LM_ARRAYS; i++)
        if (!(model->arrays[i] = calloc((size_t)host_elements(model, i), 4)))
            return OUT_OF_MEMORY();
    if (model->spec.family != SHERD_GPT2)
        sherd_lm_fill_angles(&model->spec, model->length, model->arrays[SHERD_LM_ANGLES]);
    model->results = calloc((size_t)host_elements(model, SHERD_LM_ARRAYS), sizeof *model->results);
    return model->results ? 0 : OUT_OF_MEMORY();
}

static int attach(sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples, int64_t length, int flags)
{
    int own_status = prepare(model, engine, max_samples, length, flags);
    TRY(sherd_agree(engine, own_status));
    TRY(own_status);
    TRY(sherd_network_commit(&model->network));
    TRY(sherd_agree(engine, model->network.is_dry ? 0 : allocate_arrays(model)));
    model->is_attached = true;
    return 0;
}

int sherd_gpt2_attach(sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples, int64_t length, int flags)
{
    return WITHOUT_TRAPS(1, attach(model, engine, max_samples, length, flags));
}

/* ---- Weights ---- */

static int import(const sherd_gpt2 *model)
{
    const struct sherd_lm_source *source = &model->source;
    const struct sherd_lm_spec *spec = &model->spec;
    const char *path = source->weights ? source->weights : source->name, *prefix = sherd_lm_prefix(spec);
    TRY(spec->is_tied ? sherd_import_tied_weights(model->engine, path, prefix, sherd_lm_tied_name(spec),
                                                  SHERD_LM_HEAD_NAME)
                      : sherd_import_weights(model->engine, path, prefix));
    int status = source->is_tie_unchecked
                     ? FAIL(SHERD_ERR_FORMAT,
                            "%s: " SHERD_LM_HEAD_NAME " could not be compared with the embedding", path)
                     : 0;
    return sherd_agree(model->engine, status);
}

static int randomise(sherd_gpt2 *model, int64_t seed)
{
    const struct sherd_lm_source *source = &model->source;
    int status = source->nested_weights
                     ? FAIL(SHERD_ERR_UNSUPPORTED,
                            "%s has no model.safetensors, but has weights in %s; convert those with "
                            "save_pretrained or zero_to_fp32.py, or use a folder with config.json alone for "
                            "random weights",
                            source->name, source->nested_weights)
                     : 0;
    TRY(sherd_agree(model->engine, status));
    return sherd_graph_randomise(&model->network.graph, model->engine, seed);
}

int sherd_gpt2_init_weights(sherd_gpt2 *model, int64_t seed)
{
    TRY(sherd_lm_check_attached(model));
    sherd_engine *engine = model->engine;
    const struct sherd_lm_source *source = &model->source;

    /* If any rank sees weights, all import, and one that does not see them names the missing file. */
    double ranks_with_weights;
    TRY(sherd_sum(engine, &(double){source->has_weights}, 1, &ranks_with_weights));
    TRY(ranks_with_weights > 0 ? import(model) : randomise(model, seed));

    if (source->is_folder && !source->has_weights)
        TRY(sherd_model_notice(engine, "%s has no model.safetensors, so the weights are random",
                               source->name));
    if (!source->is_folder && !model->trains)
        TRY(sherd_model_notice(engine, "%s names no folder, so the weights are random", source->name));
    if (model->spec.wants_dropout && model->trains)
        TRY(sherd_model_notice(engine, "%s/config.json asks for dropout; this model trains without it",
                               source->name));
    return 0;
}

int sherd_gpt2_export(sherd_gpt2 *model, const char *dir, int type)
{
    TRY(sherd_lm_check_attached(model));
    return sherd_export_weights(model->engine, dir, type, 0);
}
