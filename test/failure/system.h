/* Adds the rest of the library's system calls to those of faults.h, and watches what the process holds. */
#ifndef SHERD_TEST_SYSTEM_H
#define SHERD_TEST_SYSTEM_H

#include "test/failure/faults.h"

struct holdings {
    long files;                 /* open in this process */
    long threads, mapped_bytes; /* the library's */
};

struct holdings system_holdings(void);

/* Checks that no more is held than before, and that every name the library made in /dev/shm is gone. */
void system_check_holdings(struct holdings before);

/* Makes the library believe that the program called plain MPI_Init. */
extern bool system_denies_threads;

#endif
