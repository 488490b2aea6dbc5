/* pread and pwrite on a few threads, for nodes that forbid io_uring; the calls mirror those of ring.h. With
   no threads, each request runs when it is added. */
#ifndef SHERD_OFFLOAD_IO_THREADS_H
#define SHERD_OFFLOAD_IO_THREADS_H

#include <stdbool.h>
#include <stdint.h>

struct sherd_io_threads;

/* It makes do with fewer threads if no more can be started. */
int sherd_io_threads_create(int depth, int threads, struct sherd_io_threads **pool);

/* No request may be in flight. */
void sherd_io_threads_free(struct sherd_io_threads *pool);

void sherd_io_threads_add(struct sherd_io_threads *pool, bool writing, int fd, void *buffer, int64_t bytes,
                          int64_t offset, void *request);
void *sherd_io_threads_reap(struct sherd_io_threads *pool, int64_t *result);
void sherd_io_threads_sleep(struct sherd_io_threads *pool);

#endif
