/* Checks that all ranks make the same collective calls, at the cost of one small message per call and no
   round trip: each rank compares its calls with those of the rank before it. */
#ifndef SHERD_MPI_CALLS_H
#define SHERD_MPI_CALLS_H

#include <stddef.h>

#include "mpi/request_queue.h"

/* How many calls a rank may run ahead of its neighbours. */
enum { SHERD_CALL_LOG = 64 };

struct sherd_descriptor {
    int64_t sequence;
    int32_t operation, subject;
    uint64_t arguments;
    int32_t status;  /* nonzero if the rank refused the call */
    char error[476]; /* the reason; or else that of a local call which has just failed; or "", and not sent */
};

struct sherd_calls {
    struct sherd_descriptor log[SHERD_CALL_LOG], incoming;
    int64_t published, compared;
    int64_t taken;         /* from the rank before: descriptors, and questions whether all ranks are idle */
    uint64_t history;      /* a hash of every call so far */
    unsigned known_errors; /* sherd_error_count when the latest call returned */
    struct sherd_request_queue *sends, *receives;
};

int sherd_calls_init(struct sherd_group *group);

/* Announces this rank's next call. A nonzero `refusal` says that it rejects the call for this thread's last
   error, which stops the group unless all ranks do the same; it is then the result. */
int sherd_calls_publish(struct sherd_group *group, int operation, int subject, uint64_t arguments,
                        int refusal);

/* For a rank with no calls of its own. Waits for the next call of the rank before it, for this rank to make
   too. Once all ranks wait here, rank 0 gets NULL; the others then get the call that it makes. */
int sherd_calls_follow(struct sherd_group *group, const struct sherd_descriptor **next);

void sherd_calls_poll(struct sherd_group *group);

/* The rank before this one if it has yet to make this rank's latest call, or else -1. */
int sherd_calls_laggard(const struct sherd_group *group);

void sherd_calls_describe_latest(const struct sherd_group *group, char *text, size_t size);

#endif
