/* Drawing text from a GPT-2. */
#include <math.h>

#include "models/gpt2.h"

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
    float *logits = model->logits;
    int32_t vocabulary = (int32_t)model->spec.vocabulary, likeliest = 0;
    for (int32_t token = 1; token < vocabulary; token++)
        if (logits[token] > logits[likeliest])
            likeliest = token;
    if (temperature == 0)
        return likeliest;

    float top = logits[likeliest];
    for (int32_t token = 0; token < vocabulary; token++)
        logits[token] = (float)fmax((logits[token] - top) / temperature, -1000);
    model->compute.kernels->softmax(vocabulary, 1, logits);
    double cumulative = 0;
    for (int32_t token = 0; token < vocabulary; token++) {
        cumulative += logits[token];
        if (uniform < cumulative)
            return token;
    }
    return likeliest; /* rounding left the total just below 1 */
}

static int check_request(const sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature,
                         const int32_t *tokens)
{
    if (prompt_length < 1 || count < 0)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_generate: the prompt is empty, or the count is negative");
    if (!isfinite(temperature) || temperature < 0)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_gpt2_generate: the temperature must be finite and at least 0");
    return sherd_gpt2_check_tokens(model, prompt_length, tokens);
}

static int generate(sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature, int64_t seed,
                    int32_t *tokens)
{
    sherd_engine *engine = model->compute.engine;
    TRY(sherd_agree(engine, check_request(model, prompt_length, count, temperature, tokens)));

    uint64_t random_state = (uint64_t)seed;
    for (int64_t known = prompt_length; known < prompt_length + count; known++) {
        int64_t window = smaller(known, model->length);
        TRY(sherd_gpt2_forward(model, (struct sherd_gpt2_batch){tokens + known - window, 1, window}));
        const float *latest = model->features + (window - 1) * model->spec.width;
        TRY(sherd_transposed_product(&model->compute, &model->token_table, 1, latest, model->logits));
        TRY(sherd_release(engine, model->outer_unit));
        tokens[known] = draw_token(model, temperature, next_uniform(&random_state));
    }
    return 0;
}

int sherd_gpt2_generate(sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature,
                        int64_t seed, int32_t *tokens)
{
    TRY(sherd_gpt2_check_attached(model));
    return WITHOUT_TRAPS(model->compute.threads,
                         generate(model, prompt_length, count, temperature, seed, tokens));
}
