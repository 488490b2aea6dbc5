#include "lib/config/suggest.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "lib/config/keys.h"

/* No known name is longer. */
enum { MAX_NAME = 96 };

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

/* Insertions, deletions, replacements and swaps of neighbours, whatever the case. */
static int64_t edit_distance(const char *a, const char *b)
{
    int64_t rows[3][MAX_NAME + 1] = {{0}};
    size_t height = strlen(a);
    size_t width = strlen(b);
    for (size_t j = 0; j <= width; j++)
        rows[0][j] = (int64_t)j;
    for (size_t i = 1; i <= height; i++) {
        int64_t *row = rows[i % 3];
        const int64_t *above = rows[(i - 1) % 3];
        row[0] = (int64_t)i;
        for (size_t j = 1; j <= width; j++) {
            bool differ = sherd_lower_case(a[i - 1]) != sherd_lower_case(b[j - 1]);
            row[j] = sherd_min(above[j - 1] + differ, sherd_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = sherd_min(row[j], rows[(i - 2) % 3][j - 2] + 1);
        }
    }
    return rows[height % 3][width];
}

/* The last parts must be alike. A slip within the right section is likeliest, then the right word in the
   wrong section; the distance between the whole names breaks ties. */
static void consider(struct match *best, const char *name, const char *candidate)
{
    int64_t length = (int64_t)strlen(last_part(candidate));
    int64_t most_typos = (length + 1) / 4;
    if (llabs((int64_t)strlen(last_part(name)) - length) > most_typos)
        return;
    int64_t typos = edit_distance(last_part(name), last_part(candidate));
    if (typos > most_typos)
        return;
    int64_t distance = edit_distance(name, candidate);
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
            (sherd_same_word(word, "lr") || edit_distance(word, spelt_out) <= 3))
            return true;
    static const enum sherd_key_id schedules_rates[] = {SHERD_KEY_WARMUP_MAX_LR, SHERD_KEY_CYCLE_MAX_LR,
                                                        SHERD_KEY_RANGE_MIN_LR};
    for (int i = 0; i < SHERD_COUNT_OF(schedules_rates); i++)
        if (edit_distance(last, last_part(sherd_keys[schedules_rates[i]].name)) <= 2)
            return true;
    return strncmp(name, "optimizer.", strlen("optimizer.")) == 0 &&
           (edit_distance(last, "lr") <= 1 || sherd_same_word(last, "rate"));
}
