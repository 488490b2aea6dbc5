/* The little that we need of io_uring. In a build without liburing no ring can be created. */
#ifndef SHERD_OFFLOAD_RING_H
#define SHERD_OFFLOAD_RING_H

#include <stdbool.h>
#include <stdint.h>

struct sherd_ring;

/* Returns 0 or an errno value. Only trying tells whether a kernel, container or site allows it. */
int sherd_ring_create(int depth, struct sherd_ring **ring);
void sherd_ring_free(struct sherd_ring *ring);

/* Registers the memory that most requests will use, which pins it and saves the kernel work on each; NULL
   undoes that. Returns false if the lock limit does not allow it. No request may be in flight. */
bool sherd_ring_register(struct sherd_ring *ring, char *data, int64_t bytes);

/* No more than `depth` requests may be prepared or in flight. */
void sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                        int64_t offset, void *request);

/* Returns 0 or an errno value. What the kernel cannot take now goes with the next call. */
int sherd_ring_submit(struct sherd_ring *ring);

/* A completed request, with its count of bytes or negated errno; or NULL. */
void *sherd_ring_reap(struct sherd_ring *ring, int64_t *result);

/* Until a completion, or for some milliseconds. */
void sherd_ring_sleep(struct sherd_ring *ring);

#endif
