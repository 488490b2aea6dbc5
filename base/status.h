/* Failing with a message. */
#ifndef SHERD_BASE_STATUS_H
#define SHERD_BASE_STATUS_H

#include "sherd_base.h"

#if defined(__GNUC__)
#define SHERD_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define SHERD_PRINTF(string, first)
#endif

/* Longer messages are cut. */
enum { SHERD_MESSAGE_SIZE = 2048 };

/* Sets this thread's message. The arguments may include sherd_last_error(). */
void sherd_format_error(const char *format, ...) SHERD_PRINTF(1, 2);

/* The same, followed by ": " and the text of the errno value `error`. */
void sherd_format_system_error(int error, const char *format, ...) SHERD_PRINTF(2, 3);

/* Changes whenever this thread's message is set. */
unsigned sherd_error_count(void);

/* Macros, so that compilers and analysers see which status results. */
#define SHERD_FAIL(status, ...)              (sherd_format_error(__VA_ARGS__), (status))
#define SHERD_FAIL_ERRNO(status, error, ...) (sherd_format_system_error(error, __VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. */
#define SHERD_TRY(call)                                                                                      \
    do {                                                                                                     \
        int try_status = (call);                                                                             \
        if (try_status)                                                                                      \
            return try_status;                                                                               \
    } while (0)

static inline int sherd_check_pointer(const void *pointer, const char *name)
{
    return pointer ? 0 : SHERD_FAIL(SHERD_ERR_ARGUMENT, "the argument \"%s\" is NULL", name);
}

#endif
