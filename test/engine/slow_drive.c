#include "test/engine/slow_drive.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "offload/ring.h"
#include "test/support/harness.h"

/* Time is counted in polls, so that what overlaps does not depend on the machine. */
enum { POLLS_PER_REQUEST = 4 };

struct slow_drive slow_drive;

struct operation {
    bool writing;
    int fd;
    void *buffer, *request;
    int64_t bytes, offset;
};

struct sherd_ring {
    int depth, prepared, submitted; /* the submitted come first */
    int polls;
    uint64_t random;
    uintptr_t registered, registered_end;
    struct operation operations[];
};

static void raise_to(atomic_long *record, long value)
{
    for (long seen = *record; value > seen && !atomic_compare_exchange_weak(record, &seen, value);)
        continue;
}

int sherd_ring_create(int depth, struct sherd_ring **ring)
{
    *ring = slow_drive.forbidden ? NULL : calloc(1, sizeof **ring + (size_t)depth * sizeof(struct operation));
    if (!*ring)
        return EPERM;
    (*ring)->depth = depth;
    return 0;
}

void sherd_ring_free(struct sherd_ring *ring)
{
    free(ring);
}

bool sherd_ring_register(struct sherd_ring *ring, char *data, int64_t bytes)
{
    ring->registered = (uintptr_t)data;
    ring->registered_end = ring->registered + (uintptr_t)bytes;
    return data != NULL;
}

void sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                        int64_t offset, void *request)
{
    if (ring->prepared == ring->depth)
        abort();
    ring->operations[ring->prepared++] = (struct operation){writing, fd, buffer, request, bytes, offset};
    slow_drive.requests++;
    slow_drive.registered_requests +=
        (uintptr_t)buffer >= ring->registered && (uintptr_t)buffer < ring->registered_end;
    raise_to(&slow_drive.largest_request, bytes);
}

int sherd_ring_submit(struct sherd_ring *ring)
{
    raise_to(&slow_drive.deepest_queue, ring->prepared);
    raise_to(&slow_drive.largest_batch, ring->prepared - ring->submitted);
    slow_drive.overtaking_batches += ring->submitted > 0 && ring->prepared > ring->submitted;
    for (; ring->submitted < ring->prepared; ring->submitted++)
        slow_drive.in_flight[ring->operations[ring->submitted].writing]++;
    return 0;
}

void *sherd_ring_reap(struct sherd_ring *ring, int64_t *result)
{
    if (ring->submitted == 0 || ++ring->polls % POLLS_PER_REQUEST ||
        (slow_drive.rationed && slow_drive.ration <= 0))
        return NULL;
    int index = slow_drive.shuffles ? (int)(test_random(&ring->random) % (uint64_t)ring->submitted) : 0;
    struct operation op = ring->operations[index];
    ring->submitted--;
    memmove(ring->operations + index, ring->operations + index + 1,
            (size_t)(--ring->prepared - index) * sizeof op);
    ssize_t moved = op.writing ? pwrite(op.fd, op.buffer, (size_t)op.bytes, op.offset)
                               : pread(op.fd, op.buffer, (size_t)op.bytes, op.offset);
    *result = moved < 0 ? -errno : moved;
    slow_drive.in_flight[op.writing]--;
    slow_drive.ration--;
    return op.request;
}

void sherd_ring_sleep(struct sherd_ring *ring)
{
    (void)ring;
    sched_yield();
}
