/* The inside of a language model. */
#ifndef SHERD_MODELS_LM_LM_H
#define SHERD_MODELS_LM_LM_H

#include "models/graph/network.h"
#include "models/lm/layers.h"
#include "models/lm/source.h"
#include "models/support.h"

struct sherd_gpt2 {
    struct sherd_lm_source source;
    struct sherd_lm_spec spec;
    struct sherd_network network;

    /* The rest is set by sherd_gpt2_attach. */
    sherd_engine *engine;
    bool is_attached, trains;
    int64_t max_samples, length;
    void *arrays[SHERD_LM_ARRAYS]; /* the graph's inputs, in host memory */
    float *results;                /* a micro-batch's losses, or one token's logits */
};

/* Local checks for the public calls. */
int sherd_lm_check_attached(const sherd_gpt2 *model);
int sherd_lm_check_tokens(const sherd_gpt2 *model, int64_t count, const int32_t *tokens);

/* Fills all input arrays but the labels, from samples that start batch.length + 1 tokens apart. */
void sherd_lm_take_tokens(sherd_gpt2 *model, struct sherd_batch batch, const int32_t *tokens);

#endif
