/* What sherd train keeps in a checkpoint besides the engine's state, and how it carries on from there. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tools/train.h"

enum { TEXT_SIZE = 128, MESSAGE_SIZE = 2048 };

/* Each is stored as text, in the user data. */
enum fact { POSITION, LENGTH, SEED, ORDER, DATA, BATCH, FACTS };

static const char *const fact_names[FACTS] = {
    [POSITION] = "train.position", [LENGTH] = "train.seq", [SEED] = "train.seed",
    [ORDER] = "train.order",       [DATA] = "train.data",  [BATCH] = "train.batch"};

struct facts {
    char texts[FACTS][TEXT_SIZE]; /* "" if unknown */
};

static struct facts facts_of(const struct run *run)
{
    struct facts facts;
    snprintf(facts.texts[POSITION], TEXT_SIZE, "%" PRId64, run->position);
    snprintf(facts.texts[LENGTH], TEXT_SIZE, "%" PRId64, run->options.length);
    snprintf(facts.texts[SEED], TEXT_SIZE, "%" PRId64, run->options.seed);
    snprintf(facts.texts[ORDER], TEXT_SIZE, "%s", run->options.sequential ? "sequential" : "shuffled");
    snprintf(facts.texts[DATA], TEXT_SIZE, "%" PRId64 " tokens with fingerprint %016" PRIx64,
             run->data.tokens, run->data_fingerprint);
    snprintf(facts.texts[BATCH], TEXT_SIZE, "%" PRId64, samples_per_step(run));
    return facts;
}

static __attribute__((format(printf, 3, 4))) void say(const struct run *run, int level, const char *format,
                                                      ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    sherd_log(run->engine, level, message);
}

/* ---- Saving ---- */

static int record_facts(struct run *run)
{
    struct facts facts = facts_of(run);
    for (int i = 0; i < FACTS; i++)
        TRY(sherd_set_user_data(run->engine, fact_names[i], facts.texts[i], (int64_t)strlen(facts.texts[i])));
    /* A checkpoint must not outlive the lines that lead up to it. */
    return progress_sync(&run->progress);
}

int run_save(struct run *run, int flags)
{
    /* If the last save failed, that has been logged, and is all the more reason for this one. */
    (void)sherd_finish_save(run->engine);
    TRY(sherd_agree(run->engine, run->job.rank == 0 ? record_facts(run) : 0));
    return sherd_save(run->engine, run->options.checkpoint, NULL, flags);
}

/* ---- Resuming ---- */

static int read_facts(const struct run *run, struct facts *facts)
{
    int64_t size;
    memset(facts, 0, sizeof *facts);
    for (int i = 0; i < FACTS; i++)
        TRY(sherd_user_data(run->engine, fact_names[i], facts->texts[i], TEXT_SIZE - 1, &size));
    return 0;
}

static void report_changes(const struct run *run, const struct facts *saved)
{
    static const struct {
        const char *what, *consequence;
    } changes[FACTS] = {
        [LENGTH] = {"--seq", "the run goes on after as many tokens, but the samples are cut differently"},
        [SEED] = {"--seed", "a shuffled run takes the rest of its samples in another order"},
        [ORDER] = {"the order", "some samples of this epoch will come twice, and others not at all"},
        [DATA] = {"--data", "the run goes on at the same position in the new data"},
        [BATCH] = {"the batch size", "the run goes on with the next sample"},
    };
    struct facts now = facts_of(run);
    for (int i = 0; i < FACTS; i++)
        if (changes[i].what && saved->texts[i][0] && strcmp(saved->texts[i], now.texts[i]) != 0)
            say(run, SHERD_LOG_WARNING, "%s has changed since the checkpoint, from %s to %s; %s",
                changes[i].what, saved->texts[i], now.texts[i], changes[i].consequence);
}

static int find_place(struct run *run)
{
    struct facts saved;
    TRY(read_facts(run, &saved));
    run->step = (int64_t)engine_stat(run, "step");
    double position = (double)strtoll(saved.texts[POSITION], NULL, 10);
    double length = (double)strtoll(saved.texts[LENGTH], NULL, 10);
    bool known = saved.texts[POSITION][0] && position >= 0 && length >= 1 && position * length <= 0x1p53;
    run->position = known ? (int64_t)(position * length) / run->options.length : 0;

    say(run, SHERD_LOG_INFO, "resuming from %s after step %" PRId64 " and %" PRId64 " samples%s",
        run->options.checkpoint, run->step, run->position,
        run->step < run->options.steps ? "" : "; no step is left to do");
    if (!known)
        say(run, SHERD_LOG_WARNING,
            "the checkpoint has no position in the data, which is read from its start");
    report_changes(run, &saved);
    return 0;
}

/* The model's config.json, or "" if there is none. The caller frees *text in any case. */
static int read_model_config(const struct run *run, char **text)
{
    int64_t size;
    TRY(sherd_user_data(run->engine, SHERD_MODEL_CONFIG, NULL, 0, &size));
    *text = calloc((size_t)(size + 2), 1);
    if (!*text)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the config of %s", run->options.model);
    return sherd_user_data(run->engine, SHERD_MODEL_CONFIG, *text, size, &size);
}

/* Tensors of the right shapes can still belong to another model, such as one with more heads. */
static int restore_model_config(const struct run *run, const char *own)
{
    char *saved = NULL;
    int status = read_model_config(run, &saved);
    if (!status && *saved && strcmp(saved, own) != 0)
        say(run, SHERD_LOG_WARNING,
            "the config of --model has changed since the checkpoint; the new one applies");
    free(saved);
    return status ? status : sherd_set_user_data(run->engine, SHERD_MODEL_CONFIG, own, (int64_t)strlen(own));
}

static int load(const struct run *run)
{
    char *own = NULL;
    int own_status = read_model_config(run, &own), status = sherd_agree(run->engine, own_status);
    if (!status)
        status = sherd_load(run->engine, run->options.checkpoint, NULL, 0);
    if (!status && !own_status)
        status = sherd_agree(run->engine, restore_model_config(run, own));
    free(own);
    return status;
}

int run_resume(struct run *run)
{
    int status = load(run);
    run->resumed = !status;
    if (status == SHERD_ERR_NO_CHECKPOINT)
        say(run, SHERD_LOG_NOTICE, "there is no checkpoint in %s yet, so the run starts afresh",
            run->options.checkpoint);
    else
        TRY(status ? status : find_place(run));

    int64_t dropped = 0;
    TRY(sherd_agree(run->engine, progress_rewind(&run->progress, run->step, &dropped)));
    if (dropped)
        say(run, SHERD_LOG_NOTICE,
            "the last %" PRId64 " line%s of %s came after step %" PRId64 " and %s removed", dropped,
            dropped > 1 ? "s" : "", run->options.metrics, run->step, dropped > 1 ? "are" : "is");
    return 0;
}

void run_warn_of_checkpoints(const struct run *run)
{
    sherd_checkpoint *earlier;
    if (run->job.rank != 0 || sherd_checkpoint_open(run->options.checkpoint, NULL, &earlier))
        return;
    sherd_checkpoint_close(earlier);
    say(run, SHERD_LOG_WARNING,
        "%s holds a checkpoint, but without --resume the run starts afresh, and its saves may replace it",
        run->options.checkpoint);
}
