/* A GPU and its host in simulated time, on which overlap can be judged without a GPU. The real library runs
   on one rank at full sizes, but no byte is moved and no kernel is run: each only takes the time that the
   rates give it. A run is the same every time. */
#ifndef SHERD_TEST_CLOCK_CLOCK_H
#define SHERD_TEST_CLOCK_CLOCK_H

#include <stdint.h>

/* Per second, or in seconds. */
extern struct clock_rates {
    double flops, gpu_memory;
    double bus;         /* in each direction */
    double host_memory; /* which copies and the host's update share */
    double host_update; /* parameters, while memory does not hold it back */
    double call;        /* the host's time for each call that queues work or asks about it */
    double latency;     /* before each kernel, copy or update of a tile gets going */
    double oversleep;   /* added to each sleep */
} clock_rates;

/* Each does one job at a time. */
enum clock_resource { CLOCK_GPU, CLOCK_TO_GPU, CLOCK_TO_HOST, CLOCK_CORES, CLOCK_RESOURCES };

/* Since the program started. */
extern struct clock_counts {
    double busy_seconds[CLOCK_RESOURCES];
    double host_bytes[CLOCK_RESOURCES]; /* read and written in the host's memory */
    double model_seconds;               /* of the networks' operations, as they are queued */
    double host_parameters;             /* that the host has updated */
    int64_t free_loops;                 /* other loops of the host over arrays, which have no price */
    int64_t peak_gpu_bytes;
} clock_counts;

double clock_now(void);

/* Queues a kernel, which is bound by its arithmetic or by its memory. Returns its seconds. */
double clock_queue_kernel(void *stream, double flops, double bytes);

/* Keeps this thread busy with an update that reads and writes so many bytes. */
void clock_update_on_host(double parameters, double bytes);

#endif
