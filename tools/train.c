/* sherd train: the loop over steps. */
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tools/commands.h"
#include "tools/train.h"

/* Below 1, which makes a briefly trained model spell better. */
#define SAMPLE_TEMPERATURE 0.8

/* Any thread of the process may run the handler. */
static atomic_bool signalled;

static void note_signal(int number)
{
    (void)number;
    signalled = true;
}

static void catch_stop_signals(void)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
}

static void print_plan(const struct run *run)
{
    const struct train_options *options = &run->options;
    printf("model  ");
    print_safely(stdout, options->model, strlen(options->model));
    printf(": %.0f parameters, %" PRId64 " layers of width %" PRId64 ", %s weights\n",
           engine_stat(run, "parameters"), model_stat(run, "layers"), model_stat(run, "width"),
           run->resumed                     ? "saved"
           : model_stat(run, "has_weights") ? "imported"
                                            : "random");
    printf("data   ");
    print_safely(stdout, options->data, strlen(options->data));
    printf(": %" PRId64 " %s, %" PRId64 " samples at --seq %" PRId64 "\n", run->data.tokens,
           run->data.is_text ? "bytes" : "tokens", run->order.samples, options->length);
    printf("batch  %" PRId64 " (micro-batch %" PRId64 " x accumulation %" PRId64 " x ranks %d)\n",
           samples_per_step(run), run->micro_batch, run->accumulation, run->job.ranks);
    fflush(stdout);
}

static int read_samples(const struct run *run, const struct dataset *data, struct order order,
                        int64_t position, int64_t count)
{
    int64_t length = run->options.length;
    for (int64_t i = 0; i < count; i++)
        TRY(dataset_read(data, order_sample(order, position + i) * length, length + 1,
                         run->tokens + i * (length + 1)));
    return 0;
}

/* One exact sum over all samples, so that the mean does not depend on how they were divided. */
static int mean_loss(const struct run *run, int64_t own_samples, int64_t all_samples, double *mean)
{
    TRY(sherd_sum(run->engine, run->losses, own_samples, mean));
    *mean /= (double)all_samples;
    return 0;
}

static int train_step(const struct run *run, struct step_report *report)
{
    double began = MPI_Wtime(), engine_began = engine_stat(run, "engine_seconds");
    TRY(sherd_loss_scale(run->engine, &report->loss_scale));
    for (int64_t i = 0; i < run->accumulation; i++) {
        int64_t position = run->position + first_position(run, i);
        TRY(sherd_agree(run->engine, read_samples(run, &run->data, run->order, position, run->micro_batch)));
        TRY(sherd_gpt2_train(run->model, run->micro_batch, run->tokens, run->losses + i * run->micro_batch));
    }
    TRY(mean_loss(run, run->accumulation * run->micro_batch, samples_per_step(run), &report->loss));
    report->grad_norm = engine_stat(run, "grad_norm");
    report->lr = engine_stat(run, "lr");
    report->skipped = engine_stat(run, "applied") == 0;
    report->engine_seconds = engine_stat(run, "engine_seconds") - engine_began;
    report->training_seconds = MPI_Wtime() - began;
    return 0;
}

/* Takes every sample once, so the last micro-batches are short or empty. */
static int evaluate(const struct run *run, double *loss)
{
    struct order order = {.samples = run->eval_samples, .sequential = true};
    int64_t micro_steps = (order.samples - 1) / (run->micro_batch * run->job.ranks) + 1, own_samples = 0;
    for (int64_t micro_step = 0; micro_step < micro_steps; micro_step++) {
        int64_t position = first_position(run, micro_step), left = order.samples - position;
        int64_t count = left < 0 ? 0 : left < run->micro_batch ? left : run->micro_batch;
        TRY(sherd_agree(run->engine, read_samples(run, &run->eval_data, order, position, count)));
        TRY(sherd_gpt2_evaluate(run->model, count, run->tokens, run->losses + own_samples));
        own_samples += count;
    }
    return mean_loss(run, own_samples, order.samples, loss);
}

static bool evaluation_is_due(const struct train_options *options, int64_t step)
{
    return options->eval_data &&
           (step == options->steps || (options->eval_every && step % options->eval_every == 0));
}

/* Bytes appear as text. A model with a larger vocabulary may also write other tokens, which appear as <id>.
 */
static void print_as_text(const int32_t *tokens, int64_t count, char *bytes)
{
    size_t size = 0;
    for (int64_t i = 0; i < count; i++) {
        if (tokens[i] <= UINT8_MAX) {
            bytes[size++] = (char)tokens[i];
            continue;
        }
        print_safely(stdout, bytes, size);
        size = 0;
        printf("<%" PRId32 ">", tokens[i]);
    }
    print_safely(stdout, bytes, size);
}

static int print_written(const struct run *run)
{
    const int32_t *tokens = run->written + 1;
    int64_t count = run->options.sample;
    char *bytes = malloc((size_t)count);
    if (!bytes)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for --sample");
    printf("\nThe model writes:\n");
    if (run->data.is_text)
        print_as_text(tokens, count, bytes);
    else
        for (int64_t i = 0; i < count; i++)
            printf("%s%" PRId32, i ? " " : "", tokens[i]);
    putchar('\n');
    free(bytes);
    return 0;
}

/* The prompt is the start of a line of text, or else the data's first token. */
static int write_sample(const struct run *run)
{
    run->written[0] = '\n';
    bool newline_exists = run->data.is_text && run->data.vocabulary > '\n';
    TRY(sherd_agree(run->engine, newline_exists ? 0 : dataset_read(&run->data, 0, 1, run->written)));
    TRY(sherd_gpt2_generate(run->model, 1, run->options.sample, SAMPLE_TEMPERATURE, run->options.seed,
                            run->written));
    return sherd_agree(run->engine, run->job.rank == 0 ? print_written(run) : 0);
}

/* A signal may reach the ranks in different steps, or reach only one. */
static int save_if_due(struct run *run)
{
    const struct train_options *options = &run->options;
    double ranks_signalled;
    TRY(sherd_sum(run->engine, &(double){signalled}, 1, &ranks_signalled));
    bool last = run->step == options->steps;
    run->interrupted = ranks_signalled > 0 && !last;
    if (last || run->interrupted)
        return run_save(run, 0);
    return options->save_every && run->step % options->save_every == 0 ? run_save(run, SHERD_SAVE_BACKGROUND)
                                                                       : 0;
}

static int advance(struct run *run)
{
    struct step_report report = {.step = run->step + 1,
                                 .evaluated = evaluation_is_due(&run->options, run->step + 1)};
    TRY(train_step(run, &report));
    run->step++;
    run->position += samples_per_step(run);
    if (report.evaluated)
        TRY(evaluate(run, &report.eval_loss));
    TRY(sherd_agree(run->engine, run->job.rank == 0 ? progress_report(&run->progress, &report) : 0));
    return run->options.checkpoint ? save_if_due(run) : 0;
}

static int announce_interruption(const struct run *run)
{
    char message[128];
    snprintf(message, sizeof message,
             "a signal stopped the run after step %" PRId64 ", which is saved; --resume continues it",
             run->step);
    return sherd_log(run->engine, SHERD_LOG_INFO, message);
}

static int train(struct run *run)
{
    const struct train_options *options = &run->options;
    TRY(run_set_up(run));
    if (run->job.rank == 0)
        print_plan(run);
    progress_begin(&run->progress, options->steps, (double)(samples_per_step(run) * options->length));
    while (run->step < options->steps && !run->interrupted)
        TRY(advance(run));
    if (run->interrupted)
        return announce_interruption(run);
    if (options->export_dir)
        TRY(sherd_gpt2_export(run->model, options->export_dir, SHERD_F32));
    return options->sample ? write_sample(run) : 0;
}

/* Returns the run's first failure, with its message. */
static int clean_up(struct run *run, int status)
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
    free(run->losses);
    free(run->written);
    free(run->options.settings);
    return status ? status : late_status;
}

int command_train(int argc, char **argv)
{
    struct run run = {0};
    int parsed = train_options_parse(argc, argv, &run.options);
    if (run.options.checkpoint)
        catch_stop_signals(); /* before MPI starts, which can take long */
    run.job = job_start();
    int usage_status = job_agree(parsed), status = usage_status;
    if (!status && !run.options.help)
        status = train(&run);
    else if (!status && run.job.rank == 0)
        train_options_print_help();
    int exit_status = job_finish(clean_up(&run, status));
    return usage_status ? EXIT_USAGE : !exit_status && run.interrupted ? EXIT_INTERRUPTED : exit_status;
}
