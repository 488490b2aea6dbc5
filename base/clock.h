#ifndef SHERD_BASE_CLOCK_H
#define SHERD_BASE_CLOCK_H

#include <time.h>

/* Seconds on a clock that never jumps. Always positive. */
static inline double sherd_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
