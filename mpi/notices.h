/* Messages that a rank sends only when something is wrong: failures, and roll calls to find out who is
 * absent. */
#ifndef SHERD_MPI_NOTICES_H
#define SHERD_MPI_NOTICES_H

#include <stddef.h>

#include "base/status.h"
#include "mpi/request_queue.h"

struct sherd_notice {
    int32_t kind;
    int32_t status; /* this and the rest are sent only with a failure */
    int64_t call;   /* the number, from 1, of the collective call that failed */
    char message[SHERD_MESSAGE_SIZE];
};

struct sherd_notices {
    struct sherd_notice incoming, failure;
    struct sherd_notice impending; /* another rank's failure, in a call that this rank has yet to make */
    int64_t handled;
    struct sherd_request_queue *receives, *failures, *roll_calls;
    bool *answered; /* by rank, in this rank's latest roll call */
    bool any_busy;
};

/* Only a rank that is waiting answers a roll call. */
enum sherd_presence { SHERD_NOT_WAITING, SHERD_WAITING_BUSY, SHERD_WAITING_IDLE };

int sherd_notices_init(struct sherd_group *group);
void sherd_notices_poll(struct sherd_group *group, enum sherd_presence presence);

/* Tells every other rank the group's status and message. Once only. */
void sherd_notices_send_failure(struct sherd_group *group, int64_t call);

/* Calls before the one that failed may still succeed everywhere, so they get the chance. This stops the group
   once this rank has reached that call, or if it is `stuck` on the way. */
void sherd_notices_heed_failure(struct sherd_group *group, bool stuck);

void sherd_notices_call_roll(struct sherd_group *group);

/* Lists the ranks that have not answered, as "3" or "1, 4 and 6 more", and returns their number. */
int sherd_notices_absentees(const struct sherd_group *group, char *text, size_t size);

#endif
