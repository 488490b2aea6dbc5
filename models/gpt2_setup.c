/* A GPT-2's life: its tensors, its activations and its first weights. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/gpt2.h"

enum { NAME_SIZE = 64 };

int sherd_gpt2_create(const char *source, sherd_gpt2 **model)
{
    if (model)
        *model = NULL;
    if (!source || !model)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_create: an argument is NULL");
    struct sherd_gpt2_spec spec;
    TRY(WITHOUT_TRAPS(1, sherd_gpt2_read_spec(source, &spec)));

    sherd_gpt2 *created = malloc(sizeof *created);
    if (created)
        *created = (sherd_gpt2){.source = strdup(source),
                                .spec = spec,
                                .blocks = calloc((size_t)spec.layers, sizeof *created->blocks)};
    if (!created || !created->source || !created->blocks) {
        sherd_gpt2_free(created);
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the model %s", source);
    }
    *model = created;
    return 0;
}

void sherd_gpt2_free(sherd_gpt2 *model)
{
    if (!model)
        return;
    free(model->workspace.memory);
    free(model->blocks);
    free(model->source);
    free(model);
}

int sherd_gpt2_stat(const sherd_gpt2 *model, const char *name, double *value)
{
    if (!model || !name || !value)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_stat: an argument is NULL");
    const struct sherd_gpt2_spec *spec = &model->spec;
    const struct sherd_model_statistic statistics[] = {
        {"layers", (double)spec->layers},
        {"width", (double)spec->width},
        {"heads", (double)spec->heads},
        {"vocabulary", (double)spec->vocabulary},
        {"context", (double)spec->context},
        {"has_weights", spec->has_weights},
        {"has_tokenizer", spec->has_tokenizer},
        {"activation_bytes", model->attached ? model->workspace.taken * sizeof(float) : 0},
        {0},
    };
    return sherd_model_find_statistic(statistics, name, value);
}

int sherd_gpt2_check_attached(const sherd_gpt2 *model)
{
    if (!model)
        return FAIL(SHERD_ERR_ARGUMENT, "the model is NULL");
    return model->attached ? 0 : FAIL(SHERD_ERR_STATE, "the model needs sherd_gpt2_attach first");
}

/* ---- Tensors ---- */

static int add_block(sherd_engine *engine, const struct sherd_gpt2_spec *spec, int index,
                     struct sherd_gpt2_block *block)
{
    const struct {
        const char *name;
        int64_t inputs, outputs;
    } layers[LAYERS_PER_BLOCK] = {
        [ATTENTION_NORM] = {"ln_1", 0, spec->width},
        [ATTENTION_IN] = {"attn.c_attn", spec->width, 3 * spec->width},
        [ATTENTION_OUT] = {"attn.c_proj", spec->width, spec->width},
        [MLP_NORM] = {"ln_2", 0, spec->width},
        [MLP_IN] = {"mlp.c_fc", spec->width, spec->inner_width},
        [MLP_OUT] = {"mlp.c_proj", spec->inner_width, spec->width},
    };
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "h.%d", index);
    TRY(sherd_add_unit(engine, name, &block->unit));
    for (int i = 0; i < LAYERS_PER_BLOCK; i++) {
        snprintf(name, sizeof name, "h.%d.%s", index, layers[i].name);
        TRY(sherd_add_affine(engine, block->unit, name, layers[i].inputs, layers[i].outputs,
                             layers[i].outputs, &block->layers[i]));
    }
    return 0;
}

/* The outer unit is held throughout; the blocks go forward and then back. */
static int announce_order(const sherd_gpt2 *model, sherd_engine *engine)
{
    int layers = (int)model->spec.layers, count = 2 * layers + 1;
    int *order = calloc((size_t)count, sizeof *order);
    if (!order)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the model %s", model->source);
    order[0] = model->outer_unit;
    for (int i = 0; i < layers; i++)
        order[1 + i] = order[count - 1 - i] = model->blocks[i].unit;
    int status = sherd_expect_order(engine, order, count);
    free(order);
    return status;
}

static int add_tensors(sherd_gpt2 *model, sherd_engine *engine)
{
    const struct sherd_gpt2_spec *spec = &model->spec;
    TRY(sherd_add_unit(engine, "embedding", &model->outer_unit));
    int unit = model->outer_unit;
    TRY(sherd_add_parameter(engine, unit, "wte", "weight", spec->vocabulary, spec->width,
                            &model->token_table));
    TRY(sherd_add_parameter(engine, unit, "wpe", "weight", spec->context, spec->width,
                            &model->position_table));
    TRY(sherd_add_affine(engine, unit, "ln_f", 0, spec->width, spec->width, &model->final_norm));
    for (int i = 0; i < spec->layers; i++)
        TRY(add_block(engine, spec, i, &model->blocks[i]));
    return announce_order(model, engine);
}

/* ---- Activations ---- */

static int64_t widest_row(const struct sherd_gpt2_spec *spec)
{
    return larger(3 * spec->width, spec->inner_width);
}

static struct sherd_gpt2_activations take_activations(struct sherd_workspace *workspace,
                                                      const struct sherd_gpt2_spec *spec, int64_t rows)
{
    struct sherd_gpt2_activations kept;
    kept.attention_input = sherd_workspace_take(workspace, rows, spec->width);
    kept.attention_moments = sherd_workspace_take(workspace, rows, 2);
    kept.qkv = sherd_workspace_take(workspace, rows, 3 * spec->width);
    kept.attended = sherd_workspace_take(workspace, rows, spec->width);
    kept.midway = sherd_workspace_take(workspace, rows, spec->width);
    kept.mlp_input = sherd_workspace_take(workspace, rows, spec->width);
    kept.mlp_moments = sherd_workspace_take(workspace, rows, 2);
    kept.before_gelu = sherd_workspace_take(workspace, rows, spec->inner_width);
    kept.after_gelu = sherd_workspace_take(workspace, rows, spec->inner_width);
    return kept;
}

static void take_arrays(sherd_gpt2 *model)
{
    const struct sherd_gpt2_spec *spec = &model->spec;
    struct sherd_workspace *workspace = &model->workspace;
    int64_t rows = larger(model->max_samples, 1) * model->length; /* generating takes one sample */

    for (int64_t i = 0; i < spec->layers; i++) {
        struct sherd_gpt2_block *block = &model->blocks[i];
        block->input = i > 0 ? block[-1].output : sherd_workspace_take(workspace, rows, spec->width);
        block->kept = i > 0 && model->recompute ? block[-1].kept : take_activations(workspace, spec, rows);
        block->output = sherd_workspace_take(workspace, rows, spec->width);
    }
    model->features = sherd_workspace_take(workspace, rows, spec->width);
    model->feature_moments = sherd_workspace_take(workspace, rows, 2);
    model->logits = sherd_workspace_take(workspace, smaller(rows, SHERD_GPT2_LOGIT_ROWS), spec->vocabulary);
    model->dstream = sherd_workspace_take(workspace, rows, spec->width);
    model->dbranch = sherd_workspace_take(workspace, rows, spec->width);
    model->dwide = sherd_workspace_take(workspace, rows, widest_row(spec));
    int64_t band_rows = (int64_t)SHERD_ATTENTION_BAND * model->attention.threads;
    model->attention.probabilities = sherd_workspace_take(workspace, band_rows, model->length);
    model->attention.dscores = sherd_workspace_take(workspace, band_rows, model->length);
    model->compute.tile = sherd_workspace_take(workspace, 1, model->compute.tile_size);
}

/* ---- Attaching ---- */

static int check_attachment(const sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples,
                            int64_t length, int flags)
{
    if (!model || (flags & ~SHERD_RECOMPUTE))
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_attach: %s",
                    model ? "unknown flags" : "the model is NULL");
    int tensors;
    TRY(sherd_tensor_count(engine, &tensors));
    if (model->compute.engine || tensors > 0)
        return FAIL(SHERD_ERR_STATE, "sherd_gpt2_attach needs a new model, and an engine without tensors");
    double on_gpu;
    TRY(sherd_stat(engine, "on_gpu", &on_gpu));
    if (on_gpu != 0)
        return FAIL(SHERD_ERR_UNSUPPORTED, "GPT-2 runs only on the CPU, but sherd.device is cuda");
    if (length < 1 || length > model->spec.context)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "a sample length of %" PRId64 " is outside the context of %s, 1 to %" PRId64, length,
                    model->source, model->spec.context);
    if (max_samples < 0 || max_samples > INT32_MAX / length)
        return FAIL(SHERD_ERR_ARGUMENT, "a micro-batch of %" PRId64 " samples is outside 0 to %" PRId64,
                    max_samples, INT32_MAX / length);
    return 0;
}

static int prepare(sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples, int64_t length, int flags)
{
    TRY(check_attachment(model, engine, max_samples, length, flags));
    TRY(sherd_compute_init(&model->compute, engine, widest_row(&model->spec)));
    model->max_samples = max_samples;
    model->length = length;
    model->recompute = flags & SHERD_RECOMPUTE;
    model->attention = (struct sherd_attention){.kernels = model->compute.kernels,
                                                .heads = (int)model->spec.heads,
                                                .width = (int)model->spec.width,
                                                .threads = model->compute.threads};

    take_arrays(model);
    TRY(sherd_reserve_memory(engine, (int64_t)fmin(model->workspace.taken * sizeof(float), 0x1p59)));
    double dry_run;
    TRY(sherd_stat(engine, "dry_run", &dry_run));
    if (dry_run == 0) {
        TRY(sherd_workspace_allocate(&model->workspace));
        take_arrays(model);
    }
    TRY(sherd_gpt2_record_config(model, engine));
    return add_tensors(model, engine);
}

int sherd_gpt2_attach(sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples, int64_t length, int flags)
{
    int own_status = WITHOUT_TRAPS(1, prepare(model, engine, max_samples, length, flags));
    TRY(sherd_agree(engine, own_status));
    TRY(own_status);
    TRY(sherd_commit(engine));
    model->attached = true;
    return 0;
}

/* ---- First weights ---- */

/* Biases stay at 0 only in a new engine, so they are set too. */
static int init_affine(sherd_engine *engine, const struct sherd_affine *layer, int distribution, double scale,
                       int64_t seed)
{
    TRY(sherd_init_random(engine, layer->weight.tensor, distribution, scale, seed));
    return sherd_init_random(engine, layer->bias.tensor, SHERD_CONSTANT, 0, seed);
}

static int init_random(const sherd_gpt2 *model, int64_t seed)
{
    sherd_engine *engine = model->compute.engine;
    double deviation = model->spec.initial_deviation;
    /* Two layers per block add to the residual stream, whose variance should not grow with depth. */
    double residual_deviation = deviation / sqrt(2 * (double)model->spec.layers);

    TRY(sherd_init_random(engine, model->token_table.tensor, SHERD_NORMAL, deviation, seed));
    TRY(sherd_init_random(engine, model->position_table.tensor, SHERD_NORMAL, deviation, seed));
    for (int64_t i = 0; i < model->spec.layers; i++) {
        const struct sherd_affine *layers = model->blocks[i].layers;
        TRY(init_affine(engine, &layers[ATTENTION_NORM], SHERD_CONSTANT, 1, seed));
        TRY(init_affine(engine, &layers[ATTENTION_IN], SHERD_NORMAL, deviation, seed));
        TRY(init_affine(engine, &layers[ATTENTION_OUT], SHERD_NORMAL, residual_deviation, seed));
        TRY(init_affine(engine, &layers[MLP_NORM], SHERD_CONSTANT, 1, seed));
        TRY(init_affine(engine, &layers[MLP_IN], SHERD_NORMAL, deviation, seed));
        TRY(init_affine(engine, &layers[MLP_OUT], SHERD_NORMAL, residual_deviation, seed));
    }
    return init_affine(engine, &model->final_norm, SHERD_CONSTANT, 1, seed);
}

int sherd_gpt2_init_weights(sherd_gpt2 *model, int64_t seed)
{
    TRY(sherd_gpt2_check_attached(model));
    sherd_engine *engine = model->compute.engine;
    const struct sherd_gpt2_spec *spec = &model->spec;

    /* If any rank sees weights, all import, and one that does not see them names the missing file. */
    double ranks_with_weights;
    TRY(sherd_sum(engine, &(double){spec->has_weights}, 1, &ranks_with_weights));
    if (ranks_with_weights > 0)
        TRY(sherd_import_weights(engine, model->source, "transformer."));
    else
        TRY(WITHOUT_TRAPS(1, init_random(model, seed)));

    if (spec->is_folder && !spec->has_weights)
        TRY(sherd_model_notice(engine, "%s has no model.safetensors, so the weights are random",
                               model->source));
    if (spec->wants_dropout)
        TRY(sherd_model_notice(engine, "%s/config.json asks for dropout; this model trains without it",
                               model->source));
    return 0;
}
