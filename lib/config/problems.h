/* Gathers several errors into one message, so that a config can be mended in one go. */
#ifndef SHERD_LIB_CONFIG_PROBLEMS_H
#define SHERD_LIB_CONFIG_PROBLEMS_H

#include "base/status.h"

/* All zero is none. */
struct sherd_problems {
    int status; /* of the first */
    int count, listed;
    char lines[SHERD_MESSAGE_SIZE - 128]; /* leaves room for a heading */
};

void sherd_add_problem(struct sherd_problems *problems, int status, const char *format, ...)
    SHERD_PRINTF(3, 4);

/* Returns 0 if there are none, and otherwise fails with all of them. */
int sherd_report_problems(const struct sherd_problems *problems);

#endif
