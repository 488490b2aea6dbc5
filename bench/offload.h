/* What offload.c tells the device that it is linked with: a real GPU, or the clock in test/clock/. */
#ifndef SHERD_BENCH_OFFLOAD_H
#define SHERD_BENCH_OFFLOAD_H

#include <stdbool.h>

struct offload_run {
    int steps;
    double seconds; /* of each */
    double parameters, state_bytes, activation_bytes;
    bool offloads_optimizer, offloads_weights;
};

/* Before anything else, and around the steps that are timed. */
void meter_open(void);
void meter_start(void);
void meter_stop(void);

/* After one more forward pass. */
void meter_report(const struct offload_run *run);

#endif
