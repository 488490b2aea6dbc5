#include "config.h"

#include "offload/io_threads.h"

#include <errno.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/worker.h"

enum { SLEEP_NANOSECONDS = 10000000, NANOSECONDS = 1000000000 };

struct operation {
    bool writing;
    int fd;
    void *buffer, *request;
    int64_t bytes, offset, result;
};

struct fifo {
    struct operation *operations;
    int64_t added, taken;
    pthread_cond_t filled;
};

struct sherd_io_threads {
    pthread_mutex_t lock;
    struct fifo waiting, finished;
    int depth;
    bool quitting;
    pthread_t *threads;
    int thread_count;
};

static bool is_empty(const struct fifo *fifo)
{
    return fifo->added == fifo->taken;
}

static void put(struct sherd_io_threads *pool, struct fifo *fifo, const struct operation *operation)
{
    pthread_mutex_lock(&pool->lock);
    fifo->operations[fifo->added++ % pool->depth] = *operation;
    pthread_cond_signal(&fifo->filled);
    pthread_mutex_unlock(&pool->lock);
}

static bool take(struct sherd_io_threads *pool, struct fifo *fifo, bool wait, struct operation *operation)
{
    pthread_mutex_lock(&pool->lock);
    while (wait && is_empty(fifo) && !pool->quitting)
        pthread_cond_wait(&fifo->filled, &pool->lock);
    bool taken = !is_empty(fifo);
    if (taken)
        *operation = fifo->operations[fifo->taken++ % pool->depth];
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

static void perform(struct sherd_io_threads *pool, struct operation *op)
{
    ssize_t moved = op->writing ? pwrite(op->fd, op->buffer, (size_t)op->bytes, op->offset)
                                : pread(op->fd, op->buffer, (size_t)op->bytes, op->offset);
    op->result = moved < 0 ? -errno : moved;
    put(pool, &pool->finished, op);
}

static void *serve(void *argument)
{
    struct sherd_io_threads *pool = argument;
    for (struct operation operation; take(pool, &pool->waiting, true, &operation);)
        perform(pool, &operation);
    return NULL;
}

int sherd_io_threads_create(int depth, int threads, struct sherd_io_threads **pool)
{
    SHERD_TRY(SHERD_ALLOCATE(*pool, 1));
    struct sherd_io_threads *created = *pool;
    created->depth = depth;
    pthread_mutex_init(&created->lock, NULL);
    pthread_cond_init(&created->waiting.filled, NULL);
    pthread_cond_init(&created->finished.filled, NULL);
    SHERD_TRY(SHERD_ALLOCATE(created->waiting.operations, depth));
    SHERD_TRY(SHERD_ALLOCATE(created->finished.operations, depth));
    SHERD_TRY(SHERD_ALLOCATE(created->threads, threads));
    while (created->thread_count < threads &&
           sherd_thread_start(&created->threads[created->thread_count], serve, created) == 0)
        created->thread_count++;
    return 0;
}

void sherd_io_threads_free(struct sherd_io_threads *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->quitting = true;
    pthread_cond_broadcast(&pool->waiting.filled);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->waiting.filled);
    pthread_cond_destroy(&pool->finished.filled);
    pthread_mutex_destroy(&pool->lock);
    free(pool->waiting.operations);
    free(pool->finished.operations);
    free(pool->threads);
    free(pool);
}

void sherd_io_threads_add(struct sherd_io_threads *pool, bool writing, int fd, void *buffer, int64_t bytes,
                          int64_t offset, void *request)
{
    struct operation operation = {writing, fd, buffer, request, bytes, offset, 0};
    if (pool->thread_count > 0)
        put(pool, &pool->waiting, &operation);
    else
        perform(pool, &operation);
}

void *sherd_io_threads_reap(struct sherd_io_threads *pool, int64_t *result)
{
    struct operation operation;
    if (!take(pool, &pool->finished, false, &operation))
        return NULL;
    *result = operation.result;
    return operation.request;
}

void sherd_io_threads_sleep(struct sherd_io_threads *pool)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + SLEEP_NANOSECONDS) / NANOSECONDS;
    until.tv_nsec = (until.tv_nsec + SLEEP_NANOSECONDS) % NANOSECONDS;
    pthread_mutex_lock(&pool->lock);
    if (is_empty(&pool->finished))
        pthread_cond_timedwait(&pool->finished.filled, &pool->lock, &until);
    pthread_mutex_unlock(&pool->lock);
}
