/* How a rank makes a collective call known to its group, or takes up the call of another rank. */
#ifndef SHERD_MPI_CALLS_H
#define SHERD_MPI_CALLS_H

#include "mpi/group.h"

/* Announces this rank's next call. A nonzero `refusal` says that it rejects the call for this thread's last
   error, which stops the group unless all ranks do the same; it is then the result. */
int sherd_calls_publish(struct sherd_group *group, int operation, int subject, uint64_t arguments,
                        int refusal);

/* For a rank with no calls of its own. Waits for the next call of the rank before it, for this rank to make
   too. Once all ranks wait here, rank 0 gets NULL; the others then get the call that it makes. */
int sherd_calls_follow(struct sherd_group *group, const struct sherd_descriptor **next);

#endif
