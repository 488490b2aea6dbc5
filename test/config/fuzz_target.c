#include "test/config/fuzz_target.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/config/handle.h"
#include "lib/config/settings.h"
#include "lib/optim/schedule.h"

enum { RANKS = 2 };

struct echo {
    sherd_config *copy;
    bool broken;
};

/* Each value must be JSON, and acceptable to its key again. */
static void echo_value(void *context, const char *key, const char *json, int origin, const char *source)
{
    struct echo *echo = context;
    if (origin == SHERD_FROM_DEFAULT)
        return;
    json_t *parsed = json_loads(json, JSON_DECODE_ANY, NULL);
    const char *text = json_is_string(parsed) ? json_string_value(parsed) : json;
    /* A derived batch may exceed what can be given. */
    bool settable = origin == SHERD_FROM_OTHER_KEYS || sherd_config_set(echo->copy, key, text) == 0;
    echo->broken |= !parsed || !settable || !*source;
    json_decref(parsed);
}

static enum fuzz_outcome failure(int status, enum fuzz_outcome outcome)
{
    bool explained = (status == SHERD_ERR_CONFIG || status == SHERD_ERR_UNSUPPORTED) && *sherd_last_error();
    return explained ? outcome : FUZZ_BROKEN;
}

static bool settings_are_usable(const struct sherd_settings *settings)
{
    struct sherd_rates rates = sherd_schedule_rates(settings, 0, settings->optimizer.lr, 3);
    return settings->stage >= 0 && settings->stage <= 3 && settings->accumulation_steps >= 1 &&
           settings->reduce_bucket_size >= 1 && settings->timeout > 0 && isfinite(settings->optimizer.lr) &&
           rates.beta1 < 1 &&
           (settings->offload_param.device != SHERD_OFFLOAD_NVME || *settings->offload_param.nvme_path);
}

static enum fuzz_outcome exercise(sherd_config *config, char *text, size_t size, struct echo *echo)
{
    char *key = strchr(text, '@');
    char *value = key ? strchr(key, '=') : NULL;
    int status = 0;
    if (value) {
        size = (size_t)(key - text);
        *key++ = *value++ = '\0';
        status = sherd_config_set(config, key, value);
    }
    if (!status)
        status = sherd_layer_read(&config->files, "input", text, size);
    if (status)
        return failure(status, FUZZ_UNREADABLE);

    struct sherd_settings settings;
    char *shared_text = NULL;
    status = sherd_config_describe(config, RANKS, echo_value, echo);
    if (!status)
        status = sherd_settings_resolve(config, RANKS, &config->logger, &settings, &shared_text);
    free(shared_text);
    if (status)
        return failure(status, FUZZ_REFUSED);
    return settings_are_usable(&settings) ? FUZZ_RESOLVED : FUZZ_BROKEN;
}

enum fuzz_outcome fuzz_config(const uint8_t *data, size_t size)
{
    sherd_config *config;
    struct echo echo = {0};
    char *text = calloc(size + 1, 1);
    if (!text || sherd_config_create(&config) || sherd_config_create(&echo.copy))
        abort();
    config->logger.muted = true;
    sherd_set_error(0, "");
    enum fuzz_outcome outcome = exercise(config, memcpy(text, data, size), size, &echo);
    sherd_config_free(config);
    sherd_config_free(echo.copy);
    free(text);
    return echo.broken ? FUZZ_BROKEN : outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (fuzz_config(data, size) == FUZZ_BROKEN)
        abort();
    return 0;
}
