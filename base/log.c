#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void sherd_logf(const struct sherd_logger *logger, int level, const char *format, ...)
{
    if (logger->muted)
        return;
    char message[SHERD_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    if (logger->function) {
        logger->function(logger->context, level, message);
        return;
    }
    const char *label = level == SHERD_LOG_WARNING  ? "warning: "
                        : level == SHERD_LOG_NOTICE ? "notice: "
                                                    : "";
    fprintf(stderr, "sherd: %s%s\n", label, message);
}
