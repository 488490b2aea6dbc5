/* Ready-made models on Sherd's engine, for callers that do not compute gradients themselves.
   Link with `pkg-config --libs sherd-models`.

       sherd_create(comm, config, &engine);
       sherd_gpt2_create("gpt2", &model);
       sherd_gpt2_attach(model, engine, samples, length, 0);
       sherd_gpt2_init_weights(model, seed);
       for each micro-step:   sherd_gpt2_train(model, samples, tokens, losses);
       sherd_gpt2_free(model);
       sherd_free(engine);

   Status codes, messages and the mark (C) are those of sherd.h. A bad argument that one rank passes to a
   collective call is reported on every rank, and changes nothing. The engine stays the caller's, for
   statistics, reading weights and the like. A model works on the engine's threads, so it is fastest if the
   caller gives BLAS one. */
#ifndef SHERD_MODELS_H
#define SHERD_MODELS_H

#include "sherd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- GPT-2 ---- */

/* Computes what Hugging Face's GPT2LMHeadModel does with dropout off. Tensors have the names and shapes of
   its GPT2Model, such as "h.0.attn.c_attn.weight"; all of them get weight decay. Activations are fp32. In
   bf16 and fp16, weights are widened for each product and gradients are rounded. fp64 is refused. */
typedef struct sherd_gpt2 sherd_gpt2;

/* Describes a model, without MPI and without allocating its weights. `source` is "tiny" (a small model of
   bytes), "gpt2", "gpt2-medium", "gpt2-large" or "gpt2-xl"; anything else is the path of a Hugging Face
   folder, whose config.json is read. On failure *model is NULL. Pass the status to sherd_agree, since a
   folder may be missing on one rank only. */
SHERD_API int sherd_gpt2_create(const char *source, sherd_gpt2 **model);

/* Frees the model but not its engine, before or after sherd_free. NULL is allowed. */
SHERD_API void sherd_gpt2_free(sherd_gpt2 *model);

/* A number about the model.
     layers, width, heads, vocabulary, context (the most tokens it can attend to)
     has_weights, has_tokenizer   1 if its folder holds them
     activation_bytes             on this rank; 0 before sherd_gpt2_attach */
SHERD_API int sherd_gpt2_stat(const sherd_gpt2 *model, const char *name, double *value);

/* Flags of sherd_gpt2_attach. */
enum {
    /* Keep only each block's input, and run the block again in the backward pass. No result changes. */
    SHERD_RECOMPUTE = 1
};

/* (C) Adds the model's units to an engine that has no tensors yet, commits it, and allocates all that later
   calls need: room for `max_samples` samples on this rank, each of `length` predictions. The activations
   count against sherd.host_memory. With an engine from sherd_create_dry it only plans. If it fails, free both
   the model and the engine. */
SHERD_API int sherd_gpt2_attach(sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples, int64_t length,
                                int flags);

/* (C) Sets the weights to those of the model's folder or, if it has none, to GPT-2's random start. That
   depends on `seed` alone, not on the ranks. */
SHERD_API int sherd_gpt2_init_weights(sherd_gpt2 *model, int64_t seed);

/* (C) One micro-step: forward, backward and sherd_step. Each rank brings its own number of samples, which may
   be 0, and every sample counts equally. A sample is length + 1 consecutive `tokens`; each but the first is
   predicted from those before it. `losses`, unless NULL, receives each sample's mean cross-entropy in nats.
   One sherd_sum of a whole batch's losses is as reproducible as the weights. */
SHERD_API int sherd_gpt2_train(sherd_gpt2 *model, int64_t samples, const int32_t *tokens, double *losses);

/* (C) The forward pass alone. It may come between the micro-steps of an accumulation. */
SHERD_API int sherd_gpt2_evaluate(sherd_gpt2 *model, int64_t samples, const int32_t *tokens, double *losses);

/* (C) Continues the `prompt_length` tokens, at least one, at the start of `tokens` by `count` more, each
   drawn given the `length` before it at the cost of a forward pass. Temperature 1 draws from the model's own
   distribution, and 0 takes the likeliest token. Only `count` must be the same on all ranks. */
SHERD_API int sherd_gpt2_generate(sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature,
                                  int64_t seed, int32_t *tokens);

/* (C) Writes a Hugging Face folder: config.json, the weights as sherd_export_weights writes them, and any
   tokenizer of the model's own folder. Checkpoints are the engine's: sherd_load takes the place of
   sherd_gpt2_init_weights, and they hold config.json as user data. */
SHERD_API int sherd_gpt2_export(sherd_gpt2 *model, const char *dir, int type);

#ifdef __cplusplus
}
#endif

#endif
