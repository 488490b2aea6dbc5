/* What a language model is, apart from its weights. */
#ifndef SHERD_MODELS_LM_SPEC_H
#define SHERD_MODELS_LM_SPEC_H

#include "models/ops/arguments.h"

enum sherd_family { SHERD_GPT2, SHERD_LLAMA, SHERD_QWEN2, SHERD_QWEN3 };

/* What transformers puts before the names of GPT-2's tensors, the head apart. */
#define SHERD_GPT2_PREFIX "transformer."

enum sherd_rotary_scaling { SHERD_UNSCALED, SHERD_SCALED_LINEARLY, SHERD_SCALED_AS_LLAMA3 };

struct sherd_rotary_spec {
    enum sherd_rotary_scaling scaling;
    double theta, factor;
    double low_factor, high_factor, original_context; /* Llama 3's */
};

struct sherd_lm_spec {
    enum sherd_family family;
    int64_t layers, width, inner_width, vocabulary, context;
    int64_t heads, groups, depth; /* of queries, of keys and values, and the width of each */
    int64_t window;               /* of sliding attention, or 0 */
    int64_t padding;              /* the token whose lookups give the table no gradient, or -1 */
    enum sherd_activation activation;
    double norm_epsilon, initial_deviation;
    bool is_tied, wants_dropout;

    /* Not GPT-2's, which has learnt positions and a bias everywhere. */
    struct sherd_rotary_spec rotary;
    bool has_qkv_biases, has_output_bias, has_mlp_biases;
};

/* With all else as in OpenAI's models, which is also what transformers assumes. */
static inline struct sherd_lm_spec sherd_gpt2_spec(int64_t layers, int64_t width, int64_t heads)
{
    return (struct sherd_lm_spec){.family = SHERD_GPT2,
                                  .layers = layers,
                                  .width = width,
                                  .inner_width = 4 * width,
                                  .vocabulary = 50257,
                                  .context = 1024,
                                  .heads = heads,
                                  .groups = heads,
                                  .depth = width / heads,
                                  .padding = -1,
                                  .activation = SHERD_GELU,
                                  .norm_epsilon = 1e-5,
                                  .initial_deviation = 0.02,
                                  .is_tied = true};
}

#endif
