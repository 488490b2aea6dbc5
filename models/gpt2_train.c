/* Passes over the whole of a GPT-2. A rank without samples acquires and releases the same units as the
   others, and computes nothing. */
#include <inttypes.h>
#include <string.h>

#include "models/gpt2.h"

/* Every gradient is set in full, so none needs zeroing. */
enum { BACKWARD = SHERD_BACKWARD | SHERD_OVERWRITE };

static void clear_rows(const sherd_gpt2 *model, int64_t rows, float *array)
{
    memset(array, 0, (size_t)(rows * model->spec.width) * sizeof *array);
}

static const float *last_output(const sherd_gpt2 *model)
{
    return model->blocks[model->spec.layers - 1].output;
}

static int acquire_outer_unit(sherd_gpt2 *model, int use)
{
    const struct sherd_compute *compute = &model->compute;
    TRY(sherd_acquire(compute->engine, model->outer_unit, use));
    TRY(sherd_parameter_bind(compute, &model->token_table, use));
    TRY(sherd_parameter_bind(compute, &model->position_table, use));
    return sherd_affine_bind(compute, &model->final_norm, use);
}

static int run_block(const sherd_gpt2 *model, struct sherd_gpt2_block *block, int use,
                     struct sherd_gpt2_batch batch)
{
    TRY(sherd_acquire(model->compute.engine, block->unit, use));
    for (int i = 0; i < LAYERS_PER_BLOCK; i++)
        TRY(sherd_affine_bind(&model->compute, &block->layers[i], use));
    if (batch.samples > 0 && use == SHERD_FORWARD)
        TRY(sherd_gpt2_block_forward(model, block, batch));
    if (batch.samples > 0 && use == BACKWARD)
        TRY(sherd_gpt2_block_backward(model, block, batch));
    return sherd_release(model->compute.engine, block->unit);
}

/* ---- Embedding ---- */

static void embed(const sherd_gpt2 *model, struct sherd_gpt2_batch batch)
{
    float *x = model->blocks[0].input;
    clear_rows(model, rows_of(batch), x);
    for (int64_t row = 0; row < rows_of(batch); row++, x += model->spec.width) {
        sherd_add_row(&model->compute, &model->token_table, *token_of(batch, row), x);
        sherd_add_row(&model->compute, &model->position_table, row % batch.length, x);
    }
}

/* The token table already holds its gradient as the output layer. */
static void embed_backward(const sherd_gpt2 *model, struct sherd_gpt2_batch batch)
{
    const struct sherd_compute *compute = &model->compute;
    int64_t width = model->spec.width;
    for (int64_t row = 0; row < rows_of(batch); row++)
        sherd_sum_into_row(compute, &model->token_table, *token_of(batch, row), 1,
                           model->dstream + row * width, 0, true);
    for (int64_t position = 0; position < batch.length; position++)
        sherd_sum_into_row(compute, &model->position_table, position, batch.samples,
                           model->dstream + position * width, batch.length * width, false);
    for (int64_t unused = batch.length; unused < model->spec.context; unused++)
        sherd_sum_into_row(compute, &model->position_table, unused, 0, NULL, 0, false);
}

/* ---- Output layer and loss ---- */

/* Adds the losses of `rows` tokens to their samples', and turns the logits into `factor` times their
 * gradient. */
static void cross_entropy(const sherd_gpt2 *model, struct sherd_gpt2_batch batch, int64_t first, int64_t rows,
                          float factor, double *losses)
{
    int64_t vocabulary = model->spec.vocabulary;
    double token_losses[SHERD_GPT2_LOGIT_ROWS];
    AMONG(model->compute.threads)
    for (int64_t row = 0; row < rows; row++) {
        float *logits = model->logits + row * vocabulary;
        int32_t target = token_of(batch, first + row)[1];
        double target_logit = logits[target];
        token_losses[row] = model->compute.kernels->softmax(vocabulary, factor, logits) - target_logit;
        logits[target] -= factor;
    }
    for (int64_t row = 0; losses && row < rows; row++)
        losses[(first + row) / batch.length] += token_losses[row] / (double)batch.length;
}

/* With a `loss_scale` above 0, also sets the token table's gradient and the features', in model->dbranch. */
static int predict(const sherd_gpt2 *model, struct sherd_gpt2_batch batch, double loss_scale, double *losses)
{
    const struct sherd_compute *compute = &model->compute;
    const struct sherd_parameter *table = &model->token_table;
    int64_t all_rows = rows_of(batch);
    for (int64_t sample = 0; losses && sample < batch.samples; sample++)
        losses[sample] = 0;

    for (int64_t first = 0; first < all_rows; first += SHERD_GPT2_LOGIT_ROWS) {
        int64_t rows = smaller(SHERD_GPT2_LOGIT_ROWS, all_rows - first), offset = first * model->spec.width;
        TRY(sherd_transposed_product(compute, table, rows, model->features + offset, model->logits));
        cross_entropy(model, batch, first, rows, (float)(loss_scale / (double)all_rows), losses);
        if (loss_scale > 0) {
            clear_rows(model, rows, model->dbranch + offset);
            TRY(sherd_add_product(compute, table, rows, model->logits, model->dbranch + offset));
            TRY(sherd_gradient_product(compute, table, rows, model->logits, model->features + offset,
                                       first > 0));
        }
    }
    return 0;
}

/* ---- Whole passes ---- */

int sherd_gpt2_forward(sherd_gpt2 *model, struct sherd_gpt2_batch batch)
{
    TRY(acquire_outer_unit(model, SHERD_FORWARD));
    embed(model, batch);
    for (int64_t i = 0; i < model->spec.layers; i++)
        TRY(run_block(model, &model->blocks[i], SHERD_FORWARD, batch));
    sherd_layer_norm(&model->compute, &model->final_norm, (float)model->spec.norm_epsilon, rows_of(batch),
                     last_output(model), model->features, model->feature_moments);
    return 0;
}

/* The token table gets gradients at both ends of the pass. Holding it throughout makes them one hand-in. */
static int backward(sherd_gpt2 *model, struct sherd_gpt2_batch batch, double *losses)
{
    sherd_engine *engine = model->compute.engine;
    double loss_scale;
    TRY(sherd_loss_scale(engine, &loss_scale));
    TRY(acquire_outer_unit(model, BACKWARD));
    TRY(predict(model, batch, loss_scale, losses));
    clear_rows(model, rows_of(batch), model->dstream);
    sherd_layer_norm_backward(&model->compute, &model->final_norm, rows_of(batch), last_output(model),
                              model->feature_moments, model->dbranch, model->dstream);
    for (int64_t i = model->spec.layers - 1; i >= 0; i--)
        TRY(run_block(model, &model->blocks[i], BACKWARD, batch));
    embed_backward(model, batch);
    return sherd_release(engine, model->outer_unit);
}

int sherd_gpt2_check_tokens(const sherd_gpt2 *model, int64_t count, const int32_t *tokens)
{
    if (count > 0 && !tokens)
        return FAIL(SHERD_ERR_ARGUMENT, "the tokens are NULL");
    for (int64_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= model->spec.vocabulary)
            return FAIL(SHERD_ERR_ARGUMENT,
                        "token %" PRId32 " at index %" PRId64 " is outside the vocabulary, 0 to %" PRId64,
                        tokens[i], i, model->spec.vocabulary - 1);
    return 0;
}

static int agree_on_samples(const sherd_gpt2 *model, int64_t samples, const int32_t *tokens)
{
    TRY(sherd_gpt2_check_attached(model));
    int status =
        samples < 0 || samples > model->max_samples
            ? FAIL(SHERD_ERR_ARGUMENT, "%" PRId64 " samples were given, but there is room for %" PRId64,
                   samples, model->max_samples)
            : sherd_gpt2_check_tokens(model, samples * (model->length + 1), tokens);
    TRY(sherd_agree(model->compute.engine, status));
    return status;
}

static int train(sherd_gpt2 *model, struct sherd_gpt2_batch batch, double *losses)
{
    sherd_engine *engine = model->compute.engine;
    TRY(sherd_set_sample_weight(engine, (double)batch.samples));
    TRY(sherd_gpt2_forward(model, batch));
    TRY(backward(model, batch, losses));
    TRY(sherd_release(engine, model->outer_unit));
    return sherd_step(engine);
}

int sherd_gpt2_train(sherd_gpt2 *model, int64_t samples, const int32_t *tokens, double *losses)
{
    TRY(agree_on_samples(model, samples, tokens));
    struct sherd_gpt2_batch batch = {tokens, samples, model->length};
    return WITHOUT_TRAPS(model->compute.threads, train(model, batch, losses));
}

static int evaluate(sherd_gpt2 *model, struct sherd_gpt2_batch batch, double *losses)
{
    TRY(sherd_gpt2_forward(model, batch));
    TRY(predict(model, batch, 0, losses));
    return sherd_release(model->compute.engine, model->outer_unit);
}

int sherd_gpt2_evaluate(sherd_gpt2 *model, int64_t samples, const int32_t *tokens, double *losses)
{
    TRY(agree_on_samples(model, samples, tokens));
    struct sherd_gpt2_batch batch = {tokens, samples, model->length};
    return WITHOUT_TRAPS(model->compute.threads, evaluate(model, batch, losses));
}
