/* The resources, and time. */
#ifndef SHERD_TEST_CLOCK_MACHINE_H
#define SHERD_TEST_CLOCK_MACHINE_H

#include "test/clock/clock.h"

struct clock_job {
    enum clock_resource resource;
    int priority;               /* the lowest goes first, but no job is interrupted */
    double seconds, host_bytes; /* while it has the host's memory to itself */
    void (*finish)(void *context);
    void *context;

    double share_left;
    struct clock_job *next;
};

/* The job must last until it has finished. */
void clock_submit(struct clock_job *job);

/* Moves time on to `limit`, or to the end of a job if that is earlier. */
void clock_advance(double limit);

#endif
