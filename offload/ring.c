#include "config.h"

#include "offload/ring.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SLEEP_MILLISECONDS = 10 };

struct sherd_ring {
    struct io_uring uring;
    uintptr_t registered, registered_end;
    pthread_t submitter; /* the latest */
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

/* Older kernels let them run on other ranks' cores. Each submitting thread has its own, and is known to the
   kernel only once it has tried to submit; here liburing has given the kernel nothing new yet. */
static void keep_kernel_threads_at_home(struct sherd_ring *ring)
{
    ring->submitter = pthread_self();
#ifdef HAVE_IO_URING_REGISTER_IOWQ_AFF
    cpu_set_t cpus;
    syscall(SYS_io_uring_enter, ring->uring.ring_fd, 1, 0, 0, NULL, 0L);
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        io_uring_register_iowq_aff(&ring->uring, sizeof cpus, &cpus);
#endif
}

int sherd_ring_create(int depth, struct sherd_ring **ring)
{
    struct sherd_ring *created = calloc(1, sizeof *created);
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
    keep_kernel_threads_at_home(created);
    *ring = created;
    return 0;
}

void sherd_ring_free(struct sherd_ring *ring)
{
    io_uring_queue_exit(&ring->uring);
    free(ring);
}

bool sherd_ring_register(struct sherd_ring *ring, char *data, int64_t bytes)
{
    if (ring->registered)
        io_uring_unregister_buffers(&ring->uring);
    bool done = data && io_uring_register_buffers(&ring->uring, &(struct iovec){data, (size_t)bytes}, 1) == 0;
    ring->registered = done ? (uintptr_t)data : 0;
    ring->registered_end = done ? (uintptr_t)(data + bytes) : 0;
    return done;
}

void sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                        int64_t offset, void *request)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    bool fixed =
        (uintptr_t)buffer >= ring->registered && (uintptr_t)buffer + (uintptr_t)bytes <= ring->registered_end;
    if (fixed && writing)
        io_uring_prep_write_fixed(entry, fd, buffer, (unsigned)bytes, (uint64_t)offset, 0);
    else if (fixed)
        io_uring_prep_read_fixed(entry, fd, buffer, (unsigned)bytes, (uint64_t)offset, 0);
    else if (writing)
        io_uring_prep_write(entry, fd, buffer, (unsigned)bytes, (uint64_t)offset);
    else
        io_uring_prep_read(entry, fd, buffer, (unsigned)bytes, (uint64_t)offset);
    io_uring_sqe_set_data(entry, request);
}

int sherd_ring_submit(struct sherd_ring *ring)
{
    if (!io_uring_sq_ready(&ring->uring))
        return 0;
    if (!pthread_equal(ring->submitter, pthread_self()))
        keep_kernel_threads_at_home(ring);
    int result = io_uring_submit(&ring->uring);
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
