#include "tools/resume.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tools/run_config.h"

enum { TEXT_SIZE = 1024 };

/* Each is stored as text, in the user data. */
enum fact {
    POSITION,
    EMPTY,
    HEALTH,
    LENGTH,
    SEED,
    ORDER,
    DATA,
    ROWS,
    LABELS,
    INPUTS,
    TARGETS,
    BATCH,
    MODEL,
    FROZEN,
    DECAY,
    RATE,
    FACTS
};

static const struct {
    const char *name;
    const char *what, *consequence; /* for a warning that it has changed */
    const char *if_absent;          /* what a version that did not store it did */
} kinds[FACTS] = {
    [POSITION] = {.name = "train.position"},
    [EMPTY] = {.name = "train.empty_steps"},
    [HEALTH] = {.name = "train.health"},
    [LENGTH] = {"train.seq", "--seq",
                "the run goes on after as many tokens or rows, but the samples are cut differently", NULL},
    [SEED] = {"train.seed", "--seed", "a shuffled run takes the rest of its samples in another order", NULL},
    [ORDER] = {"train.order", "the order",
               "some samples of this epoch will come twice, and others not at all", NULL},
    [DATA] = {"train.data", "--data", "the run goes on at the same position in the new data", NULL},
    [ROWS] = {"train.samples", "what a sample is", "the run goes on after as many samples",
              "pieces of a text"},
    [LABELS] = {"train.labels", "--labels", "the loss now covers other tokens", "none"},
    [INPUTS] = {"train.inputs", "--inputs",
                "the run goes on at the same position, with the checkpoint's scales", NULL},
    [TARGETS] = {"train.targets", "--targets", "the run goes on with the checkpoint's scales", NULL},
    [BATCH] = {"train.batch", "the batch size", "the run goes on with the next sample", NULL},
    [MODEL] = {"train.model", "--model", "the run goes on with the checkpoint's weights, not with those",
               NULL},
    [FROZEN] = {"train.freeze", "--freeze",
                "a tensor that is no longer frozen starts a fresh optimizer state", "none"},
    [DECAY] = {"train.decay", "--decay-matrices-only", "the new choice applies", "off"},
    [RATE] = {"train.rate", "the learning rate", "the new one applies", NULL},
};

struct facts {
    char texts[FACTS][TEXT_SIZE]; /* "" if unknown */
};

static __attribute__((format(printf, 3, 4))) void append(struct facts *facts, enum fact fact,
                                                         const char *format, ...)
{
    size_t used = strlen(facts->texts[fact]);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(facts->texts[fact] + used, TEXT_SIZE - used, format, arguments);
    va_end(arguments);
}

static void add_data_facts(const struct run *run, const struct saves *saves, struct facts *facts)
{
    if (run->network) {
        append(facts, INPUTS, "%" PRId64 " samples with fingerprint %016" PRIx64, run->samples, saves->data);
        append(facts, TARGETS, "targets with fingerprint %016" PRIx64, saves->labels);
        return;
    }
    append(facts, DATA, "%" PRId64 " tokens with fingerprint %016" PRIx64, run->data.tokens, saves->data);
    append(facts, ROWS, "%s", dataset_table(&run->data) ? "rows" : kinds[ROWS].if_absent);
    if (run->options.labels)
        append(facts, LABELS, "labels with fingerprint %016" PRIx64, saves->labels);
    else
        append(facts, LABELS, "none");
}

static struct facts facts_of(const struct run *run, const struct saves *saves, const struct place *place)
{
    const struct run_options *options = &run->options;
    struct facts facts = {0};
    append(&facts, POSITION, "%" PRId64, place->position);
    append(&facts, EMPTY, "%" PRId64, place->empty_steps);
    append(&facts, HEALTH, "%s", place->diverged ? "diverged" : place->overflowed ? "overflowed" : "sound");
    append(&facts, LENGTH, "%" PRId64, options->length);
    append(&facts, SEED, "%" PRId64, options->seed);
    append(&facts, ORDER, "%s", options->sequential ? "sequential" : "shuffled");
    add_data_facts(run, saves, &facts);
    append(&facts, BATCH, "%" PRId64, samples_per_step(run));
    append(&facts, DECAY, "%s", options->decay_matrices_only ? "on" : "off");
    append(&facts, RATE, "%s", run_config_rate(run).text);
    if (run->has_weights)
        append(&facts, MODEL, "weights with fingerprint %016" PRIx64, saves->weights);
    else
        append(&facts, MODEL, "random weights");
    append(&facts, FROZEN, "%s", options->frozen ? options->frozen[0] : "none");
    for (size_t i = 1; options->frozen && options->frozen[i]; i++)
        append(&facts, FROZEN, " %s", options->frozen[i]);
    return facts;
}

/* ---- Fingerprints ---- */

static int is_safetensors(const struct dirent *entry)
{
    return fnmatch("*.safetensors", entry->d_name, FNM_PERIOD) == 0;
}

static int hash_file(const char *folder, const char *name, uint64_t *hash)
{
    enum { PIECES = 256 };
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct token_file file;
    int status = token_file_open(&file, path);
    if (!status)
        status = token_file_hash(&file, file.tokens / PIECES, hash);
    token_file_close(&file);
    return status;
}

/* A folder is known by its weights, since it may be moved, or overwritten in place. */
static int hash_weights(const char *folder, uint64_t *hash)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_safetensors, alphasort), status = 0;
    for (int i = 0; i < count; i++) {
        status = status ? status : hash_file(folder, entries[i]->d_name, hash);
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* ---- Saving ---- */

static int record_facts(struct run *run, const struct saves *saves, const struct place *place)
{
    struct facts facts = facts_of(run, saves, place);
    for (int i = 0; i < FACTS; i++)
        TRY(sherd_set_user_data(run->engine, kinds[i].name, facts.texts[i], (int64_t)strlen(facts.texts[i])));
    /* A checkpoint must not outlive the lines that lead up to it. */
    return progress_sync(&run->progress);
}

int resume_save(struct run *run, const struct saves *saves, const struct place *place, int flags)
{
    /* If the last save failed, that has been logged, and is all the more reason for this one. */
    (void)sherd_finish_save(run->engine);
    TRY(sherd_agree(run->engine, run->job.rank == 0 ? record_facts(run, saves, place) : 0));
    /* A model that has diverged must not displace a sound one. */
    TRY(sherd_keep_checkpoints(run->engine, place->diverged ? 0 : (int)run->options.keep));
    return sherd_save(run->engine, run->options.checkpoint, NULL, flags);
}

/* ---- Resuming ---- */

static int read_facts(const sherd_checkpoint *checkpoint, struct facts *facts)
{
    memset(facts, 0, sizeof *facts);
    for (int i = 0; i < FACTS; i++) {
        int64_t size;
        TRY(sherd_checkpoint_user_data(checkpoint, kinds[i].name, facts->texts[i], TEXT_SIZE - 1, &size));
        if (size < 0 && kinds[i].if_absent)
            append(facts, (enum fact)i, "%s", kinds[i].if_absent);
    }
    return 0;
}

static int read_place(struct run *run, const sherd_checkpoint *checkpoint, struct place *place)
{
    struct facts saved;
    double step;
    TRY(read_facts(checkpoint, &saved));
    TRY(sherd_checkpoint_stat(checkpoint, "step", &step));
    *place = (struct place){.step = (int64_t)step,
                            .empty_steps = strtoll(saved.texts[EMPTY], NULL, 10),
                            .diverged = strcmp(saved.texts[HEALTH], "diverged") == 0,
                            .overflowed = strcmp(saved.texts[HEALTH], "overflowed") == 0,
                            .resumed = true};

    int64_t position = strtoll(saved.texts[POSITION], NULL, 10),
            length = strtoll(saved.texts[LENGTH], NULL, 10);
    if (!saved.texts[POSITION][0] || position < 0 || length < 1 || (double)position * (double)length > 0x1p53)
        run_say(run, SHERD_LOG_WARNING,
                "the checkpoint has no position in the data, which is read from its start");
    else
        place->position = dataset_table(&run->data) ? position : position * length / run->options.length;
    return 0;
}

/* A latest checkpoint that cannot be read may stand beside others that can. */
static int refuse_fresh_start(const char *folder, int status)
{
    char cause[TEXT_SIZE] = "";
    if (status)
        snprintf(cause, sizeof cause, ". Its latest cannot be read: %s", sherd_last_error());
    return FAIL(SHERD_ERR_ARGUMENT,
                "%s holds checkpoints, which a new run would replace; add --resume to continue from them, or "
                "give --checkpoint another folder%s",
                folder, cause);
}

static int look_at_folder(struct run *run, struct saves *saves, struct place *place)
{
    const struct run_options *options = &run->options;
    TRY(sherd_claim_create(options->checkpoint, &saves->claim));
    int status = sherd_checkpoint_open(options->checkpoint, NULL, &saves->latest);
    if (!options->resume && status != SHERD_ERR_NO_CHECKPOINT)
        return refuse_fresh_start(options->checkpoint, status);
    if (status && status != SHERD_ERR_NO_CHECKPOINT)
        return status;

    TRY(run->task->fingerprint(run, &saves->data, &saves->labels));
    if (run->has_weights)
        TRY(hash_weights(options->model, &saves->weights));

    if (saves->latest)
        return read_place(run, saves->latest, place);
    if (options->resume)
        run_say(run, SHERD_LOG_NOTICE, "there is no checkpoint in %s yet, so the run starts afresh",
                options->checkpoint);
    return 0;
}

int resume_find_place(struct run *run, struct saves *saves, struct place *place)
{
    TRY(job_agree(run->job.rank == 0 ? look_at_folder(run, saves, place) : 0));
    MPI_Bcast(place, sizeof *place, MPI_BYTE, 0, MPI_COMM_WORLD);
    return 0;
}

/* Version 0.1 did not store its rate, but the loaded engine knows that of the last step. */
static void recall_rate(struct run *run, struct facts *saved, const struct facts *now)
{
    double last = engine_stat(run, "lr");
    if (!saved->texts[RATE][0] && !run_config_has_schedule(run) && last > 0 &&
        last != strtod(now->texts[RATE], NULL))
        append(saved, RATE, "%.15g", last);
}

static int report_changes(struct run *run, const struct saves *saves, const struct place *place)
{
    run_say(run, SHERD_LOG_INFO, "resuming from %s after step %" PRId64 " and %" PRId64 " samples%s",
            run->options.checkpoint, place->step, place->position,
            place->step < run->options.steps ? "" : "; no step is left to do");
    struct facts saved, now = facts_of(run, saves, place);
    TRY(read_facts(saves->latest, &saved));
    recall_rate(run, &saved, &now);
    for (int i = 0; i < FACTS; i++)
        if (kinds[i].what && saved.texts[i][0] && now.texts[i][0] &&
            strcmp(saved.texts[i], now.texts[i]) != 0)
            run_say(run, SHERD_LOG_WARNING, "%s has changed since the checkpoint, from %s to %s; %s",
                    kinds[i].what, saved.texts[i], now.texts[i], kinds[i].consequence);
    return 0;
}

int resume_load(struct run *run, struct saves *saves, const struct place *place)
{
    if (!place->resumed)
        return 0;
    TRY(run->task->load(run));
    if ((int64_t)engine_stat(run, "step") != place->step)
        return FAIL(SHERD_ERR_MISMATCH, "another job has saved in %s since this one started",
                    run->options.checkpoint);
    TRY(sherd_agree(run->engine, run->job.rank == 0 ? report_changes(run, saves, place) : 0));
    sherd_checkpoint_close(saves->latest);
    saves->latest = NULL;

    int64_t dropped = 0;
    TRY(sherd_agree(run->engine, progress_rewind(&run->progress, place->step, &dropped)));
    if (dropped)
        run_say(run, SHERD_LOG_NOTICE,
                "the last %" PRId64 " line%s of %s came after step %" PRId64 " and %s removed", dropped,
                dropped > 1 ? "s" : "", run->options.metrics, place->step, dropped > 1 ? "are" : "is");
    return 0;
}

void resume_close(struct saves *saves)
{
    sherd_checkpoint_close(saves->latest);
    sherd_claim_free(saves->claim);
    *saves = (struct saves){0};
}
