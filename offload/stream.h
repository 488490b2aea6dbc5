/* A pipeline of tiles through a few staging slots: read ahead, work on the oldest, write behind. A tile is a
   set of spans, each in host memory, on the device or in a swap file. The worker sees them all as host
   memory; or, for a tile that it pushes to the device, as memory that kernels in SHERD_QUEUE_COMPUTE may use.
 */
#ifndef SHERD_OFFLOAD_STREAM_H
#define SHERD_OFFLOAD_STREAM_H

#include <stdatomic.h>

#include "offload/io_queue.h"
#include "offload/memory.h"

enum { SHERD_STREAM_LANES = 12 };

struct sherd_span {
    char *data; /* the span itself; or, if the worker cannot reach that, its staging, which the stream sets */
    const struct sherd_file *file;
    int64_t offset, bytes; /* in a file, multiples of the page size */
    int64_t lead;          /* the first bytes, which are there only to reach a page boundary */
    bool read, written;
    bool on_device;
    char *across; /* set by the stream: where the span is on the other side of the bus, or NULL */
};

struct sherd_stream_slot {
    struct sherd_span spans[SHERD_STREAM_LANES];
    int64_t outstanding;
    char *borrowed;                     /* its staging on the device, if that is not the stream's own */
    bool on_device, crosses, has_files; /* the tile */
    struct sherd_event copied;          /* after the latest copy to or from the slot */
    bool awaits_copy;                   /* the popped tile cannot go on before that */
};

/* How a stream uses the device. */
struct sherd_crossing {
    int64_t slot_bytes;  /* of staging there, measured as on the host */
    int borrowing_slots; /* the last, which get theirs from sherd_stream_borrow */
    enum sherd_queue to_device, to_host;
    bool hurries;   /* a tile without files retires once its copies to the host are queued */
    bool gives_way; /* its copies to the device wait for those that other queues have so far */
};

struct sherd_stream {
    struct sherd_io_queue *queue; /* NULL if no span is ever in a file */
    struct sherd_device *device;  /* NULL if none is ever on one */
    struct sherd_region staging, device_staging;
    bool registered; /* with io_uring, as pinned staging is where the lock limit allows */
    struct sherd_stream_slot *slots;
    int slot_count;
    int64_t slot_bytes;
    struct sherd_crossing crossing;
    int64_t pushed, arrived, popped, departed; /* tiles arrive from files, and depart for them */
    _Atomic int64_t retired;                   /* tiles that are written; any thread may read it */
};

/* No tile needs more than `slot_bytes` of host staging, with each span rounded up to a page. Without
   `options` there are no files. */
int sherd_stream_init(struct sherd_stream *stream, int slot_count, int64_t slot_bytes, bool pin,
                      const struct sherd_io_options *options, struct sherd_ledger *ledger);
void sherd_stream_destroy(struct sherd_stream *stream, struct sherd_ledger *ledger);

/* Makes room for tiles that are pushed to the device. */
int sherd_stream_extend(struct sherd_stream *stream, struct sherd_crossing crossing,
                        struct sherd_ledger *ledger);

/* Gives the borrowing slots of an empty stream as much of each region in turn as fills whole slots. */
void sherd_stream_borrow(struct sherd_stream *stream, const struct sherd_region *regions);

/* Gives up an empty stream's staging, and takes it again. */
void sherd_stream_vacate(struct sherd_stream *stream, struct sherd_ledger *ledger);
int sherd_stream_occupy(struct sherd_stream *stream, struct sherd_ledger *ledger);

static inline bool sherd_stream_has_room(const struct sherd_stream *stream)
{
    return stream->pushed - stream->retired < stream->slot_count;
}

static inline bool sherd_stream_is_empty(const struct sherd_stream *stream)
{
    return stream->pushed == stream->retired;
}

/* Queues a tile's reads. It must not overlap a tile that is still to be written. */
void sherd_stream_push_to(struct sherd_stream *stream, const struct sherd_span spans[SHERD_STREAM_LANES],
                          bool to_device);

static inline void sherd_stream_push(struct sherd_stream *stream,
                                     const struct sherd_span spans[SHERD_STREAM_LANES])
{
    sherd_stream_push_to(stream, spans, false);
}

/* Whether the latest tile that was pushed has anything to be brought from a file or across the bus. */
bool sherd_stream_reads_latest(const struct sherd_stream *stream);

/* The spans of the oldest tile not yet popped, or NULL until it has been read. */
const struct sherd_span *sherd_stream_front(const struct sherd_stream *stream);

/* Queues that tile's writes. */
void sherd_stream_pop(struct sherd_stream *stream);

/* Pops a tile in host memory that the device is reading until `event`. */
void sherd_stream_pop_after(struct sherd_stream *stream, struct sherd_event event);

/* Submits what is queued, and retires the tiles that have been written. */
int sherd_stream_poll(struct sherd_stream *stream);

/* Sleeps until a transfer may have completed. */
void sherd_stream_sleep(struct sherd_stream *stream);

#endif
