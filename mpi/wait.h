/* What a wait does while nothing moves: it backs off, warns, calls the roll, and at last gives up. */
#ifndef SHERD_MPI_WAIT_H
#define SHERD_MPI_WAIT_H

#include "base/log.h"
#include "mpi/call_log.h"
#include "mpi/notices.h"

/* One wait's memory; start from all zeros. */
struct sherd_wait {
    double idle_since, roll_call_ends;
    int64_t activity;
    bool warned;
};

/* Yields or sleeps, the longer the longer one has been idle. */
void sherd_back_off(double idle_seconds);

/* How long a rank that is already polling may take to answer. */
double sherd_grace_seconds(double timeout);

/* For each idle turn of a wait. Returns SHERD_ERR_TIMEOUT once no rank is left that could end it. */
int sherd_wait_watch(struct sherd_wait *wait, double now, double timeout, const struct sherd_call_log *calls,
                     struct sherd_notices *notices, const struct sherd_logger *logger);

#endif
