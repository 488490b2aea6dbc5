/* Makes the library's allocations and system calls fail on this rank. All zeros injects nothing. */
#ifndef SHERD_TEST_FAULTS_H
#define SHERD_TEST_FAULTS_H

#include <stdatomic.h>
#include <stdbool.h>

struct faults {
    atomic_long allocations, completions, pins; /* counted as they happen */
    long failing_allocation;                    /* the number, from 1, of the one that fails */
    atomic_long failing_completion;
    int completion_error; /* an errno value; 0: the end of the file */
    int ring_error, pin_error, reserve_error;
    bool no_direct_io;
    bool short_transfers; /* the kernel is given one page of each request */
};

extern struct faults faults;

#endif
