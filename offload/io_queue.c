#include "offload/io_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/clock.h"
#include "offload/io_threads.h"
#include "offload/ring.h"

enum { CLOSING_SECONDS = 60 };

/* In a timeline, a drive that stays busy gets a new interval this often. */
#define INTERVAL_SECONDS 0.01

/* A bounded part of a transfer. */
struct request {
    struct sherd_transfer rest;
    bool was_refused; /* as misaligned */
    struct request *next_free;
};

struct sherd_io_queue {
    struct sherd_ring *ring;
    int ring_error;
    struct sherd_io_threads *threads; /* if there is no ring */
    struct sherd_io_options options;

    struct sherd_transfer *waiting; /* circular; the first may be partly issued */
    int capacity;
    int64_t added, issued;

    struct request *requests, *free_requests;
    int in_flight;
    _Atomic int64_t completed_bytes[2];

    struct activity {
        int requests;
        int64_t bytes;
        double since;
    } activities[2]; /* of reading and of writing, if there is a timeline */
};

/* Linux states the rule from 6.1 on, and only for some file systems. */
static bool needs_more_than_pages(int fd)
{
#ifdef STATX_DIOALIGN
    struct statx facts;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &facts) == 0 && facts.stx_mask & STATX_DIOALIGN)
        return sherd_max(facts.stx_dio_offset_align, facts.stx_dio_mem_align) > sherd_page_size();
#endif
    (void)fd;
    return false;
}

bool sherd_try_direct_io(int fd)
{
    return !needs_more_than_pages(fd) && fcntl(fd, F_SETFL, O_DIRECT) == 0;
}

int sherd_io_queue_create(const struct sherd_io_options *options, int most_transfers,
                          struct sherd_io_queue **queue)
{
    SHERD_TRY(SHERD_ALLOCATE(*queue, 1));
    struct sherd_io_queue *created = *queue;
    created->options = *options;
    created->capacity = most_transfers;
    SHERD_TRY(SHERD_ALLOCATE(created->waiting, most_transfers));
    SHERD_TRY(SHERD_ALLOCATE(created->requests, options->depth));
    for (int i = 0; i < options->depth; i++) {
        created->requests[i].next_free = created->free_requests;
        created->free_requests = &created->requests[i];
    }
    created->ring_error = sherd_ring_create(options->depth, &created->ring);
    return created->ring
               ? 0
               : sherd_io_threads_create(options->depth, options->fallback_threads, &created->threads);
}

static int submit(struct sherd_io_queue *queue)
{
    int error = queue->ring ? sherd_ring_submit(queue->ring) : 0;
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot submit to io_uring") : 0;
}

static struct request *reap(struct sherd_io_queue *queue, int64_t *result)
{
    if (queue->in_flight == 0)
        return NULL;
    struct request *request =
        queue->ring ? sherd_ring_reap(queue->ring, result) : sherd_io_threads_reap(queue->threads, result);
    queue->in_flight -= request != NULL;
    return request;
}

bool sherd_io_queue_free(struct sherd_io_queue *queue)
{
    if (!queue)
        return true;
    int64_t result;
    for (double deadline = sherd_now() + CLOSING_SECONDS; queue->in_flight > 0;) {
        if (sherd_now() > deadline || submit(queue))
            return false;
        if (!reap(queue, &result))
            sherd_io_queue_sleep(queue);
    }
    if (queue->ring)
        sherd_ring_free(queue->ring);
    if (queue->threads)
        sherd_io_threads_free(queue->threads);
    free(queue->waiting);
    free(queue->requests);
    free(queue);
    return true;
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
    part.bytes = sherd_min(part.bytes, queue->options.request_bytes);
    skip_bytes(transfer, part.bytes);
    queue->issued += transfer->bytes == 0;
    return part;
}

/* Takes one attempt's result. A short or interrupted one leaves the rest to be tried again. */
static int account(struct sherd_io_queue *queue, struct request *request, int64_t result)
{
    struct sherd_transfer *rest = &request->rest;
    if (result == -EINTR || result == -EAGAIN)
        return 0;
    if (result == -EINVAL && !request->was_refused && fcntl(rest->file->fd, F_SETFL, 0) == 0) {
        request->was_refused = true;
        return 0;
    }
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

static void note_completion(struct sherd_io_queue *queue, bool writing, int64_t result)
{
    struct activity *activity = &queue->activities[writing];
    double now = sherd_now();
    activity->bytes += sherd_max(result, 0);
    if (--activity->requests > 0 && now - activity->since < INTERVAL_SECONDS)
        return;
    sherd_timeline_add(queue->options.timeline,
                       &(struct sherd_interval){writing ? SHERD_TRACK_DRIVE_WRITES : SHERD_TRACK_DRIVE_READS,
                                                writing ? "write" : "read", NULL, activity->bytes,
                                                activity->since, now});
    activity->bytes = 0;
    activity->since = now;
}

static int issue(struct sherd_io_queue *queue, struct request *request)
{
    const struct sherd_transfer *rest = &request->rest;
    if (queue->options.timeline && queue->activities[rest->writing].requests++ == 0)
        queue->activities[rest->writing].since = sherd_now();
    queue->in_flight++;
    if (queue->ring)
        sherd_ring_prepare(queue->ring, rest->writing, rest->file->fd, rest->buffer, rest->bytes,
                           rest->offset, request);
    else
        sherd_io_threads_add(queue->threads, rest->writing, rest->file->fd, rest->buffer, rest->bytes,
                             rest->offset, request);
    return queue->options.single_submit ? submit(queue) : 0;
}

static int collect_completions(struct sherd_io_queue *queue)
{
    int64_t result;
    for (struct request *request; (request = reap(queue, &result));) {
        if (queue->options.timeline)
            note_completion(queue, request->rest.writing, result);
        SHERD_TRY(account(queue, request, result));
        if (request->rest.bytes > 0) {
            SHERD_TRY(issue(queue, request));
        } else {
            request->next_free = queue->free_requests;
            queue->free_requests = request;
        }
    }
    return 0;
}

int sherd_io_queue_poll(struct sherd_io_queue *queue)
{
    SHERD_TRY(collect_completions(queue));
    bool may_issue = !queue->options.whole_batches || queue->in_flight == 0;
    while (may_issue && queue->issued < queue->added && queue->free_requests) {
        struct request *request = queue->free_requests;
        queue->free_requests = request->next_free;
        *request = (struct request){.rest = cut_next_request(queue)};
        SHERD_TRY(issue(queue, request));
    }
    return submit(queue);
}

void sherd_io_queue_sleep(struct sherd_io_queue *queue)
{
    if (queue->in_flight > 0 && queue->ring)
        sherd_ring_sleep(queue->ring);
    else if (queue->in_flight > 0)
        sherd_io_threads_sleep(queue->threads);
}

bool sherd_io_queue_register(struct sherd_io_queue *queue, char *data, int64_t bytes)
{
    return queue && queue->ring && sherd_ring_register(queue->ring, data, bytes);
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
