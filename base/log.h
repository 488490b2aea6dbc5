/* Messages that are not errors. */
#ifndef SHERD_BASE_LOG_H
#define SHERD_BASE_LOG_H

#include <stdbool.h>

#include "base/status.h"

/* All zero means standard error. */
struct sherd_logger {
    sherd_log_function function;
    void *context;
    bool muted;
};

void sherd_logf(const struct sherd_logger *logger, int level, const char *format, ...) SHERD_PRINTF(3, 4);

#endif
