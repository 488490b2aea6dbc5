#include "base/worker.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fp_env.h"

struct sherd_worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    sherd_job_step step;
    void *context;
    atomic_bool busy, quitting;
    int status; /* with the message: the worker's while it is busy */
    char message[SHERD_MESSAGE_SIZE];
};

int sherd_thread_start(pthread_t *thread, void *(*function)(void *), void *argument)
{
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error;
}

static bool await_job(struct sherd_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    while (!worker->busy && !worker->quitting)
        pthread_cond_wait(&worker->changed, &worker->lock);
    pthread_mutex_unlock(&worker->lock);
    return !worker->quitting;
}

static void *run(void *argument)
{
    struct sherd_worker *worker = argument;
    fenv_t inherited;
    sherd_fp_enter(&inherited);
    while (await_job(worker)) {
        bool finished = false;
        while (!finished && !worker->status && !worker->quitting)
            worker->status = worker->step(worker->context, &finished);
        if (worker->status)
            snprintf(worker->message, sizeof worker->message, "%s", sherd_last_error());
        worker->busy = false;
    }
    return NULL;
}

static void raise_flag(struct sherd_worker *worker, atomic_bool *flag)
{
    pthread_mutex_lock(&worker->lock);
    *flag = true;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

static void destroy(struct sherd_worker *worker)
{
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

int sherd_worker_create(sherd_job_step step, void *context, struct sherd_worker **worker)
{
    struct sherd_worker *created;
    SHERD_TRY(SHERD_ALLOCATE(created, 1));
    created->step = step;
    created->context = context;
    pthread_mutex_init(&created->lock, NULL);
    pthread_cond_init(&created->changed, NULL);

    int error = sherd_thread_start(&created->thread, run, created);
    if (error) {
        destroy(created);
        return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, error, "cannot start a thread");
    }
    *worker = created;
    return 0;
}

void sherd_worker_start(struct sherd_worker *worker)
{
    raise_flag(worker, &worker->busy);
}

int sherd_worker_poll(struct sherd_worker *worker, bool *busy)
{
    *busy = worker->busy;
    return !*busy && worker->status ? SHERD_FAIL(worker->status, "%s", worker->message) : 0;
}

void sherd_worker_free(struct sherd_worker *worker)
{
    if (!worker)
        return;
    raise_flag(worker, &worker->quitting);
    pthread_join(worker->thread, NULL);
    destroy(worker);
}
