/* A pipeline of tiles through a few staging slots: read ahead, work on the oldest, write behind. A tile is a
   set of spans, each in memory or in a swap file; the worker sees them all as memory. */
#ifndef SHERD_OFFLOAD_STREAM_H
#define SHERD_OFFLOAD_STREAM_H

#include <stdatomic.h>

#include "offload/io_queue.h"
#include "offload/memory.h"

enum { SHERD_STREAM_LANES = 12 };

struct sherd_span {
    char *data; /* the span itself; or, with a file, its staging, which the stream sets */
    const struct sherd_file *file;
    int64_t offset, bytes; /* in the file; multiples of SHERD_PAGE */
    bool read, written;
};

struct sherd_stream_slot {
    struct sherd_span spans[SHERD_STREAM_LANES];
    int64_t outstanding;
};

struct sherd_stream {
    struct sherd_io_queue *queue; /* NULL if no span is ever in a file */
    struct sherd_region staging;
    bool registered; /* with io_uring, as pinned staging is where the lock limit allows */
    struct sherd_stream_slot *slots;
    int slot_count;
    int64_t slot_bytes;
    int64_t pushed, popped;
    _Atomic int64_t retired; /* tiles that are written; any thread may read it */
};

/* No tile has more than `slot_bytes` in files. */
int sherd_stream_init(struct sherd_stream *stream, int slot_count, int64_t slot_bytes, bool pin,
                      const struct sherd_io_options *options, struct sherd_ledger *ledger);
void sherd_stream_destroy(struct sherd_stream *stream, struct sherd_ledger *ledger);

/* Gives up an empty stream's staging, and takes it again. */
void sherd_stream_vacate(struct sherd_stream *stream, struct sherd_ledger *ledger);
void sherd_stream_occupy(struct sherd_stream *stream, struct sherd_ledger *ledger);

static inline bool sherd_stream_has_room(const struct sherd_stream *stream)
{
    return stream->pushed - stream->retired < stream->slot_count;
}

static inline bool sherd_stream_is_empty(const struct sherd_stream *stream)
{
    return stream->pushed == stream->retired;
}

/* Queues a tile's reads. It must not overlap a tile that is still to be written. */
void sherd_stream_push(struct sherd_stream *stream, const struct sherd_span spans[SHERD_STREAM_LANES]);

/* The spans of the oldest tile not yet popped, or NULL until it has been read. */
const struct sherd_span *sherd_stream_front(const struct sherd_stream *stream);

/* Queues that tile's writes. */
void sherd_stream_pop(struct sherd_stream *stream);

/* Submits what is queued, and retires the tiles that have been written. */
int sherd_stream_poll(struct sherd_stream *stream);

#endif
