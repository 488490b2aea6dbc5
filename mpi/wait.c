/* Polling, backing off, and what happens at the deadline. */
#include <math.h>
#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "mpi/group.h"

enum { NAME_SIZE = 256 };

/* A wait this idle, after a rank has failed, is taken to be for that rank. */
#define STUCK_SECONDS 0.25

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

double sherd_group_grace(const struct sherd_group *group)
{
    return fmin(fmax(group->timeout / 4, 0.5), 10);
}

static int poll_as(struct sherd_group *group, enum sherd_presence presence)
{
    sherd_notices_poll(group, presence);
    sherd_calls_poll(group);
    int status = group->status ? 0 : group->owner.progress(group->owner.context);
    return status ? sherd_group_fail(group, status) : sherd_group_status(group);
}

int sherd_group_poll(struct sherd_group *group)
{
    return poll_as(group, SHERD_NOT_WAITING);
}

static void warn(const struct sherd_group *group, int laggard, double idle)
{
    char call[NAME_SIZE], cause[NAME_SIZE] = "";
    sherd_calls_describe_latest(group, call, sizeof call);
    if (laggard >= 0)
        snprintf(cause, sizeof cause, ", which rank %d has not reached", laggard);
    sherd_logf(&group->owner.logger, SHERD_LOG_WARNING,
               "rank %d has waited %.3g s in %s%s; sherd.timeout is %g s", group->rank, idle, call, cause,
               group->timeout);
}

static int close_roll_call(struct sherd_group *group, struct sherd_wait *wait)
{
    char call[NAME_SIZE], absentees[NAME_SIZE];
    sherd_calls_describe_latest(group, call, sizeof call);
    int absent = sherd_notices_absentees(group, absentees, sizeof absentees);
    if (absent)
        return SHERD_FAIL(SHERD_ERR_TIMEOUT, "rank%s %s did not reach %s within sherd.timeout (%g s)",
                          absent > 1 ? "s" : "", absentees, call, group->timeout);
    if (!group->notices.any_busy)
        return SHERD_FAIL(SHERD_ERR_TIMEOUT,
                          "no message or I/O completed for sherd.timeout (%g s) while rank %d was in %s, "
                          "though no rank is absent",
                          group->timeout, group->rank, call);
    *wait = (struct sherd_wait){.warned = true}; /* a slow rank is still working for us */
    return 0;
}

static int watch_deadline(struct sherd_group *group, struct sherd_wait *wait, double now)
{
    double idle = now - wait->idle_since;
    int laggard = sherd_calls_laggard(group);
    /* A rank can also stall ahead of its neighbour. Then, of the first two ranks, one is left to speak. */
    double patience = fmin(group->timeout / 2, 300) * (laggard >= 0 ? 1 : 1.5);
    if ((laggard >= 0 || group->rank < 2) && !wait->warned && idle > patience) {
        wait->warned = true;
        warn(group, laggard, idle);
    }
    if (wait->roll_call_ends > 0)
        return now < wait->roll_call_ends ? 0 : close_roll_call(group, wait);

    /* The absent rank's neighbour asks first, so that a large job sees few roll calls. */
    double grace = sherd_group_grace(group);
    if (idle > group->timeout + (laggard >= 0 ? 0 : 2 * grace)) {
        sherd_notices_call_roll(group);
        wait->activity = group->activity;
        wait->roll_call_ends = now + grace;
    }
    return 0;
}

int sherd_group_wait(struct sherd_group *group, struct sherd_wait *wait)
{
    double now = sherd_now();
    bool stalled = wait->idle_since > 0 && now - wait->idle_since > group->timeout / 2;
    SHERD_TRY(poll_as(group, stalled ? SHERD_WAITING_IDLE : SHERD_WAITING_BUSY));
    if (wait->idle_since == 0 || wait->activity != group->activity) {
        *wait = (struct sherd_wait){.idle_since = sherd_now(), .activity = group->activity};
        return 0;
    }
    sherd_back_off(now - wait->idle_since);
    group->wait_seconds += sherd_now() - now;
    sherd_notices_heed_failure(group, now - wait->idle_since > STUCK_SECONDS);
    int status = group->status ? 0 : watch_deadline(group, wait, now);
    return status ? sherd_group_announce(group, status, group->calls.published) : sherd_group_status(group);
}
