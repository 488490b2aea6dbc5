#include "models/support.h"

#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void sherd_model_error(const char *format, ...)
{
    char message[SHERD_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    sherd_set_error(SHERD_ERR_ARGUMENT, message);
}

int sherd_model_notice(sherd_engine *engine, const char *format, ...)
{
    char notice[SHERD_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notice, sizeof notice, format, arguments);
    va_end(arguments);
    return sherd_log(engine, SHERD_LOG_NOTICE, notice);
}

static _Thread_local fenv_t callers_environment;
static _Thread_local int holding_threads;

static void hold_own_traps(void)
{
    fegetenv(&callers_environment);
    fesetenv(FE_DFL_ENV);
}

/* OpenMP allocates even for a team of one. */
void sherd_model_hold_traps(int threads)
{
    holding_threads = threads;
    if (threads == 1) {
        hold_own_traps();
        return;
    }
    ON_EACH(threads)
    hold_own_traps();
}

int sherd_model_restore_traps(int status)
{
    if (holding_threads == 1) {
        fesetenv(&callers_environment);
        return status;
    }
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
