#include "lib/runtime/progress.h"

#include <time.h>

#include "base/alloc.h"
#include "base/fp_env.h"
#include "base/worker.h"

/* Each turn takes the core from the caller for some microseconds. */
enum { IDLE_NANOSECONDS = 250000, NANOSECONDS = 1000000000 };

struct sherd_progress_thread {
    const struct sherd_all_gather *gather;
    const struct sherd_reduce_scatter *reduce;
    pthread_t thread;
    pthread_mutex_t lock; /* held by whoever has the engine */
    pthread_cond_t resumed;
    atomic_int pauses;
    bool quitting;
};

static bool has_work(const struct sherd_progress_thread *thread)
{
    return !thread->gather->context->group->status &&
           !(sherd_all_gather_is_idle(thread->gather) && sherd_reduce_scatter_is_idle(thread->reduce));
}

static void nap(struct sherd_progress_thread *thread)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + IDLE_NANOSECONDS) / NANOSECONDS;
    until.tv_nsec = (until.tv_nsec + IDLE_NANOSECONDS) % NANOSECONDS;
    pthread_cond_timedwait(&thread->resumed, &thread->lock, &until);
}

static void *run(void *argument)
{
    struct sherd_progress_thread *thread = argument;
    struct sherd_group *group = thread->gather->context->group;
    fenv_t inherited;
    sherd_fp_enter(&inherited);
    pthread_mutex_lock(&thread->lock);
    while (!thread->quitting) {
        if (thread->pauses > 0 || !has_work(thread)) {
            pthread_cond_wait(&thread->resumed, &thread->lock);
            continue;
        }
        int64_t before = group->activity;
        sherd_group_poll(group); /* a failure stays with the group, for the caller's next call */
        if (group->activity == before)
            nap(thread);
    }
    pthread_mutex_unlock(&thread->lock);
    return NULL;
}

static void destroy(struct sherd_progress_thread *thread)
{
    pthread_cond_destroy(&thread->resumed);
    pthread_mutex_destroy(&thread->lock);
    free(thread);
}

int sherd_progress_start(const struct sherd_all_gather *gather, const struct sherd_reduce_scatter *reduce,
                         struct sherd_progress_thread **thread)
{
    struct sherd_progress_thread *created;
    SHERD_TRY(SHERD_ALLOCATE(created, 1));
    created->gather = gather;
    created->reduce = reduce;
    pthread_mutex_init(&created->lock, NULL);
    pthread_cond_init(&created->resumed, NULL);
    sherd_progress_pause(created);
    int error = sherd_thread_start(&created->thread, run, created);
    if (error) {
        pthread_mutex_unlock(&created->lock);
        destroy(created);
        return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, error, "cannot start the progress thread");
    }
    *thread = created;
    return 0;
}

/* The count rises first, so that a busy thread lets go after its current turn. */
void sherd_progress_pause(struct sherd_progress_thread *thread)
{
    if (thread && thread->pauses++ == 0)
        pthread_mutex_lock(&thread->lock);
}

void sherd_progress_resume(struct sherd_progress_thread *thread)
{
    if (!thread || --thread->pauses > 0)
        return;
    if (thread->quitting || has_work(thread))
        pthread_cond_signal(&thread->resumed);
    pthread_mutex_unlock(&thread->lock);
}

void sherd_progress_free(struct sherd_progress_thread *thread)
{
    if (!thread)
        return;
    sherd_progress_pause(thread);
    thread->quitting = true;
    sherd_progress_resume(thread);
    pthread_join(thread->thread, NULL);
    destroy(thread);
}
