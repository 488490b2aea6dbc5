/* A device that is no GPU, and is as unforgiving as the table of calls allows. Its memory starts as NaN and
   faults when the host touches it. Work runs only when the host insists on an event that depends on it, so a
   missing wait gives a wrong result. A call that breaks the rules aborts. */
#ifndef SHERD_TEST_DEVICE_STRICT_H
#define SHERD_TEST_DEVICE_STRICT_H

#include "offload/device_calls.h"

enum { STRICT_GPUS = 2 };

extern const struct sherd_device_calls strict_calls;

/* What tests may change. */
extern struct strict_settings {
    int64_t capacity; /* bytes */
    bool has_no_driver, mpi_is_aware;
    bool launches_fail;
} strict;

/* Queues work that lasts until strict_let_go. */
void strict_hold(void *stream);
void strict_let_go(void);

int64_t strict_allocated_bytes(void);

/* Where the host keeps those bytes, which must all lie in one allocation. Other addresses stay as they are.
 */
void *strict_translate(const void *data, int64_t bytes);

/* Carries out a launch with the CPU's kernels. */
void strict_run(const struct sherd_launch *launch);

_Noreturn void strict_violation(const char *rule);

#endif
