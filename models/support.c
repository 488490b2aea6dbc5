#include "models/support.h"

#include <fenv.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MESSAGE_SIZE = 2048, HUGE_PAGE_SIZE = 2 << 20 };

void sherd_model_error(const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    sherd_set_error(SHERD_ERR_ARGUMENT, message);
}

int sherd_model_notice(sherd_engine *engine, const char *format, ...)
{
    char notice[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notice, sizeof notice, format, arguments);
    va_end(arguments);
    return sherd_log(engine, SHERD_LOG_NOTICE, notice);
}

static _Thread_local fenv_t callers_environment;
static _Thread_local int holding_threads;

void sherd_model_hold_traps(int threads)
{
    holding_threads = threads;
    ON_EACH(threads)
    {
        fegetenv(&callers_environment);
        fesetenv(FE_DFL_ENV);
    }
}

int sherd_model_restore_traps(int status)
{
    ON_EACH(holding_threads)
    fesetenv(&callers_environment);
    return status;
}

int sherd_model_find_statistic(const struct sherd_model_statistic *statistics, const char *name,
                               double *value)
{
    while (statistics->name && strcmp(statistics->name, name) != 0)
        statistics++;
    if (!statistics->name)
        return FAIL(SHERD_ERR_ARGUMENT, "there is no statistic \"%s\"", name);
    *value = statistics->value;
    return 0;
}

float *sherd_workspace_take(struct sherd_workspace *workspace, int64_t rows, int64_t columns)
{
    float *array = workspace->memory ? workspace->memory + (int64_t)workspace->taken : NULL;
    workspace->taken += ceil((double)rows * (double)columns / FLOATS_PER_LINE) * FLOATS_PER_LINE;
    return array;
}

int sherd_workspace_allocate(struct sherd_workspace *workspace)
{
    double bytes = ceil(workspace->taken * sizeof(float) / HUGE_PAGE_SIZE) * HUGE_PAGE_SIZE;
    /* An overcommitting kernel would grant more than there is, and kill the job at the first step. */
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    workspace->memory = bytes <= installed ? aligned_alloc(HUGE_PAGE_SIZE, (size_t)bytes) : NULL;
    if (!workspace->memory)
        return FAIL(SHERD_ERR_MEMORY,
                    "no room for %.1f GiB of activations; use fewer samples, or for GPT-2 shorter ones or "
                    "recomputation",
                    ldexp(bytes, -30));
#ifdef MADV_HUGEPAGE
    madvise(workspace->memory, (size_t)bytes, MADV_HUGEPAGE);
#endif
    workspace->taken = 0;
    return 0;
}
