/* When the running jobs together ask more of the host's memory than it gives, all that use it slow down by
   the same factor. */
#include "test/clock/machine.h"

#include <math.h>

#include "test/emulator/emulator.h"

/* docs/timeline.md says where each comes from. */
struct clock_rates clock_rates = {.flops = 500e12,
                                  .gpu_memory = 3.8e12,
                                  .bus = 54e9,
                                  .host_memory = 125e9,
                                  .host_update = 1.655e9,
                                  .call = 2e-6,
                                  .latency = 2e-6,
                                  .oversleep = 50e-6};
struct clock_counts clock_counts;

static double now = 1; /* the library takes 0 for "never" */
static struct clock_job *running[CLOCK_RESOURCES], *waiting[CLOCK_RESOURCES];

double clock_now(void)
{
    return now;
}

void clock_submit(struct clock_job *job)
{
    struct clock_job **place = &waiting[job->resource];
    while (*place && (*place)->priority <= job->priority)
        place = &(*place)->next;
    job->share_left = 1;
    job->next = *place;
    *place = job;
}

static void start_jobs(void)
{
    for (int i = 0; i < CLOCK_RESOURCES; i++) {
        if (!running[i] && waiting[i]) {
            running[i] = waiting[i];
            waiting[i] = waiting[i]->next;
        }
    }
}

static double slowdown(void)
{
    double demand = 0;
    for (int i = 0; i < CLOCK_RESOURCES; i++)
        if (running[i] && running[i]->host_bytes > 0)
            demand += running[i]->host_bytes / running[i]->seconds;
    return fmax(1, demand / clock_rates.host_memory);
}

void clock_advance(double limit)
{
    start_jobs();
    double factor = slowdown(), step = limit - now, whole[CLOCK_RESOURCES] = {0};
    int first = -1;
    for (int i = 0; i < CLOCK_RESOURCES; i++) {
        if (!running[i])
            continue;
        whole[i] = running[i]->seconds * (running[i]->host_bytes > 0 ? factor : 1);
        if (running[i]->share_left * whole[i] <= step) {
            step = running[i]->share_left * whole[i];
            first = i;
        }
    }
    EMULATOR_DEMAND(isfinite(step), "every thread waits, and the GPU is idle");
    now = first < 0 ? limit : now + step;
    for (int i = 0; i < CLOCK_RESOURCES; i++) {
        if (!running[i] || step == 0)
            continue;
        double share = fmin(step / whole[i], running[i]->share_left);
        running[i]->share_left -= share;
        clock_counts.busy_seconds[i] += step;
        clock_counts.host_bytes[i] += share * running[i]->host_bytes;
    }
    if (first >= 0) {
        struct clock_job *finished = running[first];
        running[first] = NULL;
        finished->finish(finished->context);
    }
}
