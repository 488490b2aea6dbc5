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
    const struct sherd_channel *channel;
    struct sherd_notice incoming, failure;
    struct sherd_notice impending; /* another rank's failure, in a call that this rank has yet to make */
    int64_t handled;
    struct sherd_request_queue *receives, *failures, *roll_calls;
    bool *answered; /* by rank, in this rank's latest roll call */
    bool any_busy;
};

/* Only a rank that is waiting answers a roll call. */
enum sherd_presence { SHERD_NOT_WAITING, SHERD_WAITING_BUSY, SHERD_WAITING_IDLE };

int sherd_notices_init(struct sherd_notices *notices, struct sherd_channel *channel);
void sherd_notices_destroy(struct sherd_notices *notices);

void sherd_notices_poll(struct sherd_notices *notices, enum sherd_presence presence);

/* Tells every other rank of a failure in collective call number `call`. Once only. */
void sherd_notices_send_failure(struct sherd_notices *notices, int status, const char *message, int64_t call);

/* Another rank's failure, if this rank's `calls` so far include the one that failed, or if it is `stuck` on
   the way there; or else 0. Earlier calls may still succeed everywhere, so they get the chance. */
int sherd_notices_due_failure(const struct sherd_notices *notices, int64_t calls, bool stuck);

void sherd_notices_call_roll(struct sherd_notices *notices);

/* Lists the ranks that have not answered, as "3" or "1, 4 and 6 more", and returns their number. */
int sherd_notices_absentees(const struct sherd_notices *notices, char *text, size_t size);

#endif
