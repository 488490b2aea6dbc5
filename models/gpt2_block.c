/* A transformer block: attention and then an MLP, each behind a layer norm and added to the residual stream.
 */
#include "models/gpt2.h"

int sherd_gpt2_block_forward(const sherd_gpt2 *model, const struct sherd_gpt2_block *block,
                             struct sherd_gpt2_batch batch)
{
    const struct sherd_compute *compute = &model->compute;
    const struct sherd_affine *layers = block->layers;
    const struct sherd_gpt2_activations *kept = &block->kept;
    int64_t rows = rows_of(batch), width = model->spec.width;
    float epsilon = (float)model->spec.norm_epsilon;

    sherd_layer_norm(compute, &layers[ATTENTION_NORM], epsilon, rows, block->input, kept->attention_input,
                     kept->attention_moments);
    TRY(sherd_linear(compute, &layers[ATTENTION_IN], rows, kept->attention_input, NULL, kept->qkv));
    for (int64_t row = 0; row < rows; row += batch.length)
        sherd_attend(&model->attention, (int)batch.length, kept->qkv + row * 3 * width,
                     kept->attended + row * width);
    TRY(sherd_linear(compute, &layers[ATTENTION_OUT], rows, kept->attended, block->input, kept->midway));

    sherd_layer_norm(compute, &layers[MLP_NORM], epsilon, rows, kept->midway, kept->mlp_input,
                     kept->mlp_moments);
    TRY(sherd_linear(compute, &layers[MLP_IN], rows, kept->mlp_input, NULL, kept->before_gelu));
    sherd_activate(compute, SHERD_GELU, rows * model->spec.inner_width, kept->before_gelu, kept->after_gelu);
    if (!block->output)
        return 0;
    return sherd_linear(compute, &layers[MLP_OUT], rows, kept->after_gelu, kept->midway, block->output);
}

int sherd_gpt2_block_backward(const sherd_gpt2 *model, const struct sherd_gpt2_block *block,
                              struct sherd_gpt2_batch batch)
{
    const struct sherd_compute *compute = &model->compute;
    const struct sherd_affine *layers = block->layers;
    const struct sherd_gpt2_activations *kept = &block->kept;
    int64_t rows = rows_of(batch), width = model->spec.width;
    float *dstream = model->dstream, *dbranch = model->dbranch, *dwide = model->dwide;

    /* The last block ran last, so the shared arrays are still its own. */
    if (model->recompute && block != &model->blocks[model->spec.layers - 1]) {
        struct sherd_gpt2_block without_output = *block;
        without_output.output = NULL;
        TRY(sherd_gpt2_block_forward(model, &without_output, batch));
    }

    TRY(sherd_linear_backward(compute, &layers[MLP_OUT], rows, kept->after_gelu, dstream, dwide));
    sherd_activate_backward(compute, SHERD_GELU, rows * model->spec.inner_width, kept->before_gelu, dwide);
    TRY(sherd_linear_backward(compute, &layers[MLP_IN], rows, kept->mlp_input, dwide, dbranch));
    sherd_layer_norm_backward(compute, &layers[MLP_NORM], rows, kept->midway, kept->mlp_moments, dbranch,
                              dstream);

    TRY(sherd_linear_backward(compute, &layers[ATTENTION_OUT], rows, kept->attended, dstream, dbranch));
    for (int64_t row = 0; row < rows; row += batch.length)
        sherd_attend_backward(&model->attention, (int)batch.length, kept->qkv + row * 3 * width,
                              dbranch + row * width, dwide + row * 3 * width);
    TRY(sherd_linear_backward(compute, &layers[ATTENTION_IN], rows, kept->attention_input, dwide, dbranch));
    sherd_layer_norm_backward(compute, &layers[ATTENTION_NORM], rows, block->input, kept->attention_moments,
                              dbranch, dstream);
    return 0;
}
