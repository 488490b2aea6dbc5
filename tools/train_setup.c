/* From the options of sherd train to a model that is ready to train. The cheap checks come first. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/blas.h"
#include "tools/flags.h"
#include "tools/train.h"

enum { DEFAULT_LENGTH = 128, VALUE_SIZE = 4096, CHEAP_SCAN_TOKENS = 1 << 27 };

/* ---- Outputs, which are rank 0's to check ---- */

/* Either may be NULL. */
static bool is_same_file(const char *one, const char *other)
{
    struct stat a, b;
    return one && other && stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* So that a bad path does not show only after hours of training. The folder itself is made when it is needed.
 */
static int check_output_folder(const char *flag, const char *folder)
{
    char buffer[PATH_MAX], *nearest = buffer;
    if (!folder)
        return 0;
    if (snprintf(buffer, sizeof buffer, "%s", folder) >= PATH_MAX)
        return FAIL(SHERD_ERR_ARGUMENT, "the path of %s is too long", flag);
    struct stat facts;
    int error;
    while ((error = stat(nearest, &facts) != 0 ? errno : 0) == ENOENT && strcmp(nearest, ".") != 0)
        nearest = dirname(nearest);
    if (!error)
        error = !S_ISDIR(facts.st_mode) ? ENOTDIR : access(nearest, W_OK | X_OK) != 0 ? errno : 0;
    return error ? FAIL(SHERD_ERR_IO, "%s cannot write in %s: %s", flag, folder, strerror(error)) : 0;
}

static int prepare_outputs(struct run *run)
{
    const struct train_options *options = &run->options;
    const char *inputs[] = {options->data, options->eval_data, options->config};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        if (is_same_file(options->metrics, inputs[i]))
            return FAIL(SHERD_ERR_ARGUMENT, "--metrics would write into the input file %s", inputs[i]);
    if (model_stat(run, "has_weights") && is_same_file(options->export_dir, options->model))
        return FAIL(SHERD_ERR_ARGUMENT, "--export would replace the weights of --model %s", options->model);
    TRY(check_output_folder("--checkpoint", options->checkpoint));
    TRY(check_output_folder("--export", options->export_dir));
    if (options->checkpoint)
        TRY(dataset_fingerprint(&run->data, &run->data_fingerprint));
    return progress_open(&run->progress, options->metrics);
}

/* ---- Model and data ---- */

static int describe_model(struct run *run)
{
    TRY(sherd_gpt2_create(run->options.model, &run->model));
    int64_t context = model_stat(run, "context");
    if (!run->options.length)
        run->options.length = context < DEFAULT_LENGTH ? context : DEFAULT_LENGTH;
    if (run->options.length > context)
        return FAIL(SHERD_ERR_ARGUMENT, "--seq %" PRId64 " exceeds the context of %s, %" PRId64 " tokens",
                    run->options.length, run->options.model, context);
    return 0;
}

static int open_data(const struct run *run, const char *path, struct dataset *data, int64_t *samples)
{
    TRY(dataset_open(data, path, model_stat(run, "vocabulary")));
    if (data->is_text && model_stat(run, "has_tokenizer"))
        return FAIL(
            SHERD_ERR_FORMAT,
            "%s would be read as bytes, but %s has a tokenizer and expects its token ids. To make a "
            "token file:\n  python3 -c \"import sys, numpy, transformers; numpy.save('tokens.npy', "
            "transformers.AutoTokenizer.from_pretrained(sys.argv[1]).encode(open(sys.argv[2]).read()))\""
            " MODEL_FOLDER TEXT_FILE",
            path, run->options.model);
    return dataset_count_samples(data, run->options.length, samples);
}

static int check_share(const struct run *run, const struct dataset *data)
{
    int64_t share = data->tokens / run->job.ranks, first = share * run->job.rank;
    return dataset_check(data, first, run->job.rank == run->job.ranks - 1 ? data->tokens - first : share);
}

/* The ranks share a scan of the whole file, unless it is huge and the run takes only a small part of it. */
static int check_tokens(const struct run *run)
{
    int64_t length = run->options.length, steps = run->options.steps - run->step;
    if (run->options.eval_data)
        TRY(check_share(run, &run->eval_data));
    if (run->data.tokens / run->job.ranks <= CHEAP_SCAN_TOKENS ||
        steps * samples_per_step(run) > run->order.samples / 8)
        return check_share(run, &run->data);

    for (int64_t micro_step = 0; micro_step < steps * run->accumulation; micro_step++)
        for (int64_t i = 0; i < run->micro_batch; i++) {
            int64_t sample = order_sample(run->order, run->position + first_position(run, micro_step) + i);
            TRY(dataset_check(&run->data, sample * length, length + 1));
        }
    return 0;
}

/* Each node may have its own copy of a file. */
static int compare_sizes(const struct dataset *data)
{
    int64_t on_first_rank = data->tokens;
    MPI_Bcast(&on_first_rank, 1, MPI_INT64_T, 0, MPI_COMM_WORLD);
    int status = 0;
    if (data->tokens != on_first_rank)
        status = FAIL(SHERD_ERR_MISMATCH, "%s has %" PRId64 " tokens here, but %" PRId64 " on rank 0",
                      data->path ? data->path : "--eval-data", data->tokens, on_first_rank);
    return job_agree(status);
}

/* ---- Config ---- */

/* Supplies `fallback` only if the config leaves the key open. *value, unless NULL, receives the outcome. */
static int settle_count(const struct run *run, const char *key, int64_t fallback, int64_t *value)
{
    char text[VALUE_SIZE];
    TRY(sherd_config_get(run->config, run->job.ranks, key, text, sizeof text));
    if (!text[0]) {
        snprintf(text, sizeof text, "%" PRId64, fallback);
        TRY(sherd_config_expect(run->config, key, text));
    }
    if (value)
        *value = strtoll(text, NULL, 10);
    return 0;
}

static void list_if_open(void *context, const char *key, const char *json, int origin, const char *source)
{
    (void)json, (void)source;
    char *list = context;
    size_t used = strlen(list);
    if (origin == SHERD_FROM_NOWHERE)
        snprintf(list + used, VALUE_SIZE - used, " --set %s=VALUE", key);
}

static int refuse_open_keys(const struct run *run)
{
    char flags[VALUE_SIZE] = "";
    TRY(sherd_config_describe(run->config, run->job.ranks, list_if_open, flags));
    return flags[0] ? FAIL(SHERD_ERR_CONFIG, "the config leaves a value \"auto\" or unset; add%s", flags) : 0;
}

static int build_config(struct run *run)
{
    TRY(sherd_config_create(&run->config));
    /* The engine repeats the config's warnings, on rank 0 only. */
    TRY(sherd_config_set_log(run->config, ignore_message, NULL));
    TRY(flags_apply_config(run->config, run->options.config, run->options.settings));
    /* The command leaves it to the engine to count micro-steps, whatever the config's own program did. */
    TRY(sherd_config_set(run->config, "managed_gradient_accumulation", "true"));

    TRY(settle_count(run, "train_micro_batch_size_per_gpu", 1, &run->micro_batch));
    TRY(settle_count(run, "gradient_accumulation_steps", 1, &run->accumulation));
    if ((double)run->micro_batch * (double)run->accumulation * run->job.ranks > INT32_MAX)
        return FAIL(SHERD_ERR_CONFIG, "train_batch_size must be at most %d", INT32_MAX);
    if (!run->options.steps)
        run->options.steps = (run->order.samples - 1) / samples_per_step(run) + 1;
    TRY(settle_count(run, "scheduler.params.total_num_steps", run->options.steps, NULL));
    TRY(refuse_open_keys(run));
    return sherd_config_set_log(run->config, progress_log, &run->progress);
}

/* ---- All of it ---- */

static int allocate_buffers(struct run *run)
{
    int64_t eval_micro_steps = run->eval_samples / (run->micro_batch * run->job.ranks) + 1;
    int64_t micro_steps = eval_micro_steps > run->accumulation ? eval_micro_steps : run->accumulation;
    run->tokens = calloc((size_t)(run->micro_batch * (run->options.length + 1)), sizeof *run->tokens);
    run->losses = calloc((size_t)(run->micro_batch * micro_steps), sizeof *run->losses);
    run->written = calloc((size_t)run->options.sample + 1, sizeof *run->written);
    if (!run->tokens || !run->losses || !run->written)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the batch or for --sample");
    return 0;
}

static int read_inputs(struct run *run)
{
    const struct train_options *options = &run->options;
    run->order = (struct order){.seed = options->seed, .sequential = options->sequential};
    TRY(describe_model(run));
    TRY(open_data(run, options->data, &run->data, &run->order.samples));
    if (options->eval_data)
        TRY(open_data(run, options->eval_data, &run->eval_data, &run->eval_samples));
    TRY(build_config(run));
    return allocate_buffers(run);
}

static int set_first_weights(struct run *run)
{
    if (run->options.resume) {
        TRY(run_resume(run));
        TRY(sherd_agree(run->engine, check_tokens(run))); /* only now is it known which are to come */
    } else if (run->options.checkpoint) {
        run_warn_of_checkpoints(run);
    }
    return run->resumed ? 0 : sherd_gpt2_init_weights(run->model, run->options.seed);
}

int run_set_up(struct run *run)
{
    TRY(job_agree(read_inputs(run)));
    TRY(compare_sizes(&run->data));
    TRY(compare_sizes(&run->eval_data));
    TRY(job_agree(run->options.resume ? 0 : check_tokens(run)));
    TRY(job_agree(run->job.rank == 0 ? prepare_outputs(run) : 0));

    TRY(sherd_create(MPI_COMM_WORLD, run->config, &run->engine));
    blas_set_threads(1); /* the model shares out its products itself */
    TRY(sherd_gpt2_attach(run->model, run->engine, run->micro_batch, run->options.length,
                          run->options.recompute ? SHERD_RECOMPUTE : 0));
    TRY(sherd_keep_checkpoints(run->engine, (int)run->options.keep));
    return set_first_weights(run);
}
