/* Drawing text from a language model. */
#include <math.h>

#include "models/lm/lm.h"

/* SplitMix64, reduced to [0, 1). */
static double next_uniform(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return ldexp((double)((bits ^ bits >> 31) >> 11), -53);
}

/* Destroys the logits. */
static int32_t draw_token(const sherd_gpt2 *model, double temperature, double uniform)
{
    float *logits = model->results;
    int32_t vocabulary = (int32_t)model->spec.vocabulary, likeliest = 0;
    for (int32_t token = 1; token < vocabulary; token++)
        if (logits[token] > logits[likeliest])
            likeliest = token;
    if (temperature == 0)
        return likeliest;

    double top = logits[likeliest], total = 0, cumulative = 0;
    for (int32_t token = 0; token < vocabulary; token++)
        total += logits[token] = (float)exp((logits[token] - top) / temperature);
    for (int32_t token = 0; token < vocabulary; token++) {
        cumulative += logits[token];
        if (uniform * total < cumulative)
            return token;
    }
    return likeliest; /* the logits are not finite */
}

static int check_request(const sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature,
                         const int32_t *tokens)
{
    if (prompt_length < 1 || count < 0)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_generate: the prompt is empty, or the count is negative");
    if (!isfinite(temperature) || temperature < 0)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_generate: the temperature must be finite and at least 0");
    return sherd_lm_check_tokens(model, prompt_length, tokens);
}

static int generate(sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature, int64_t seed,
                    int32_t *tokens)
{
    sherd_engine *engine = model->engine;
    TRY(sherd_agree(engine, check_request(model, prompt_length, count, temperature, tokens)));

    uint64_t random_state = (uint64_t)seed;
    for (int64_t known = prompt_length; known < prompt_length + count; known++) {
        struct sherd_batch window = {1, sherd_min(known, model->length)};
        sherd_lm_take_tokens(model, window, tokens + known - window.length);
        TRY(sherd_network_infer(&model->network, SHERD_TO_PREDICT, window, (const void *const *)model->arrays,
                                model->results));
        tokens[known] = draw_token(model, temperature, next_uniform(&random_state));
    }
    return 0;
}

int sherd_gpt2_generate(sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature,
                        int64_t seed, int32_t *tokens)
{
    TRY(sherd_lm_check_attached(model));
    return WITHOUT_TRAPS(sherd_network_threads(&model->network),
                         generate(model, prompt_length, count, temperature, seed, tokens));
}
