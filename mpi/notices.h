/* Messages that a rank sends only when something is wrong: failures, and roll calls to find out who is
 * absent. */
#ifndef SHERD_MPI_NOTICES_H
#define SHERD_MPI_NOTICES_H

#include "base/status.h"
#include "mpi/window.h"

struct sherd_notice {
    int32_t kind;
    int32_t status; /* this and the message are sent only with a failure */
    char message[SHERD_MESSAGE_SIZE];
};

struct sherd_notices {
    struct sherd_notice incoming, failure;
    int64_t handled;
    struct sherd_window *receives, *failures, *roll_calls;
    bool *answered; /* by rank, in this rank's latest roll call */
    bool any_busy;
};

/* Only a rank that is waiting answers a roll call. */
enum sherd_presence { SHERD_NOT_WAITING, SHERD_WAITING_BUSY, SHERD_WAITING_IDLE };

int sherd_notices_init(struct sherd_group *group);
void sherd_notices_poll(struct sherd_group *group, enum sherd_presence presence);

/* Tells every other rank the group's status and message. Once only. */
void sherd_notices_send_failure(struct sherd_group *group);

void sherd_notices_call_roll(struct sherd_group *group);

/* Lists the ranks that have not answered, as "3" or "1, 4 and 6 more", and returns their number. */
int sherd_notices_absentees(const struct sherd_group *group, char *text, size_t size);

#endif
