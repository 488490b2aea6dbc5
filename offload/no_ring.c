/* Stands in for ring.c in a build without liburing. No ring exists, so only the first call is ever made. */
#include <errno.h>
#include <stddef.h>

#include "offload/ring.h"

int sherd_ring_create(int depth, struct sherd_ring **ring)
{
    (void)depth, (void)ring;
    return ENOPKG;
}

void sherd_ring_free(struct sherd_ring *ring)
{
    (void)ring;
}

bool sherd_ring_register(struct sherd_ring *ring, char *data, int64_t bytes)
{
    (void)ring, (void)data, (void)bytes;
    return false;
}

void sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                        int64_t offset, void *request)
{
    (void)ring, (void)writing, (void)fd, (void)buffer, (void)bytes, (void)offset, (void)request;
}

int sherd_ring_submit(struct sherd_ring *ring)
{
    (void)ring;
    return ENOPKG;
}

void *sherd_ring_reap(struct sherd_ring *ring, int64_t *result)
{
    (void)ring, (void)result;
    return NULL;
}

void sherd_ring_sleep(struct sherd_ring *ring)
{
    (void)ring;
}
