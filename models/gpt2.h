/* The inside of a GPT-2 model. */
#ifndef SHERD_MODELS_GPT2_H
#define SHERD_MODELS_GPT2_H

#include "models/attention.h"
#include "models/layers.h"

struct sherd_gpt2_spec {
    int64_t layers, width, heads, inner_width, vocabulary, context;
    double norm_epsilon, initial_deviation;
    bool is_folder, has_weights, has_tokenizer, wants_dropout;
};

#define SHERD_TOKENIZER_FILES "tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "merges.txt"

/* From a model's name or its Hugging Face folder. */
int sherd_gpt2_read_spec(const char *source, struct sherd_gpt2_spec *spec);

/* A block's layers, in the order of use. */
enum { ATTENTION_NORM, ATTENTION_IN, ATTENTION_OUT, MLP_NORM, MLP_IN, MLP_OUT, LAYERS_PER_BLOCK };

/* What a block's backward pass needs of its forward pass, besides the input. */
struct sherd_gpt2_activations {
    float *attention_input, *attention_moments, *qkv, *attended;
    float *midway; /* the residual stream between attention and the MLP */
    float *mlp_input, *mlp_moments, *before_gelu, *after_gelu;
};

struct sherd_gpt2_block {
    int unit;
    struct sherd_affine layers[LAYERS_PER_BLOCK];
    float *input, *output;              /* without an output, the forward pass only fills `kept` */
    struct sherd_gpt2_activations kept; /* with recomputation, the same arrays in every block */
};

/* Logits exist for this many tokens at a time. */
enum { SHERD_GPT2_LOGIT_ROWS = 256 };

struct sherd_gpt2 {
    char *source;
    struct sherd_gpt2_spec spec;

    /* The rest is set by sherd_gpt2_attach. */
    bool attached, recompute;
    int64_t max_samples, length;
    struct sherd_compute compute;
    struct sherd_attention attention;

    int outer_unit; /* all that is outside the blocks; the token table is also the output layer */
    struct sherd_parameter token_table, position_table;
    struct sherd_affine final_norm;
    struct sherd_gpt2_block *blocks;

    struct sherd_workspace workspace;
    float *features, *feature_moments, *logits; /* `features` is the final norm's output */
    float *dstream, *dbranch, *dwide;           /* gradients: the residual stream's, and two temporaries */
};

/* `samples` runs of `length` inputs, which start length + 1 tokens apart. */
struct sherd_gpt2_batch {
    const int32_t *tokens;
    int64_t samples, length;
};

static inline int64_t rows_of(struct sherd_gpt2_batch batch)
{
    return batch.samples * batch.length;
}

/* The input of a row of activations; its target is the next token. */
static inline const int32_t *token_of(struct sherd_gpt2_batch batch, int64_t row)
{
    return batch.tokens + row + row / batch.length;
}

/* One block whose unit is held. The backward pass updates model->dstream. */
int sherd_gpt2_block_forward(const sherd_gpt2 *model, const struct sherd_gpt2_block *block,
                             struct sherd_gpt2_batch batch);
int sherd_gpt2_block_backward(const sherd_gpt2 *model, const struct sherd_gpt2_block *block,
                              struct sherd_gpt2_batch batch);

/* (C) From tokens to model->features. It leaves the outer unit held, for the caller to release. */
int sherd_gpt2_forward(sherd_gpt2 *model, struct sherd_gpt2_batch batch);

/* Puts the model's config.json into the user data, and so into checkpoints and exports. */
int sherd_gpt2_record_config(const sherd_gpt2 *model, sherd_engine *engine);

/* Local checks for the public calls. */
int sherd_gpt2_check_attached(const sherd_gpt2 *model);
int sherd_gpt2_check_tokens(const sherd_gpt2 *model, int64_t count, const int32_t *tokens);

#endif
