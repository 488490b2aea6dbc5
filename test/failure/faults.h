/* Makes the library's allocations and system calls fail on this rank. All zeros injects nothing. */
#ifndef SHERD_TEST_FAULTS_H
#define SHERD_TEST_FAULTS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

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

/* A line of the library that asks the system for something, during one kind of public call. */
struct fault_site {
    _Atomic int64_t key; /* the same on every rank; 0: the entry is empty */
    atomic_long visits;
    char function[24];
};

enum { FAULT_SITES = 2048 };

/* While `phase` is not 0, visits are counted by site, and the chosen one fails. */
struct fault_survey {
    atomic_int phase; /* below 256 */
    struct fault_site sites[FAULT_SITES];
    int64_t failing_key;
    long failing_visit; /* from 1 */
    atomic_bool struck;
};

extern struct fault_survey fault_survey;

/* For a wrapper: counts the visit of its caller. If that is to fail, sets errno to `error`. */
#define FAULT_STRIKES(error) fault_strikes(__func__, __builtin_return_address(0), (error))
bool fault_strikes(const char *wrapper, const void *caller, int error);

/* What the library has mapped, in whole pages. */
extern atomic_long fault_mapped_bytes;

/* While it is set, this thread runs no code of the library's. */
extern _Thread_local bool fault_is_shielded;

/* Set when this thread puts a request into a ring. */
extern _Thread_local bool fault_has_prepared;

#endif
