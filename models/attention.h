/* Causal self-attention over one sample. It takes a band of queries at a time, which skips most of the masked
   half, and the backward pass computes the probabilities again, so memory is linear in the length. */
#ifndef SHERD_MODELS_ATTENTION_H
#define SHERD_MODELS_ATTENTION_H

#include "models/kernels.h"

enum { SHERD_ATTENTION_BAND = 64 };

struct sherd_attention {
    const struct sherd_model_kernels *kernels;
    int heads, width, threads;
    float *probabilities, *dscores; /* SHERD_ATTENTION_BAND rows per thread, as long as the longest sample */
};

/* A row of `qkv` is a token's query, key and value, each of `width` floats. */
void sherd_attend(const struct sherd_attention *attention, int length, const float *qkv, float *y);
void sherd_attend_backward(const struct sherd_attention *attention, int length, const float *qkv,
                           const float *dy, float *dqkv);

#endif
