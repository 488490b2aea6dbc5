#include "tools/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tools/blas.h"
#include "tools/label_check.h"

enum { DEFAULT_LENGTH = 128, MESSAGE_SIZE = 4096 };

void run_say(struct run *run, int level, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (run->job.rank == 0)
        progress_log(&run->progress, level, message);
}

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

int run_open_inputs(struct run *run)
{
    const struct run_options *options = &run->options;
    TRY(sherd_gpt2_create(options->model, &run->model));
    for (const char **pattern = options->frozen; pattern && *pattern; pattern++)
        TRY(sherd_gpt2_freeze(run->model, *pattern));
    TRY(open_data(run, &run->data, options->data, options->labels));
    TRY(open_data(run, &run->eval_data, options->eval_data, options->eval_labels));
    TRY(check_both_labelled(run));
    TRY(settle_length(run));
    TRY(dataset_cut(&run->data, options->length));
    return dataset_cut(&run->eval_data, options->length);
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

int run_compare_inputs(const struct run *run)
{
    TRY(compare_sizes("--data", &run->data));
    return compare_sizes("--eval-data", &run->eval_data);
}

int run_check_labels(struct run *run, const struct dataset *data)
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

int run_check_data(struct run *run, const struct dataset *data)
{
    if (!data->count)
        return 0;
    int64_t *useful = calloc((size_t)data->count, sizeof *useful);
    int status = job_agree(useful ? dataset_check(data, run->job.rank, run->job.ranks, useful)
                                  : FAIL(SHERD_ERR_MEMORY, "out of memory for the list of data files"));
    if (!status && useful)
        status = check_counts(run, data, useful);
    free(useful);
    return status ? status : run_check_labels(run, data);
}

static int64_t evaluation_steps(const struct run *run, const struct dataset *data)
{
    return divide_up(data->samples, run->micro_batch * run->job.ranks);
}

static int allocate_buffers(struct run *run)
{
    int64_t micro_steps = evaluation_steps(run, run->options.training ? &run->eval_data : &run->data);
    size_t tokens = (size_t)(run->micro_batch * (run->options.length + 1));
    run->tokens = calloc(tokens, sizeof *run->tokens);
    run->labels = calloc(tokens, sizeof *run->labels);
    run->sums = calloc((size_t)(run->micro_batch * (micro_steps + run->accumulation)), sizeof *run->sums);
    return run->tokens && run->labels && run->sums ? 0
                                                   : FAIL(SHERD_ERR_MEMORY, "out of memory for the batch");
}

int run_build_model(struct run *run, int flags)
{
    TRY(job_agree(allocate_buffers(run)));
    TRY(sherd_create(MPI_COMM_WORLD, run->config, &run->engine));
    blas_set_threads(1); /* the model shares out its products itself */
    return sherd_gpt2_attach(run->model, run->engine, run->micro_batch, run->options.length, flags);
}

int run_model_config(const struct run *run, char **text)
{
    int64_t size;
    TRY(sherd_user_data(run->engine, SHERD_MODEL_CONFIG, NULL, 0, &size));
    *text = calloc((size_t)(size + 2), 1);
    if (!*text)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the config of %s", run->options.model);
    return sherd_user_data(run->engine, SHERD_MODEL_CONFIG, *text, size, &size);
}

/* Tensors of the right shapes can still belong to another model, such as one with more heads. */
int run_compare_model_config(struct run *run, const sherd_checkpoint *checkpoint)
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

void run_print_inputs(const struct run *run, bool saved)
{
    printf("model  ");
    print_safely(stdout, run->options.model, strlen(run->options.model));
    printf(": %.0f parameters", engine_stat(run, "parameters"));
    if (run->options.frozen)
        printf(" (%.0f trainable)", engine_stat(run, "trainable_parameters"));
    printf(", %" PRId64 " layers of width %" PRId64 ", %s weights\n", model_stat(run, "layers"),
           model_stat(run, "width"),
           saved                            ? "saved"
           : model_stat(run, "has_weights") ? "imported"
                                            : "random");
    print_data("data   ", &run->data);
    print_data("eval   ", &run->eval_data);
}

/* ---- Passes ---- */

static int read_micro_batch(const struct run *run, struct stretch stretch, int64_t first, int64_t count,
                            int64_t *counted)
{
    int64_t width = run->options.length + 1;
    for (int64_t i = 0; i < count; i++)
        TRY(dataset_read(stretch.data, order_sample(stretch.order, first + i), run->tokens + i * width,
                         run->labels + i * width, counted));
    return 0;
}

int run_pass(const struct run *run, struct stretch stretch, int64_t micro_steps, bool training,
             struct score *score)
{
    const int32_t *labels = stretch.data->has_labels ? run->labels : NULL;
    int64_t samples = 0, counted = 0;
    for (int64_t micro_step = 0; micro_step < micro_steps; micro_step++) {
        int64_t first = stretch.first + micro_batch_offset(run, micro_step);
        int64_t count = first < stretch.end ? smaller(stretch.end - first, run->micro_batch) : 0;
        TRY(sherd_agree(run->engine, read_micro_batch(run, stretch, first, count, &counted)));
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

int run_evaluate(const struct run *run, const struct dataset *data, struct score *score)
{
    struct stretch all = {data, {.samples = data->samples, .sequential = true}, 0, data->samples};
    return run_pass(run, all, evaluation_steps(run, data), false, score);
}

int run_close(struct run *run, int status)
{
    char *message = status ? strdup(sherd_last_error()) : NULL;
    int late_status = sherd_free(run->engine);
    if (status)
        sherd_set_error(status, message);
    free(message);

    sherd_gpt2_free(run->model);
    sherd_config_free(run->config);
    progress_close(&run->progress);
    dataset_close(&run->data);
    dataset_close(&run->eval_data);
    free(run->tokens);
    free(run->labels);
    free(run->sums);
    free(run->written);
    run_options_free(&run->options);
    return status ? status : late_status;
}
