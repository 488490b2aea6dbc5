/* Empties a communicator, so that no message of ours turns up on one that the host program creates later. */
#ifndef SHERD_MPI_DRAIN_H
#define SHERD_MPI_DRAIN_H

#include "mpi/request_queue.h"

/* What MPI reads and writes during a drain; start from all zeros. */
struct sherd_drain {
    int64_t unreceived_here, unreceived_everywhere;
    void *discarded; /* the buffer of a message that nobody wants any more */
    MPI_Request discarding;
};

/* Collective, and no rank may send from here on. Withdraws receives and discards the messages in flight.
   Returns false if that has not ended within `seconds`; `drain` and the channel must then never be freed. */
bool sherd_drain(struct sherd_drain *drain, struct sherd_channel *channel, double seconds);

#endif
