/* Stands in for io_uring: a drive that does real reads and writes, but late, and notes what it is asked. */
#ifndef SHERD_TEST_SLOW_DRIVE_H
#define SHERD_TEST_SLOW_DRIVE_H

#include <stdatomic.h>
#include <stdbool.h>

struct slow_drive {
    bool forbidden;       /* no ring can be created */
    bool shuffles;        /* requests complete in any order */
    atomic_bool rationed; /* then only `ration` more requests complete */
    atomic_long ration;

    atomic_long in_flight[2]; /* reads and writes */
    atomic_long requests, registered_requests, largest_request;
    atomic_long deepest_queue, largest_batch;
    atomic_long overtaking_batches; /* submitted while the ring had earlier requests */
};

extern struct slow_drive slow_drive;

#endif
