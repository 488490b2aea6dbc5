#include "lib/config/keys.h"

#include <math.h>
#include <string.h>

#include "sherd_base.h"

static const struct sherd_choice scheduler_names[] = {{"WarmupLR", SHERD_WARMUP},
                                                      {"WarmupDecayLR", SHERD_WARMUP_DECAY},
                                                      {"WarmupCosineLR", SHERD_WARMUP_COSINE},
                                                      {"LRRangeTest", SHERD_RANGE_TEST},
                                                      {"OneCycle", SHERD_ONE_CYCLE},
                                                      {0}};

static const struct sherd_choice type_names[] = {
    {"fp16", SHERD_F16},    {"float16", SHERD_F16},   {"half", SHERD_F16},
    {"bf16", SHERD_BF16},   {"bfloat16", SHERD_BF16}, {"fp32", SHERD_F32},
    {"float32", SHERD_F32}, {"float", SHERD_F32},     {0}};

static const struct sherd_choice tier_names[] = {
    {"none", SHERD_OFFLOAD_NONE}, {"cpu", SHERD_OFFLOAD_CPU}, {"nvme", SHERD_OFFLOAD_NVME}, {0}};

static const struct sherd_choice reduction_names[] = {{"mean", false}, {"sum", true}, {0}};
static const struct sherd_choice ramp_names[] = {{"log", false}, {"linear", true}, {0}};
static const struct sherd_choice device_names[] = {{"cpu", false}, {"cuda", true}, {0}};
static const struct sherd_choice activation_names[] = {
    {"relu", 0}, {"gelu", 1}, {"silu", 2}, {"tanh", 3}, {0}};
static const struct sherd_choice loss_names[] = {
    {"mse", 0}, {"mae", 1}, {"cross_entropy", 2}, {"huber", 3}, {0}};
static const struct sherd_choice validation_names[] = {{"ignore", 0}, {"warn", 1}, {"fail", 2}, {0}};

/* Shorthand for the table. */
#define OPTIMIZER     "optimizer.params."
#define SCHEDULER     "scheduler.params."
#define ZERO          "zero_optimization."
#define OFFLOAD_STATE ZERO "offload_optimizer."
#define OFFLOAD_PARAM ZERO "offload_param."

enum {
    WARMUP = 1 << SHERD_WARMUP,
    DECAY = 1 << SHERD_WARMUP_DECAY,
    COSINE = 1 << SHERD_WARMUP_COSINE,
    RANGE_TEST = 1 << SHERD_RANGE_TEST,
    ONE_CYCLE = 1 << SHERD_ONE_CYCLE
};

const struct sherd_key sherd_keys[SHERD_KEY_COUNT] = {
#define KEY(id, path, kind, default_text, treatment, ...)                                                    \
    {.name = (path),                                                                                         \
     .type = SHERD_TYPE_##kind,                                                                              \
     .fallback = (default_text),                                                                             \
     .effect = SHERD_##treatment,                                                                            \
     .help = __VA_ARGS__},
#include "lib/config/keys.def"
#undef KEY
};

struct sherd_choice sherd_key_choice(const struct sherd_key *key, int number)
{
    if (key == &sherd_keys[SHERD_KEY_OPTIMIZER_TYPE])
        return (struct sherd_choice){sherd_optimizer_kinds[number].name, number};
    return key->choices ? key->choices[number] : (struct sherd_choice){0};
}

unsigned sherd_key_optimizers(const struct sherd_key *key)
{
    int64_t parameter = key - &sherd_keys[SHERD_KEY_FIRST_PARAMETER];
    unsigned owners = 0;
    for (int i = 0; parameter >= 0 && parameter < SHERD_PARAMETERS && sherd_optimizer_kinds[i].name; i++)
        owners |= (unsigned)(sherd_optimizer_kinds[i].keys >> parameter & 1) << i;
    return owners;
}

int sherd_find_key(const char *name)
{
    for (int id = 0; id < SHERD_KEY_COUNT; id++) {
        const struct sherd_key *key = &sherd_keys[id];
        if (strcmp(key->name, name) == 0 || (key->alias && strcmp(key->alias, name) == 0))
            return id;
    }
    return -1;
}

bool sherd_key_is_inside(const struct sherd_key *key, const char *section)
{
    size_t length = strlen(section);
    return strncmp(key->name, section, length) == 0 && key->name[length] == '.';
}

bool sherd_is_section(const char *name)
{
    for (int id = 0; id < SHERD_KEY_COUNT; id++)
        if (sherd_key_is_inside(&sherd_keys[id], name))
            return true;
    return false;
}
