#include "mpi/wait.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

enum { NAME_SIZE = 256 };

void sherd_back_off(double idle_seconds)
{
    if (idle_seconds < 5e-3) {
        sched_yield();
        return;
    }
    /* Oversleeping adds at most about a hundredth to the wait. */
    struct timespec pause = {.tv_nsec = (long)(1e9 * fmin(idle_seconds / 100, 1e-3))};
    nanosleep(&pause, NULL);
}

double sherd_grace_seconds(double timeout)
{
    return fmin(fmax(timeout / 4, 0.5), 10);
}

static void warn(const struct sherd_logger *logger, const struct sherd_call_log *calls, double idle,
                 double timeout)
{
    char call[NAME_SIZE], cause[NAME_SIZE] = "";
    sherd_call_log_describe_latest(calls, call, sizeof call);
    int laggard = sherd_call_log_laggard(calls);
    if (laggard >= 0)
        snprintf(cause, sizeof cause, ", which rank %d has not reached", laggard);
    sherd_logf(logger, SHERD_LOG_WARNING, "rank %d has waited %.3g s in %s%s; sherd.timeout is %g s",
               calls->channel->rank, idle, call, cause, timeout);
}

static int close_roll_call(struct sherd_wait *wait, double timeout, const struct sherd_call_log *calls,
                           const struct sherd_notices *notices)
{
    char call[NAME_SIZE], absentees[NAME_SIZE];
    sherd_call_log_describe_latest(calls, call, sizeof call);
    int absent = sherd_notices_absentees(notices, absentees, sizeof absentees);
    if (absent)
        return SHERD_FAIL(SHERD_ERR_TIMEOUT, "rank%s %s did not reach %s within sherd.timeout (%g s)",
                          absent > 1 ? "s" : "", absentees, call, timeout);
    if (!notices->any_busy)
        return SHERD_FAIL(SHERD_ERR_TIMEOUT,
                          "no message or I/O completed for sherd.timeout (%g s) while rank %d was in %s, "
                          "though no rank is absent",
                          timeout, calls->channel->rank, call);
    *wait = (struct sherd_wait){.warned = true}; /* a slow rank is still working for us */
    return 0;
}

int sherd_wait_watch(struct sherd_wait *wait, double now, double timeout, const struct sherd_call_log *calls,
                     struct sherd_notices *notices, const struct sherd_logger *logger)
{
    double idle = now - wait->idle_since;
    int laggard = sherd_call_log_laggard(calls);
    /* A rank can also stall ahead of its neighbour. Then, of the first two ranks, one is left to speak. */
    double patience = fmin(timeout / 2, 300) * (laggard >= 0 ? 1 : 1.5);
    if ((laggard >= 0 || calls->channel->rank < 2) && !wait->warned && idle > patience) {
        wait->warned = true;
        warn(logger, calls, idle, timeout);
    }
    if (wait->roll_call_ends > 0)
        return now < wait->roll_call_ends ? 0 : close_roll_call(wait, timeout, calls, notices);

    /* The absent rank's neighbour asks first, so that a large job sees few roll calls. */
    double grace = sherd_grace_seconds(timeout);
    if (idle > timeout + (laggard >= 0 ? 0 : 2 * grace)) {
        sherd_notices_call_roll(notices);
        wait->roll_call_ends = now + grace;
    }
    return 0;
}
