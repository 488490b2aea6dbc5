/* Checks that all ranks make the same collective calls, at the cost of one small message per call and no
   round trip: each rank compares its calls with those of the rank before it. Nothing here waits. */
#ifndef SHERD_MPI_CALL_LOG_H
#define SHERD_MPI_CALL_LOG_H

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

/* Names a call for a message. `subject` may come from a rank that has gone astray. */
typedef void (*sherd_call_describer)(void *context, int operation, int subject, char *text, size_t size);

struct sherd_call_log {
    const struct sherd_channel *channel;
    sherd_call_describer describe;
    void *context;
    struct sherd_descriptor log[SHERD_CALL_LOG], incoming;
    int64_t published, compared;
    int64_t taken;         /* from the rank before: descriptors, and questions whether all ranks are idle */
    uint64_t history;      /* a hash of every call so far */
    unsigned known_errors; /* sherd_error_count when the latest call returned */
    struct sherd_request_queue *sends, *receives;
};

int sherd_call_log_init(struct sherd_call_log *calls, struct sherd_channel *channel,
                        sherd_call_describer describe, void *context);

bool sherd_call_log_has_room(const struct sherd_call_log *calls);

/* Records this rank's next call and sends it to the next rank. Needs room. */
void sherd_call_log_append(struct sherd_call_log *calls, int operation, int subject, uint64_t arguments,
                           int refusal);

/* Compares the calls that have arrived. A nonzero result says how call number `compared`, from 1, differs. */
int sherd_call_log_compare(struct sherd_call_log *calls);

/* The rank before this one if it has yet to make this rank's latest call, or else -1. */
int sherd_call_log_laggard(const struct sherd_call_log *calls);

void sherd_call_log_describe_latest(const struct sherd_call_log *calls, char *text, size_t size);

/* Whether `incoming` holds the next message of the rank before. */
bool sherd_call_log_has_incoming(struct sherd_call_log *calls);

/* Rank 0 sends the question whether all ranks are idle round the ring. Idle ranks pass it on, and busy ones
   drop it. Asking needs room; taking returns false if `incoming` is a call instead. */
void sherd_call_log_ask_if_idle(struct sherd_call_log *calls);
bool sherd_call_log_take_question(struct sherd_call_log *calls);

#endif
