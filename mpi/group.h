/* The ranks of a communicator, and the promise that every wait among them ends.

   Three things keep it. Each collective call sends a descriptor to the next rank in a ring, which compares it
   with its own (call_log.c). The first rank to see a mismatch or a failure tells all the others (notices.c).
   And nothing blocks in MPI: waits poll, with a deadline (wait.c). */
#ifndef SHERD_MPI_GROUP_H
#define SHERD_MPI_GROUP_H

#include <stddef.h>

#include "base/log.h"
#include "mpi/call_log.h"
#include "mpi/drain.h"
#include "mpi/notices.h"
#include "mpi/request_queue.h"
#include "mpi/service.h"
#include "mpi/wait.h"

enum { SHERD_COMBINE_BYTES = 32768 };

/* What the group needs from the code that owns it. */
struct sherd_group_owner {
    void *context;
    /* Advances the owner's pending work during a wait, raising `activity` if anything moved. */
    int (*progress)(void *context);
    sherd_call_describer describe;
    struct sherd_logger logger;
};

struct sherd_combine_message {
    uint64_t history;
    _Alignas(8) char payload[SHERD_COMBINE_BYTES];
};

struct sherd_group {
    int rank, ranks;
    int node, node_rank,
        node_ranks; /* of the ranks that share this one's memory: the lowest, its place, and how many */
    int largest_tag;
    double timeout;
    struct sherd_group_owner owner;

    _Atomic int status; /* once set, the group has stopped for good */
    char message[SHERD_MESSAGE_SIZE];

    int64_t activity; /* rises whenever something completes; a deadline runs only while it stands still */
    double wait_seconds;

    struct sherd_channel channel; /* an MPI error on it stops the group */
    struct sherd_call_log calls;
    struct sherd_notices notices;
    struct sherd_request_queue *sends, *receives; /* for the operations of collective.h, one at a time */
    struct sherd_combine_message outgoing, incoming;
    struct sherd_service service;
    struct sherd_drain drain;
};

/* Collective, and the only call here that blocks in MPI. `prepared` is the status of the owner's own set-up,
 * and fails the call on all ranks if it is not 0. On failure *group is NULL on every rank. */
int sherd_group_create(MPI_Comm comm, int prepared, const struct sherd_group_owner *owner,
                       struct sherd_group **group);

/* A group of one that never calls MPI. */
int sherd_group_create_alone(const struct sherd_group_owner *owner, struct sherd_group **group);

/* Collective. Withdraws receives, discards messages in flight and frees the group. If another rank does not
   join in, the group is abandoned instead. Returns false if MPI may still touch a buffer given to a queue.
 */
bool sherd_group_close(struct sherd_group *group);

/* Stops the group on every rank, because of this thread's last error, unless it has stopped already. Returns
   the status that stopped it, and makes its message the last error. */
int sherd_group_fail(struct sherd_group *group, int status);

/* The same for a failure that every rank knows about already. */
int sherd_group_stop(struct sherd_group *group, int status);

/* 0, or the status that stopped the group, whose message then becomes the last error. */
int sherd_group_status(const struct sherd_group *group);

/* Handles descriptors, notices and requests, and advances the owner's work, without waiting. */
int sherd_group_poll(struct sherd_group *group);

/* One turn of a wait: polls, gives up the core if nothing moved, and enforces the deadline. */
int sherd_group_wait(struct sherd_group *group, struct sherd_wait *wait);

/* Polls until `condition` holds, or returns from the calling function because the group has stopped. */
#define SHERD_WAIT_UNTIL(group, condition)                                                                   \
    do {                                                                                                     \
        struct sherd_wait this_wait = {0};                                                                   \
        while (!(condition))                                                                                 \
            SHERD_TRY(sherd_group_wait(group, &this_wait));                                                  \
        SHERD_TRY(sherd_group_status(group));                                                                \
    } while (0)

int64_t sherd_group_bytes_sent(const struct sherd_group *group);

#endif
