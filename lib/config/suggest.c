#include "lib/config/suggest.h"

#include <stdlib.h>
#include <string.h>

#include "base/spelling.h"
#include "lib/config/keys.h"

/* No known name is longer. */
enum { MAX_NAME = SHERD_LONGEST_SPELLING };

/* Names from other trainers, which no spelling distance would find. */
static const struct {
    const char *name;
    enum sherd_key_id key;
} synonyms[] = {{"max_grad_norm", SHERD_KEY_CLIPPING},
                {"clip_grad", SHERD_KEY_CLIPPING},
                {"learning_rate", SHERD_KEY_LR},
                {"batch_size", SHERD_KEY_BATCH},
                {"micro_batch_size", SHERD_KEY_MICRO_BATCH},
                {"zero_stage", SHERD_KEY_STAGE},
                {"lr_scheduler", SHERD_KEY_SCHEDULER_TYPE},
                {"epsilon", SHERD_KEY_EPS},
                {"warmup_steps", SHERD_KEY_WARMUP_STEPS},
                {"cpu_offload_pin_memory", SHERD_KEY_STATE_PIN}};

struct match {
    char name[MAX_NAME + 1];
    int64_t cost;
};

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* The last parts must be alike. A slip within the right section is likeliest, then the right word in the
   wrong section; the distance between the whole names breaks ties. */
static void consider(struct match *best, const char *name, const char *candidate)
{
    int64_t length = (int64_t)strlen(last_part(candidate));
    int64_t most_typos = (length + 1) / 4;
    if (llabs((int64_t)strlen(last_part(name)) - length) > most_typos)
        return;
    int64_t typos = sherd_edit_distance(last_part(name), last_part(candidate));
    if (typos > most_typos)
        return;
    int64_t distance = sherd_edit_distance(name, candidate);
    int64_t cost = distance == typos ? typos : (1 + typos) * MAX_NAME + distance;
    if (!*best->name || cost < best->cost) {
        best->cost = cost;
        memcpy(best->name, candidate, strlen(candidate) + 1);
    }
}

static void consider_with_sections(struct match *best, const char *name, const char *key)
{
    char candidate[MAX_NAME + 1] = "";
    sherd_append(candidate, sizeof candidate, "%s", key);
    for (char *end = strchr(candidate, '\0'); end; end = strrchr(candidate, '.')) {
        *end = '\0';
        consider(best, name, candidate);
    }
}

struct sherd_phrase sherd_suggestion(const char *name)
{
    struct sherd_phrase phrase = {0};
    if (strlen(name) > MAX_NAME)
        return phrase;
    struct match best = {0};
    for (int id = 0; id < SHERD_KEY_COUNT; id++) {
        consider_with_sections(&best, name, sherd_keys[id].name);
        if (sherd_keys[id].alias)
            consider(&best, name, sherd_keys[id].alias);
    }
    const char *meant = best.name;
    for (int i = 0; i < SHERD_COUNT_OF(synonyms); i++)
        if (strcmp(last_part(name), synonyms[i].name) == 0)
            meant = sherd_keys[synonyms[i].key].name;
    if (*meant)
        sherd_append(phrase.text, sizeof phrase.text, "; did you mean %s%s?", meant,
                     strchr(name, '.') && !strchr(meant, '.') ? ", at the top level" : "");
    return phrase;
}

bool sherd_names_a_rate(const char *name)
{
    static const char spelt_out[] = "learning_rate";
    const char *last = last_part(name);
    size_t length = strlen(last);
    if (length > MAX_NAME)
        return false;
    /* What comes before a word, as in base_lr, leaves it a rate; what follows, as in lr_decay, does not. */
    for (const char *word = last; *word; word++)
        if ((word == last || strchr("_- ", word[-1])) &&
            (sherd_same_word(word, "lr") || sherd_edit_distance(word, spelt_out) <= 3))
            return true;
    static const enum sherd_key_id schedules_rates[] = {SHERD_KEY_WARMUP_MAX_LR, SHERD_KEY_CYCLE_MAX_LR,
                                                        SHERD_KEY_RANGE_MIN_LR};
    for (int i = 0; i < SHERD_COUNT_OF(schedules_rates); i++)
        if (sherd_edit_distance(last, last_part(sherd_keys[schedules_rates[i]].name)) <= 2)
            return true;
    return strncmp(name, "optimizer.", strlen("optimizer.")) == 0 &&
           (sherd_edit_distance(last, "lr") <= 1 || sherd_same_word(last, "rate"));
}
