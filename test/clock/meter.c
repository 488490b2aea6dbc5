/* What bench/offload.c reports on the clock. The environment may change the rates. */
#include "bench/offload.h"

#include <stdio.h>
#include <stdlib.h>

#include "test/clock/bound.h"
#include "test/clock/clock.h"

#define GIB 0x1p30

static struct clock_counts at_start, at_stop;

static void read_rate(const char *name, double unit, double *rate)
{
    const char *text = getenv(name);
    char *end;
    if (!text)
        return;
    *rate = unit * strtod(text, &end);
    if (*end || !(*rate > 0)) {
        fprintf(stderr, "%s must be a positive number\n", name);
        exit(EXIT_FAILURE);
    }
}

void meter_open(void)
{
    read_rate("CLOCK_TFLOPS", 1e12, &clock_rates.flops);
    read_rate("CLOCK_BUS", 1e9, &clock_rates.bus);
    read_rate("CLOCK_HOST_MEMORY", 1e9, &clock_rates.host_memory);
    read_rate("CLOCK_HOST_UPDATE", 1e9, &clock_rates.host_update);
    printf("SIMULATED with %g TFLOP/s, %g GB/s of GPU memory, %g GB/s each way on the bus, %g GB/s of host "
           "memory, and a host update of %g G parameters/s\n",
           clock_rates.flops / 1e12, clock_rates.gpu_memory / 1e9, clock_rates.bus / 1e9,
           clock_rates.host_memory / 1e9, clock_rates.host_update / 1e9);
}

void meter_start(void)
{
    at_start = clock_counts;
}

void meter_stop(void)
{
    at_stop = clock_counts;
}

#define PER_STEP(count) ((double)(at_stop.count - at_start.count) / run->steps)

static void report_resources(const struct offload_run *run)
{
    double host_bytes = 0;
    for (int i = 0; i < CLOCK_RESOURCES; i++)
        host_bytes += PER_STEP(host_bytes[i]);
    printf("  bus: %.2f bytes a parameter to the GPU, %.2f to the host; the host updates %.1f%%\n",
           PER_STEP(host_bytes[CLOCK_TO_GPU]) / run->parameters,
           PER_STEP(host_bytes[CLOCK_TO_HOST]) / run->parameters,
           100 * PER_STEP(host_parameters) / run->parameters);
    double percent = 100 / run->seconds;
    printf("  busy: GPU %.0f%%, to the GPU %.0f%%, to the host %.0f%%, cores %.0f%%, host memory %.0f%%\n",
           percent * PER_STEP(busy_seconds[CLOCK_GPU]), percent * PER_STEP(busy_seconds[CLOCK_TO_GPU]),
           percent * PER_STEP(busy_seconds[CLOCK_TO_HOST]), percent * PER_STEP(busy_seconds[CLOCK_CORES]),
           percent * host_bytes / clock_rates.host_memory);
    if (PER_STEP(free_loops) > 0)
        printf("  too low: %.0f loops of the host in each step have no price\n", PER_STEP(free_loops));
}

static void report_bound(const struct offload_run *run, const struct clock_problem *problem, const char *what)
{
    struct clock_bound bound = clock_bound(problem);
    printf("  bound if %s: %.4f s, with %.0f%% updated on the GPU; the step is %.2f times that\n", what,
           bound.seconds, 100 * bound.gpu_share, run->seconds / bound.seconds);
}

/* An evaluation has run since the stop. */
void meter_report(const struct offload_run *run)
{
    report_resources(run);
    struct clock_problem problem = {.parameters = run->parameters,
                                    .state_bytes = run->state_bytes / run->parameters,
                                    .forward = clock_counts.model_seconds - at_stop.model_seconds,
                                    .room = (double)at_stop.peak_gpu_bytes - run->activation_bytes -
                                            (run->offloads_weights ? 0 : 2 * run->parameters),
                                    .offloads_weights = run->offloads_weights};
    problem.backward = PER_STEP(model_seconds) - problem.forward;
    printf("  the network's kernels: %.4f s forward, %.4f s backward; room on the GPU: %.2f GiB\n",
           problem.forward, problem.backward, problem.room / GIB);
    if (!run->offloads_optimizer)
        return;
    report_bound(run, &problem, "all state returns to the host");
    problem.state_may_stay = true;
    report_bound(run, &problem, "what fits stayed on the GPU");
}
