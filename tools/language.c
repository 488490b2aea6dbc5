#include "tools/language.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/blas.h"
#include "tools/label_check.h"
#include "tools/network_model.h"
#include "tools/sample.h"

enum { DEFAULT_LENGTH = 128, CHEAP_SCAN_TOKENS = 1 << 27 };

/* ---- Model and data ---- */

static int check_kind(const struct run *run, const struct token_file *file)
{
    const struct token_file *first = &run->data.shards[0].tokens;
    if (file->type.is_text && model_stat(run, "has_tokenizer"))
        return FAIL(
            SHERD_ERR_FORMAT,
            "%s would be read as bytes, but %s has a tokenizer and expects its token ids. To make a "
            "token file:\n  python3 -c \"import sys, numpy, transformers; numpy.save('tokens.npy', "
            "transformers.AutoTokenizer.from_pretrained(sys.argv[1]).encode(open(sys.argv[2]).read()))\""
            " MODEL_FOLDER TEXT_FILE",
            file->path, run->options.model);
    if (file->type.is_text != first->type.is_text)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s holds token ids, but %s would be read as bytes; all data must be of one kind",
                    (file->type.is_text ? first : file)->path, (file->type.is_text ? file : first)->path);
    return 0;
}

static int open_data(struct run *run, struct dataset *data, const char *const *paths,
                     const char *const *labels)
{
    if (paths)
        TRY(dataset_open(data, paths, labels, run->options.token_type, model_stat(run, "vocabulary")));
    for (int i = 0; i < data->count; i++)
        TRY(check_kind(run, &data->shards[i].tokens));
    return 0;
}

/* A tokenizer returns a whole text as a single row, so that is one sample only if it can be. */
static int settle_length(struct run *run)
{
    int64_t context = model_stat(run, "context"), *length = &run->options.length;
    const struct token_file *table = dataset_table(&run->data);
    table = table ? table : dataset_table(&run->eval_data);
    if (*length > context)
        return FAIL(SHERD_ERR_ARGUMENT, "--seq %" PRId64 " exceeds the context of %s, %" PRId64 " tokens",
                    *length, run->options.model, context);
    if (table && table->width - 1 > context)
        return FAIL(SHERD_ERR_FORMAT,
                    "each row of %s is a sample, but its %" PRId64
                    " tokens exceed the context of %s, %" PRId64 " and one to predict",
                    table->path, table->width, run->options.model, context);
    int64_t width = table ? table->width : dataset_single_row_width(&run->data);
    if (!*length && run->data.count)
        *length = width && width - 1 <= context ? width - 1 : smaller(context, DEFAULT_LENGTH);
    return 0;
}

/* Rows that need labels in one set are as good as certain to need them in the other. */
static int check_both_labelled(const struct run *run)
{
    const struct dataset *bare = run->data.has_labels ? &run->eval_data : &run->data;
    const struct token_file *table = dataset_table(bare);
    if (run->data.has_labels == run->eval_data.has_labels || !table)
        return 0;
    return FAIL(SHERD_ERR_ARGUMENT,
                "only the %s data have labels, so any padding in the rows of %s would count in the loss; "
                "give %s, which may name "
                "that same file if every token is to count",
                bare == &run->data ? "validation" : "training", table->path,
                bare == &run->data ? "--labels" : "--eval-labels");
}

static int open_inputs(struct run *run)
{
    const struct run_options *options = &run->options;
    int status = sherd_gpt2_create(options->model, &run->model);
    if (status && network_model_is_at(options->model))
        return FAIL(SHERD_ERR_ARGUMENT, "%s is a network, which takes --inputs and --targets",
                    options->model);
    TRY(status);
    for (const char **pattern = options->frozen; pattern && *pattern; pattern++)
        TRY(sherd_gpt2_freeze(run->model, *pattern));
    TRY(open_data(run, &run->data, options->data, options->labels));
    TRY(open_data(run, &run->eval_data, options->eval_data, options->eval_labels));
    TRY(check_both_labelled(run));
    TRY(settle_length(run));
    TRY(dataset_cut(&run->data, options->length));
    TRY(dataset_cut(&run->eval_data, options->length));
    run->samples = run->data.samples;
    run->eval_samples = run->eval_data.samples;
    run->has_weights = model_stat(run, "has_weights");
    return sample_prepare(run);
}

static int compare_sizes(const char *flag, const struct dataset *data)
{
    int64_t own[] = {data->tokens, data->samples, data->count}, first[3];
    memcpy(first, own, sizeof own);
    MPI_Bcast(first, 3, MPI_INT64_T, 0, MPI_COMM_WORLD);
    int status = 0;
    if (memcmp(own, first, sizeof own) != 0)
        status = FAIL(SHERD_ERR_MISMATCH,
                      "%s has %" PRId64 " tokens here, in %" PRId64 " samples and %" PRId64
                      " files, but %" PRId64 " in %" PRId64 " and %" PRId64 " on rank 0",
                      data->count == 1 ? data->shards[0].tokens.path : flag, own[0], own[1], own[2], first[0],
                      first[1], first[2]);
    return job_agree(status);
}

static int compare_inputs(const struct run *run)
{
    TRY(compare_sizes("--data", &run->data));
    return compare_sizes("--eval-data", &run->eval_data);
}

static int fingerprint(const struct run *run, uint64_t *of_tokens, uint64_t *of_labels)
{
    return dataset_fingerprint(&run->data, of_tokens, of_labels);
}

/* (C) Judges by some samples whether the labels are what they should be. */
static int check_labels(struct run *run, const struct dataset *data)
{
    return job_agree(run->job.rank == 0 ? label_check(data, progress_log, &run->progress) : 0);
}

static int check_counts(struct run *run, const struct dataset *data, int64_t *useful)
{
    MPI_Allreduce(MPI_IN_PLACE, useful, data->count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    int empty = 0;
    for (int i = 0; i < data->count; i++)
        empty += useful[i] == 0;
    if (empty == data->count)
        return FAIL(SHERD_ERR_FORMAT,
                    "no token has a loss: in %s%s, every label after a sample's first is -100",
                    data->shards[0].labels.path, empty > 1 ? " and the other files" : "");
    for (int i = 0; i < data->count; i++)
        if (useful[i] == 0)
            run_say(run, SHERD_LOG_WARNING, "%s adds nothing: every label after a sample's first is -100",
                    data->shards[i].labels.path);
        else if (useful[i] < data->shards[i].samples)
            run_say(run, SHERD_LOG_WARNING,
                    "%" PRId64 " of the %" PRId64 " samples in %s add nothing: every label after their first "
                    "is -100, as when an answer is cut off",
                    data->shards[i].samples - useful[i], data->shards[i].samples,
                    data->shards[i].labels.path);
    return 0;
}

/* (C) Checks every token and label. A dataset without files passes. */
static int check_dataset(struct run *run, const struct dataset *data)
{
    if (!data->count)
        return 0;
    int64_t *useful = calloc((size_t)data->count, sizeof *useful);
    int status = job_agree(useful ? dataset_check(data, run->job.rank, run->job.ranks, useful)
                                  : FAIL(SHERD_ERR_MEMORY, "out of memory for the list of data files"));
    if (!status && useful)
        status = check_counts(run, data, useful);
    free(useful);
    return status ? status : check_labels(run, data);
}

static int check_own_samples(const struct run *run, struct stretch stretch)
{
    for (int64_t micro_step = 0;; micro_step++) {
        int64_t first, count = micro_batch_of(run, stretch, micro_step, &first);
        if (count == 0)
            return 0;
        for (int64_t i = 0; i < count; i++)
            TRY(dataset_read(&run->data, order_sample(stretch.order, first + i), NULL, NULL, &(int64_t){0}));
    }
}

/* The ranks share a scan of all the data, unless they are huge and the run takes only a small part. */
static int check_data(struct run *run, struct stretch to_come)
{
    TRY(check_dataset(run, &run->eval_data));
    if (run->data.tokens / run->job.ranks <= CHEAP_SCAN_TOKENS ||
        to_come.end - to_come.first > run->samples / 8)
        return check_dataset(run, &run->data);
    TRY(job_agree(check_own_samples(run, to_come)));
    return check_labels(run, &run->data);
}

static int allocate_buffers(struct run *run)
{
    int64_t micro_steps = divide_up(run->options.training ? run->eval_samples : run->samples,
                                    run->micro_batch * run->job.ranks);
    size_t tokens = (size_t)(run->micro_batch * (run->options.length + 1));
    run->tokens = calloc(tokens, sizeof *run->tokens);
    run->labels = calloc(tokens, sizeof *run->labels);
    run->sums = calloc((size_t)(run->micro_batch * (micro_steps + run->accumulation)), sizeof *run->sums);
    return run->tokens && run->labels && run->sums ? 0
                                                   : FAIL(SHERD_ERR_MEMORY, "out of memory for the batch");
}

static int build(struct run *run)
{
    const struct run_options *options = &run->options;
    int flags = (options->training ? 0 : SHERD_INFERENCE_ONLY) | (options->recompute ? SHERD_RECOMPUTE : 0) |
                (options->decay_matrices_only ? SHERD_DECAY_MATRICES_ONLY : 0);
    TRY(job_agree(allocate_buffers(run)));
    TRY(sherd_create(MPI_COMM_WORLD, run->config, &run->engine));
    blas_set_threads(1); /* the model shares out its products itself */
    return sherd_gpt2_attach(run->model, run->engine, run->micro_batch, run->options.length, flags);
}

static void print_data(const char *heading, const struct dataset *data)
{
    if (!data->count)
        return;
    fputs(heading, stdout);
    print_safely(stdout, data->shards[0].tokens.path, strlen(data->shards[0].tokens.path));
    if (data->count > 1)
        printf(" and %d more", data->count - 1);
    printf(": %" PRId64 " %s%s, %" PRId64 " samples at --seq %" PRId64 "\n", data->tokens,
           data->is_text ? "bytes" : "tokens", data->has_labels ? " with labels" : "", data->samples,
           data->length);
}

static void print_inputs(const struct run *run, bool saved)
{
    printf("model  ");
    print_safely(stdout, run->options.model, strlen(run->options.model));
    printf(": %.0f parameters", engine_stat(run, "parameters"));
    if (run->options.frozen)
        printf(" (%.0f trainable)", engine_stat(run, "trainable_parameters"));
    printf(", %" PRId64 " layers of width %" PRId64 ", %s weights\n", model_stat(run, "layers"),
           model_stat(run, "width"),
           saved              ? "saved"
           : run->has_weights ? "imported"
                              : "random");
    print_data("data   ", &run->data);
    print_data("eval   ", &run->eval_data);
}

/* ---- Weights ---- */

static int start_afresh(struct run *run)
{
    return sherd_gpt2_init_weights(run->model, run->options.seed);
}

/* Tensors of the right shapes can still belong to another model, such as one with more heads. */
static int compare_model_config(struct run *run, const sherd_checkpoint *checkpoint)
{
    char *own = NULL, *saved = NULL;
    int64_t size = -1;
    int status = run_model_config(run, &own);
    int64_t room = status ? 0 : (int64_t)strlen(own) + 1; /* one byte more shows a longer text */
    if (!status) {
        saved = calloc((size_t)room + 1, 1);
        status = saved ? sherd_checkpoint_user_data(checkpoint, SHERD_MODEL_CONFIG, saved, room, &size)
                       : FAIL(SHERD_ERR_MEMORY, "out of memory for the config of %s", run->options.model);
    }
    if (!status && size > 0 && strcmp(saved, own) != 0)
        run_say(run, SHERD_LOG_WARNING,
                "the config of --model has changed since the checkpoint; the new one applies");
    free(own);
    free(saved);
    return status;
}

/* A load of weights alone passes over spare tensors, such as those of a model with more layers. */
static int check_checkpoint(struct run *run)
{
    sherd_checkpoint *checkpoint;
    double saved = 0, own = engine_stat(run, "parameters");
    TRY(sherd_checkpoint_open(run->options.checkpoint, run->options.tag, &checkpoint));
    int status = sherd_checkpoint_stat(checkpoint, "parameters", &saved);
    if (!status && saved != own && !run->options.training)
        status = FAIL(SHERD_ERR_FORMAT, "the checkpoint in %s has %.0f parameters, but --model %s has %.0f",
                      run->options.checkpoint, saved, run->options.model, own);
    if (!status)
        status = compare_model_config(run, checkpoint);
    sherd_checkpoint_close(checkpoint);
    return status;
}

/* A whole load replaces all user data, but later checkpoints and exports must have this model's config. */
static int load(struct run *run)
{
    const struct run_options *options = &run->options;
    TRY(sherd_agree(run->engine, run->job.rank == 0 ? check_checkpoint(run) : 0));
    if (!options->training)
        return sherd_load(run->engine, options->checkpoint, options->tag, SHERD_LOAD_WEIGHTS_ONLY);
    char *own = NULL;
    int own_status = run_model_config(run, &own), status = sherd_agree(run->engine, own_status);
    if (!status)
        status = sherd_load(run->engine, options->checkpoint, NULL, 0);
    if (!status && !own_status)
        status = sherd_agree(run->engine,
                             sherd_set_user_data(run->engine, SHERD_MODEL_CONFIG, own, (int64_t)strlen(own)));
    free(own);
    return status;
}

static int export_model(const struct run *run)
{
    return sherd_gpt2_export(run->model, run->options.export_dir, SHERD_F32);
}

/* ---- Passes ---- */

static int read_micro_batch(const struct run *run, const struct dataset *data, struct order order,
                            int64_t first, int64_t count, int64_t *counted)
{
    int64_t width = run->options.length + 1;
    for (int64_t i = 0; i < count; i++)
        TRY(dataset_read(data, order_sample(order, first + i), run->tokens + i * width,
                         run->labels + i * width, counted));
    return 0;
}

static int pass(struct run *run, struct stretch stretch, int64_t micro_steps, bool training,
                struct score *score)
{
    const struct dataset *data = stretch.is_validation ? &run->eval_data : &run->data;
    const int32_t *labels = data->has_labels ? run->labels : NULL;
    int64_t samples = 0, counted = 0;
    for (int64_t micro_step = 0; micro_step < micro_steps; micro_step++) {
        int64_t first, count = micro_batch_of(run, stretch, micro_step, &first);
        TRY(sherd_agree(run->engine, read_micro_batch(run, data, stretch.order, first, count, &counted)));
        TRY((training ? sherd_gpt2_train_labelled : sherd_gpt2_evaluate_labelled)(
            run->model, count, run->tokens, labels, run->sums + samples));
        samples += count;
    }
    /* One exact sum over all samples, so that the mean does not depend on how they were divided. */
    double sum, all_counted;
    TRY(sherd_sum(run->engine, run->sums, samples, &sum));
    TRY(sherd_sum(run->engine, &(double){(double)counted}, 1, &all_counted));
    *score =
        (struct score){.loss = all_counted > 0 ? sum / all_counted : NAN, .counted = (int64_t)all_counted};
    return 0;
}

/* The sample is the latest that this rank has read. */
static int try_weights(struct run *run, double *loss)
{
    double own;
    TRY(sherd_gpt2_evaluate_labelled(run->model, 1, run->tokens, NULL, &own));
    return sherd_sum(run->engine, &own, 1, loss);
}

static int close_all(struct run *run)
{
    int status = sherd_free(run->engine);
    sherd_gpt2_free(run->model);
    dataset_close(&run->data);
    dataset_close(&run->eval_data);
    free(run->tokens);
    free(run->labels);
    free(run->sums);
    free(run->written);
    return status;
}

const struct task language_task = {.open = open_inputs,
                                   .compare = compare_inputs,
                                   .fingerprint = fingerprint,
                                   .check = check_data,
                                   .build = build,
                                   .start = start_afresh,
                                   .load = load,
                                   .print = print_inputs,
                                   .pass = pass,
                                   .try_weights = try_weights,
                                   .export = export_model,
                                   .close = close_all};
