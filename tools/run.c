#include "tools/run.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_SIZE = 4096 };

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

int run_model_config(const struct run *run, char **text)
{
    int64_t size;
    TRY(sherd_user_data(run->engine, SHERD_MODEL_CONFIG, NULL, 0, &size));
    *text = calloc((size_t)(size + 2), 1);
    if (!*text)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the config of %s", run->options.model);
    return sherd_user_data(run->engine, SHERD_MODEL_CONFIG, *text, size, &size);
}

struct stretch run_all_samples(const struct run *run, bool is_validation)
{
    int64_t samples = is_validation ? run->eval_samples : run->samples;
    return (struct stretch){is_validation, {.samples = samples, .sequential = true}, 0, samples};
}

int run_evaluate(struct run *run, bool is_validation, struct score *score)
{
    struct stretch all = run_all_samples(run, is_validation);
    return run->task->pass(run, all, divide_up(all.end, run->micro_batch * run->job.ranks), false, score);
}

int run_close(struct run *run, int status)
{
    char *message = status ? strdup(sherd_last_error()) : NULL;
    int late_status = run->task->close(run);
    if (status)
        sherd_set_error(status, message);
    free(message);

    sherd_config_free(run->config);
    progress_close(&run->progress);
    run_options_free(&run->options);
    return status ? status : late_status;
}
