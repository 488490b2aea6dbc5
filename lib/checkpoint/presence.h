/* Long work on files, while other ranks may be waiting for this one. */
#ifndef SHERD_LIB_CHECKPOINT_PRESENCE_H
#define SHERD_LIB_CHECKPOINT_PRESENCE_H

#include "mpi/group.h"

/* Answers the other ranks, as one that is getting on. Fails if the group has stopped. NULL is allowed, for
   work outside an engine. */
static inline int sherd_stay_present(struct sherd_group *group)
{
    if (!group)
        return 0;
    group->activity++;
    return sherd_group_wait(group, &(struct sherd_wait){0});
}

#endif
