#include "mpi/drain.h"

#include <stdlib.h>

#include "base/clock.h"
#include "mpi/wait.h"

static void discard_messages(struct sherd_drain *drain, struct sherd_channel *channel)
{
    for (;;) {
        int flag = 0, bytes;
        MPI_Status status;
        if (drain->discarded) {
            if (MPI_Test(&drain->discarding, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && !flag)
                return;
            free(drain->discarded);
            drain->discarded = NULL;
            channel->unreceived--;
        }
        if (MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, channel->comm, &flag, &status) != MPI_SUCCESS || !flag)
            return;
        MPI_Get_count(&status, MPI_BYTE, &bytes);
        drain->discarded = malloc((size_t)bytes + 1);
        if (!drain->discarded)
            return;
        drain->discarding = MPI_REQUEST_NULL;
        MPI_Irecv(drain->discarded, bytes, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, channel->comm,
                  &drain->discarding);
    }
}

/* No message is left when the ranks' counts of unreceived messages add up to 0. */
bool sherd_drain(struct sherd_drain *drain, struct sherd_channel *channel, double seconds)
{
    sherd_channel_cancel_receives(channel);
    double started = sherd_now();
    MPI_Request count = MPI_REQUEST_NULL;
    for (bool settled = false;;) {
        bool quiet = sherd_channel_poll(channel);
        discard_messages(drain, channel);
        if (settled && quiet) {
            free(drain->discarded);
            return true;
        }
        if (!settled && count == MPI_REQUEST_NULL) {
            drain->unreceived_here = channel->unreceived;
            if (MPI_Iallreduce(&drain->unreceived_here, &drain->unreceived_everywhere, 1, MPI_INT64_T,
                               MPI_SUM, channel->comm, &count) != MPI_SUCCESS)
                return false;
        }
        int counted = 0;
        if (!settled && MPI_Test(&count, &counted, MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return false;
        settled |= counted && drain->unreceived_everywhere == 0;
        double waited = sherd_now() - started;
        if (waited > seconds && !(settled && quiet))
            return false;
        sherd_back_off(waited);
    }
}
