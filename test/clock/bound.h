/* The shortest step that the clock's rates allow for offloaded training in 16 bits, whatever the schedule. */
#ifndef SHERD_TEST_CLOCK_BOUND_H
#define SHERD_TEST_CLOCK_BOUND_H

#include <stdbool.h>

struct clock_problem {
    double parameters;
    double state_bytes;       /* of each: its master weight and moments */
    double forward, backward; /* the seconds of the network's own kernels */
    double room;              /* bytes on the GPU, beyond activations and any weights that live there */
    bool offloads_weights;
    bool state_may_stay; /* on the GPU from step to step, as far as there is room */
};

struct clock_bound {
    double seconds;
    double gpu_share; /* of the parameters that the GPU then updates */
};

struct clock_bound clock_bound(const struct clock_problem *problem);

#endif
