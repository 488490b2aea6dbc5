/* A background thread that drives one resumable job at a time. */
#ifndef SHERD_BASE_WORKER_H
#define SHERD_BASE_WORKER_H

#include <pthread.h>
#include <stdbool.h>

/* pthread_create, but with all signals blocked, since the host program's belong on its own threads. The
   thread inherits the caller's CPU set. Returns 0 or an errno value. */
int sherd_thread_start(pthread_t *thread, void *(*function)(void *), void *argument);

struct sherd_worker;

/* Does a bounded share of the job, and sets *finished after the last. It may sleep briefly. */
typedef int (*sherd_job_step)(void *context, bool *finished);

int sherd_worker_create(sherd_job_step step, void *context, struct sherd_worker **worker);

/* Hands the job's data to the idle worker. */
void sherd_worker_start(struct sherd_worker *worker);

/* When *busy is false the job's data are the caller's again. Returns the job's failure, if any. */
int sherd_worker_poll(struct sherd_worker *worker, bool *busy);

/* Interrupts any job between two steps. NULL is allowed. */
void sherd_worker_free(struct sherd_worker *worker);

#endif
