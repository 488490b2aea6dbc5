/* Long work on files, while other ranks may be waiting for this one. */
#ifndef SHERD_LIB_CHECKPOINT_PRESENCE_H
#define SHERD_LIB_CHECKPOINT_PRESENCE_H

#include "mpi/collective.h"

/* Answers the other ranks, as one that is getting on. Fails if the group has stopped. NULL is allowed, for
   work outside an engine. */
static inline int sherd_stay_present(struct sherd_group *group)
{
    if (!group)
        return 0;
    group->activity++;
    return sherd_group_wait(group, &(struct sherd_wait){0});
}

/* (C) Ends such work. Returns the lowest failing rank's status, or that of a stopped group. */
static inline int sherd_agreed(struct sherd_group *group, int status)
{
    int verdict;
    SHERD_TRY(sherd_group_agree(group, status, &verdict));
    return verdict;
}

#endif
