/* sherd evaluate: a model's loss on some data, and what it writes, without training. */
#include <inttypes.h>
#include <math.h>

#include "tools/commands.h"
#include "tools/run_config.h"
#include "tools/sample.h"

static int read_inputs(struct run *run)
{
    TRY(run_open_inputs(run));
    TRY(sample_prepare(run));
    return run_config_for_evaluation(run);
}

/* A load of weights alone passes over spare tensors, such as those of a model with more layers. */
static int check_checkpoint(struct run *run)
{
    sherd_checkpoint *checkpoint;
    double saved = 0, own = engine_stat(run, "parameters");
    TRY(sherd_checkpoint_open(run->options.checkpoint, run->options.tag, &checkpoint));
    int status = sherd_checkpoint_stat(checkpoint, "parameters", &saved);
    if (!status && saved != own)
        status = FAIL(SHERD_ERR_FORMAT, "the checkpoint in %s has %.0f parameters, but --model %s has %.0f",
                      run->options.checkpoint, saved, run->options.model, own);
    if (!status)
        status = run_compare_model_config(run, checkpoint);
    sherd_checkpoint_close(checkpoint);
    return status;
}

static int set_up(struct run *run)
{
    const struct run_options *options = &run->options;
    TRY(job_agree(read_inputs(run)));
    TRY(run_compare_inputs(run));
    TRY(run_check_data(run, &run->data));
    TRY(run_build_model(run, SHERD_INFERENCE_ONLY));
    if (!options->checkpoint)
        return sherd_gpt2_init_weights(run->model, options->seed);
    TRY(sherd_agree(run->engine, run->job.rank == 0 ? check_checkpoint(run) : 0));
    return sherd_load(run->engine, options->checkpoint, options->tag, SHERD_LOAD_WEIGHTS_ONLY);
}

static int print_json(const struct run *run, struct score score)
{
    /* json_real gives NULL for a perplexity that has overflowed, which "o?" turns into null. */
    json_t *object =
        !run->data.count
            ? json_object()
            : json_pack("{s:f, s:o?, s:I, s:I}", "loss", score.loss, "perplexity", json_real(exp(score.loss)),
                        "tokens", (json_int_t)score.counted, "samples", (json_int_t)run->data.samples);
    int status = !object               ? FAIL(SHERD_ERR_MEMORY, "out of memory for --json")
                 : run->options.sample ? sample_add_to(run, object)
                                       : 0;
    if (!status && json_dumpf(object, stdout, 0) == 0)
        putchar('\n');
    json_decref(object);
    return status;
}

static int print_results(const struct run *run, struct score score)
{
    if (run->data.count && !run->options.json)
        printf("loss %.6f  perplexity %.6g  over %" PRId64 " tokens\n", score.loss, exp(score.loss),
               score.counted);
    TRY(run->options.json ? print_json(run, score) : run->options.sample ? sample_print(run) : 0);
    return fflush(stdout) != 0 || ferror(stdout) ? FAIL(SHERD_ERR_IO, "cannot write to standard output") : 0;
}

static int evaluate(struct run *run)
{
    TRY(set_up(run));
    if (run->job.rank == 0 && !run->options.json) {
        run_print_inputs(run, run->options.checkpoint != NULL);
        fflush(stdout);
    }
    struct score score = {0};
    if (run->data.count)
        TRY(run_evaluate(run, &run->data, &score));
    if (!isfinite(score.loss))
        return FAIL(SHERD_ERR_NONFINITE, "the loss is not a finite number; the model's activations overflow");
    if (run->options.sample)
        TRY(sample_generate(run));
    return sherd_agree(run->engine, run->job.rank == 0 ? print_results(run, score) : 0);
}

int command_evaluate(int argc, char **argv)
{
    struct run run = {.job = job_start()};
    int usage_status = job_agree(run_options_parse(false, argc, argv, &run.options)), status = usage_status;
    if (!status && !run.options.help)
        status = evaluate(&run);
    else if (!status && run.job.rank == 0)
        run_options_print_help(&run.options);
    int exit_status = job_finish(run_close(&run, status));
    return usage_status ? EXIT_USAGE : exit_status;
}
