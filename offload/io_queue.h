/* Asynchronous reads and writes through io_uring, or through pread and pwrite where that is forbidden.
   One thread at a time uses a queue. */
#ifndef SHERD_OFFLOAD_IO_QUEUE_H
#define SHERD_OFFLOAD_IO_QUEUE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/pages.h"
#include "base/timeline.h"

struct sherd_file {
    int fd;
    int64_t bytes;           /* a read may reach past this, to the end of that page */
    const char *kind, *path; /* for messages */
};

/* Turns on direct I/O, if the file system has it and accepts transfers of whole pages. One that refuses them
   without having said so gets the page cache back at the first refusal. */
bool sherd_try_direct_io(int fd);

struct sherd_io_queue;

struct sherd_io_options {
    int depth;             /* requests in flight */
    int64_t request_bytes; /* a multiple of the page size */
    int fallback_threads;  /* for pread and pwrite; with 0 they run inside the poll */
    bool single_submit;    /* one system call per request */
    bool whole_batches;    /* submit more only when all earlier requests have completed */

    struct sherd_timeline *timeline; /* may be NULL */
};

/* Its offset, length and buffer are multiples of the page size. */
struct sherd_transfer {
    const struct sherd_file *file;
    int64_t offset, bytes;
    char *buffer;
    bool writing;
    int64_t *outstanding; /* rises by `bytes` when queued, and falls as they complete */
};

/* At most `most_transfers` are ever outstanding. */
int sherd_io_queue_create(const struct sherd_io_options *options, int most_transfers,
                          struct sherd_io_queue **queue);

/* Waits for the requests that the kernel has, and drops the rest. Returns false if the drive does not answer,
   in which case the buffers must stay mapped. NULL is allowed. */
bool sherd_io_queue_free(struct sherd_io_queue *queue);

/* See sherd_ring_register; the queue must be idle. */
bool sherd_io_queue_register(struct sherd_io_queue *queue, char *data, int64_t bytes);

void sherd_io_queue_add(struct sherd_io_queue *queue, const struct sherd_transfer *transfer);

/* Collects completions and submits more. After a failure the queue can only be freed. */
int sherd_io_queue_poll(struct sherd_io_queue *queue);

/* Sleeps until a request completes, or for some milliseconds. */
void sherd_io_queue_sleep(struct sherd_io_queue *queue);

/* Bytes completed; any thread may ask. */
int64_t sherd_io_queue_bytes(const struct sherd_io_queue *queue, bool written);

/* Why the queue does without io_uring, or NULL. */
const char *sherd_io_queue_fallback(const struct sherd_io_queue *queue);

#endif
