/* Limits that a shell or a scheduler has set for this process. */
#ifndef SHERD_BASE_RLIMIT_H
#define SHERD_BASE_RLIMIT_H

#include <stdbool.h>
#include <sys/resource.h>

/* Whether ulimit -v or -d can make a mapping fail. */
static inline bool sherd_mappings_are_limited(void)
{
    struct rlimit all, data;
    return getrlimit(RLIMIT_AS, &all) == 0 && getrlimit(RLIMIT_DATA, &data) == 0 &&
           (all.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY);
}

#endif
