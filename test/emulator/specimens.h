/* Small kernels for the emulator's own tests. */
#ifndef SHERD_TEST_EMULATOR_SPECIMENS_H
#define SHERD_TEST_EMULATOR_SPECIMENS_H

#include "test/emulator/hooks.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SPECIMEN_THREADS = 64 };

/* In each, t is the thread, and what it computes goes to data[t]. */
enum specimen {
    NUMBER,        /* adds 1 + n to data[n], where n counts the grid's threads; it has no launch bound */
    READ,          /* data[t + knob] + 1 */
    READ_FOUR,     /* the first of an int4 at data + knob */
    READ_SHARED,   /* element t + knob of a shared array that holds the threads' numbers */
    PEEK,          /* that array's element t, in block `knob` and before it is written */
    READ_ROW,      /* element [0][t + knob] of a shared array of two rows */
    TOO_MUCH,      /* fills two shared arrays of 32 KiB */
    RELAY,         /* swaps t with thread t ^ 32, twice; `knob` leaves out barrier 1 or 2 */
    RELAY_IN_WARP, /* the same with t ^ 1, and __syncwarp */
    HAND_DOWN,     /* thread 0 tells the others 7, and there is a barrier only if `knob` is 0 */
    SHUFFLE,     /* by knob: t from lane 3 of each 8, from t ^ 5, from 2 down, from 2 up; a ballot of odd t */
    ATOMICS,     /* from data[0] on: the sum of t + 1, least -t, greatest t, a swapped 9, and its swaps */
    LEAVE_EARLY, /* threads below `knob` end before a barrier */
    TWO_BARRIERS, /* they go to another barrier */
    SKIP_SHUFFLE, /* they take no part in a shuffle */
    PARTIAL_MASK,
    SPECIMENS
};

extern const bool specimens_state_bounds;

/* In the default stream. */
cudaError_t launch_specimen(enum specimen specimen, struct uint3 grid, struct uint3 block, int *data,
                            int knob);

#ifdef __cplusplus
}
#endif

#endif
