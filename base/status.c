#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/fp_env.h"

static _Thread_local char last_error[SHERD_MESSAGE_SIZE];
static _Thread_local unsigned error_count;

static void format_message(const char *format, va_list arguments) SHERD_PRINTF(1, 0);

static void format_message(const char *format, va_list arguments)
{
    char message[SHERD_MESSAGE_SIZE]; /* an argument may point into last_error */
    fenv_t callers;
    sherd_fp_enter(&callers);
    vsnprintf(message, sizeof message, format, arguments);
    sherd_fp_leave(&callers);
    memcpy(last_error, message, strlen(message) + 1);
    error_count++;
}

unsigned sherd_error_count(void)
{
    return error_count;
}

void sherd_format_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_message(format, arguments);
    va_end(arguments);
}

void sherd_format_system_error(int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_message(format, arguments);
    va_end(arguments);
    sherd_format_error("%s: %s", last_error, strerror(error));
}

const char *sherd_last_error(void)
{
    return last_error;
}

int sherd_set_error(int status, const char *message)
{
    return SHERD_FAIL(status, "%s", message ? message : sherd_status_name(status));
}

const char *sherd_status_name(int status)
{
#define NAME(code) [code] = #code
    static const char *const names[] = {
        "success",
        NAME(SHERD_ERR_ARGUMENT),
        NAME(SHERD_ERR_STATE),
        NAME(SHERD_ERR_CONFIG),
        NAME(SHERD_ERR_UNSUPPORTED),
        NAME(SHERD_ERR_MEMORY),
        NAME(SHERD_ERR_IO),
        NAME(SHERD_ERR_FORMAT),
        NAME(SHERD_ERR_MPI),
        NAME(SHERD_ERR_MISMATCH),
        NAME(SHERD_ERR_TIMEOUT),
        NAME(SHERD_ERR_NONFINITE),
        NAME(SHERD_ERR_CALLBACK),
        NAME(SHERD_ERR_NO_CHECKPOINT),
        NAME(SHERD_ERR_DEVICE),
    };
#undef NAME
    return status >= 0 && (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}
