#include "config.h"

#include "offload/io_queue.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/clock.h"
#include "offload/ring.h"

enum { CLOSING_SECONDS = 60 };

/* A bounded part of a transfer. */
struct request {
    struct sherd_transfer rest;
    struct request *next_free;
};

struct sherd_io_queue {
    struct sherd_ring *ring;
    int ring_error;
    int64_t request_bytes;

    struct sherd_transfer *waiting; /* circular; the first may be partly issued */
    int capacity;
    int64_t added, issued;

    struct request *requests, *free_requests;
    int in_flight;
    _Atomic int64_t completed_bytes[2];
};

int sherd_io_queue_create(const struct sherd_io_options *options, int most_transfers,
                          struct sherd_io_queue **queue)
{
    SHERD_TRY(SHERD_ALLOCATE(*queue, 1));
    struct sherd_io_queue *created = *queue;
    created->request_bytes = options->request_bytes;
    created->capacity = most_transfers;
    SHERD_TRY(SHERD_ALLOCATE(created->waiting, most_transfers));
    SHERD_TRY(SHERD_ALLOCATE(created->requests, options->depth));
    for (int i = 0; i < options->depth; i++) {
        created->requests[i].next_free = created->free_requests;
        created->free_requests = &created->requests[i];
    }
    created->ring_error = sherd_ring_create(options->depth, &created->ring);
    return 0;
}

bool sherd_io_queue_free(struct sherd_io_queue *queue)
{
    if (!queue)
        return true;
    double deadline = sherd_now() + CLOSING_SECONDS;
    while (queue->in_flight > 0 && sherd_now() < deadline && !sherd_ring_submit(queue->ring)) {
        int64_t result;
        if (sherd_ring_reap(queue->ring, &result))
            queue->in_flight--;
        else
            sherd_ring_sleep(queue->ring);
    }
    bool quiet = queue->in_flight == 0;
    if (queue->ring)
        sherd_ring_free(queue->ring);
    free(queue->waiting);
    free(queue->requests);
    free(queue);
    return quiet;
}

void sherd_io_queue_add(struct sherd_io_queue *queue, const struct sherd_transfer *transfer)
{
    *transfer->outstanding += transfer->bytes;
    queue->waiting[queue->added++ % queue->capacity] = *transfer;
}

static void skip_bytes(struct sherd_transfer *transfer, int64_t bytes)
{
    transfer->offset += bytes;
    transfer->buffer += bytes;
    transfer->bytes -= bytes;
}

static struct sherd_transfer cut_next_request(struct sherd_io_queue *queue)
{
    struct sherd_transfer *transfer = &queue->waiting[queue->issued % queue->capacity];
    struct sherd_transfer part = *transfer;
    part.bytes = sherd_min(part.bytes, queue->request_bytes);
    skip_bytes(transfer, part.bytes);
    queue->issued += transfer->bytes == 0;
    return part;
}

/* Takes one attempt's result. A short or interrupted one leaves the rest to be tried again. */
static int account(struct sherd_io_queue *queue, struct sherd_transfer *rest, int64_t result)
{
    if (result == -EINTR || result == -EAGAIN)
        return 0;
    if (result <= 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, result ? (int)-result : ENODATA, "cannot %s %s \"%s\"",
                                rest->writing ? "write" : "read", rest->file->kind, rest->file->path);
    if (!rest->writing && rest->offset + result == rest->file->bytes)
        result = rest->bytes;
    skip_bytes(rest, result);
    *rest->outstanding -= result;
    queue->completed_bytes[rest->writing] += result;
    return 0;
}

static int transfer_synchronously(struct sherd_io_queue *queue)
{
    while (queue->issued < queue->added) {
        struct sherd_transfer rest = cut_next_request(queue);
        while (rest.bytes > 0) {
            ssize_t moved = rest.writing ? pwrite(rest.file->fd, rest.buffer, (size_t)rest.bytes, rest.offset)
                                         : pread(rest.file->fd, rest.buffer, (size_t)rest.bytes, rest.offset);
            SHERD_TRY(account(queue, &rest, moved < 0 ? -errno : moved));
        }
    }
    return 0;
}

static void issue(struct sherd_io_queue *queue, struct request *request)
{
    const struct sherd_transfer *rest = &request->rest;
    sherd_ring_prepare(queue->ring, rest->writing, rest->file->fd, rest->buffer, rest->bytes, rest->offset,
                       request);
    queue->in_flight++;
}

static int reap(struct sherd_io_queue *queue)
{
    int64_t result;
    for (struct request *request; (request = sherd_ring_reap(queue->ring, &result));) {
        queue->in_flight--;
        SHERD_TRY(account(queue, &request->rest, result));
        if (request->rest.bytes > 0) {
            issue(queue, request);
        } else {
            request->next_free = queue->free_requests;
            queue->free_requests = request;
        }
    }
    return 0;
}

int sherd_io_queue_poll(struct sherd_io_queue *queue)
{
    if (!queue->ring)
        return transfer_synchronously(queue);
    SHERD_TRY(reap(queue));
    while (queue->issued < queue->added && queue->free_requests) {
        struct request *request = queue->free_requests;
        queue->free_requests = request->next_free;
        request->rest = cut_next_request(queue);
        issue(queue, request);
    }
    int error = sherd_ring_submit(queue->ring);
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot submit to io_uring") : 0;
}

void sherd_io_queue_sleep(struct sherd_io_queue *queue)
{
    if (queue->in_flight > 0)
        sherd_ring_sleep(queue->ring);
}

int64_t sherd_io_queue_bytes(const struct sherd_io_queue *queue, bool written)
{
    return queue ? queue->completed_bytes[written] : 0;
}

const char *sherd_io_queue_fallback(const struct sherd_io_queue *queue)
{
    if (!queue || queue->ring)
        return NULL;
    return queue->ring_error == ENOPKG ? "built without liburing" : strerror(queue->ring_error);
}
