#include "offload/ring.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>

enum { SLEEP_MILLISECONDS = 10 };

struct sherd_ring {
    struct io_uring uring;
};

/* Kernels before 5.6 have rings, but neither these operations nor the probe. */
static bool can_read_and_write(struct io_uring *uring)
{
    struct io_uring_probe *probe = io_uring_get_probe_ring(uring);
    bool able = probe && io_uring_opcode_supported(probe, IORING_OP_READ) &&
                io_uring_opcode_supported(probe, IORING_OP_WRITE);
    io_uring_free_probe(probe);
    return able;
}

int sherd_ring_create(int depth, struct sherd_ring **ring)
{
    struct sherd_ring *created = malloc(sizeof *created);
    if (!created)
        return ENOMEM;
    int error = -io_uring_queue_init((unsigned)depth, &created->uring, 0);
    if (error) {
        free(created);
        return error;
    }
    if (!can_read_and_write(&created->uring)) {
        sherd_ring_free(created);
        return EOPNOTSUPP;
    }
    *ring = created;
    return 0;
}

void sherd_ring_free(struct sherd_ring *ring)
{
    io_uring_queue_exit(&ring->uring);
    free(ring);
}

void sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                        int64_t offset, void *request)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    if (writing)
        io_uring_prep_write(entry, fd, buffer, (unsigned)bytes, (uint64_t)offset);
    else
        io_uring_prep_read(entry, fd, buffer, (unsigned)bytes, (uint64_t)offset);
    io_uring_sqe_set_data(entry, request);
}

int sherd_ring_submit(struct sherd_ring *ring)
{
    int result = io_uring_sq_ready(&ring->uring) ? io_uring_submit(&ring->uring) : 0;
    return result >= 0 || result == -EAGAIN || result == -EBUSY || result == -EINTR ? 0 : -result;
}

void *sherd_ring_reap(struct sherd_ring *ring, int64_t *result)
{
    struct io_uring_cqe *completion;
    if (io_uring_peek_cqe(&ring->uring, &completion) != 0)
        return NULL;
    void *request = io_uring_cqe_get_data(completion);
    *result = completion->res;
    io_uring_cqe_seen(&ring->uring, completion);
    return request;
}

void sherd_ring_sleep(struct sherd_ring *ring)
{
    /* liburing's timed wait would spend a submission entry on older kernels. */
    struct pollfd completions = {.fd = ring->uring.ring_fd, .events = POLLIN};
    poll(&completions, 1, SLEEP_MILLISECONDS);
}
