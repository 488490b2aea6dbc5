#include "offload/stream.h"

#include <time.h>

#include "base/alloc.h"
#include "base/arith.h"

/* A fraction of the time that a tile takes to cross the bus. */
enum { COPY_NANOSECONDS = 20000 };

int sherd_stream_init(struct sherd_stream *stream, int slot_count, int64_t slot_bytes, bool pin,
                      const struct sherd_io_options *options, struct sherd_ledger *ledger)
{
    stream->device = ledger ? ledger->device : NULL;
    stream->crossing =
        (struct sherd_crossing){.to_device = SHERD_QUEUE_TO_DEVICE, .to_host = SHERD_QUEUE_TO_HOST};
    stream->slot_count = slot_count;
    stream->slot_bytes = slot_bytes;
    SHERD_TRY(SHERD_ALLOCATE(stream->slots, slot_count));
    if (slot_bytes == 0)
        return 0;
    SHERD_TRY(sherd_region_map(&stream->staging, slot_count * slot_bytes, pin, ledger));
    if (options)
        SHERD_TRY(sherd_io_queue_create(options, slot_count * SHERD_STREAM_LANES, &stream->queue));
    return sherd_stream_occupy(stream, ledger);
}

int sherd_stream_extend(struct sherd_stream *stream, struct sherd_crossing crossing,
                        struct sherd_ledger *ledger)
{
    int64_t bytes = (stream->slot_count - crossing.borrowing_slots) * crossing.slot_bytes;
    stream->crossing = crossing;
    return bytes > 0 ? sherd_region_map_device(&stream->device_staging, bytes, ledger) : 0;
}

void sherd_stream_borrow(struct sherd_stream *stream, const struct sherd_region *regions)
{
    int64_t used = 0;
    for (int slot = stream->slot_count - stream->crossing.borrowing_slots; slot < stream->slot_count;
         slot++) {
        for (; used + stream->crossing.slot_bytes > regions->bytes; used = 0)
            regions++;
        stream->slots[slot].borrowed = regions->data + used;
        used += stream->crossing.slot_bytes;
    }
}

void sherd_stream_vacate(struct sherd_stream *stream, struct sherd_ledger *ledger)
{
    /* The kernel would go on using the old pages. */
    stream->registered = sherd_io_queue_register(stream->queue, NULL, 0);
    sherd_region_vacate(&stream->staging, ledger);
    sherd_region_vacate(&stream->device_staging, ledger);
}

int sherd_stream_occupy(struct sherd_stream *stream, struct sherd_ledger *ledger)
{
    SHERD_TRY(sherd_region_occupy(&stream->staging, ledger));
    if (stream->staging.pinned && !stream->registered)
        stream->registered =
            sherd_io_queue_register(stream->queue, stream->staging.data, stream->staging.bytes);
    return sherd_region_occupy(&stream->device_staging, ledger);
}

void sherd_stream_destroy(struct sherd_stream *stream, struct sherd_ledger *ledger)
{
    sherd_device_drain(stream->device);
    if (sherd_io_queue_free(stream->queue))
        sherd_region_unmap(&stream->staging, ledger);
    sherd_region_unmap(&stream->device_staging, ledger);
    free(stream->slots);
    *stream = (struct sherd_stream){0};
}

static struct sherd_stream_slot *slot_of(const struct sherd_stream *stream, int64_t tile)
{
    return &stream->slots[tile % stream->slot_count];
}

/* ---- The two kinds of transfer ---- */

static void queue_transfers(struct sherd_stream *stream, struct sherd_stream_slot *slot, bool writing)
{
    for (const struct sherd_span *span = slot->spans; span < slot->spans + SHERD_STREAM_LANES; span++)
        if (span->file && span->bytes > 0 && (writing ? span->written : span->read))
            sherd_io_queue_add(stream->queue,
                               &(struct sherd_transfer){.file = span->file,
                                                        .offset = span->offset,
                                                        .bytes = span->bytes,
                                                        .buffer = span->across ? span->across : span->data,
                                                        .writing = writing,
                                                        .outstanding = &slot->outstanding});
}

/* What leaves the device follows the kernels so far; what goes there, the slot's earlier copies. */
static void queue_copies(struct sherd_stream *stream, struct sherd_stream_slot *slot, bool writing)
{
    struct sherd_device *device = stream->device;
    bool leaves = slot->on_device == writing;
    enum sherd_queue queue = leaves ? stream->crossing.to_host : stream->crossing.to_device;
    sherd_device_follow(device, queue,
                        leaves ? sherd_device_record(device, SHERD_QUEUE_COMPUTE) : slot->copied);
    if (!leaves && stream->crossing.gives_way)
        sherd_device_give_way(device, queue);
    for (const struct sherd_span *span = slot->spans; span < slot->spans + SHERD_STREAM_LANES; span++)
        if (span->across && (writing ? span->written : span->read))
            sherd_device_copy(device, queue, writing ? span->across : span->data,
                              writing ? span->data : span->across, span->bytes);
    slot->copied = sherd_device_record(device, queue);
}

/* ---- A tile's way ---- */

static char *take_staging(char **room, int64_t bytes)
{
    char *taken = *room;
    *room += sherd_round_up(bytes, sherd_page_size());
    return taken;
}

static char *room_in(const struct sherd_region *staging, int64_t offset)
{
    return staging->data ? staging->data + offset : NULL;
}

void sherd_stream_push_to(struct sherd_stream *stream, const struct sherd_span spans[SHERD_STREAM_LANES],
                          bool to_device)
{
    int64_t index = stream->pushed++ % stream->slot_count;
    struct sherd_stream_slot *slot = &stream->slots[index];
    char *on_host = room_in(&stream->staging, index * stream->slot_bytes);
    char *on_device = slot->borrowed ? slot->borrowed
                                     : room_in(&stream->device_staging, index * stream->crossing.slot_bytes);
    slot->on_device = to_device;
    slot->crosses = slot->has_files = false;
    for (int lane = 0; lane < SHERD_STREAM_LANES; lane++) {
        struct sherd_span *span = &slot->spans[lane];
        *span = spans[lane];
        if (span->file && span->bytes > 0) {
            span->data = take_staging(&on_host, span->bytes);
            slot->has_files = true;
        }
        if (span->on_device != to_device && span->bytes > 0) {
            span->across = span->data;
            span->data = take_staging(to_device ? &on_device : &on_host, span->bytes);
            slot->crosses = true;
        }
    }
    queue_transfers(stream, slot, false);
    if (slot->crosses && !to_device && sherd_stream_reads_latest(stream))
        queue_copies(stream, slot, false);
}

bool sherd_stream_reads_latest(const struct sherd_stream *stream)
{
    const struct sherd_span *spans = slot_of(stream, stream->pushed - 1)->spans;
    for (const struct sherd_span *span = spans; span < spans + SHERD_STREAM_LANES; span++)
        if (span->read && span->bytes > 0 && (span->file || span->across))
            return true;
    return false;
}

static void arrive(struct sherd_stream *stream)
{
    for (stream->arrived = sherd_max(stream->arrived, stream->popped); stream->arrived < stream->pushed;
         stream->arrived++) {
        struct sherd_stream_slot *slot = slot_of(stream, stream->arrived);
        if (slot->outstanding > 0)
            return;
        if (slot->crosses && slot->on_device)
            queue_copies(stream, slot, false);
    }
}

const struct sherd_span *sherd_stream_front(const struct sherd_stream *stream)
{
    const struct sherd_stream_slot *slot = slot_of(stream, stream->popped);
    if (stream->popped == stream->pushed || slot->outstanding > 0)
        return NULL;
    if (!slot->crosses)
        return slot->spans;
    if (!slot->on_device)
        return sherd_device_reached(stream->device, slot->copied) ? slot->spans : NULL;
    if (stream->arrived <= stream->popped)
        return NULL;
    sherd_device_follow(stream->device, SHERD_QUEUE_COMPUTE, slot->copied);
    return slot->spans;
}

static void depart(struct sherd_stream *stream)
{
    for (; stream->departed < stream->popped; stream->departed++) {
        struct sherd_stream_slot *slot = slot_of(stream, stream->departed);
        if (slot->awaits_copy && !sherd_device_reached(stream->device, slot->copied))
            return;
        queue_transfers(stream, slot, true);
    }
}

static void retire(struct sherd_stream *stream)
{
    while (stream->retired < stream->departed && slot_of(stream, stream->retired)->outstanding == 0)
        stream->retired++;
}

void sherd_stream_pop(struct sherd_stream *stream)
{
    struct sherd_stream_slot *slot = slot_of(stream, stream->popped++);
    if (slot->crosses)
        queue_copies(stream, slot, true);
    slot->awaits_copy = slot->crosses && (slot->has_files || !stream->crossing.hurries);
    depart(stream);
    retire(stream);
}

void sherd_stream_pop_after(struct sherd_stream *stream, struct sherd_event event)
{
    struct sherd_stream_slot *slot = slot_of(stream, stream->popped++);
    slot->copied = event;
    slot->awaits_copy = true;
    depart(stream);
    retire(stream);
}

int sherd_stream_poll(struct sherd_stream *stream)
{
    depart(stream);
    if (stream->queue && !sherd_stream_is_empty(stream))
        SHERD_TRY(sherd_io_queue_poll(stream->queue));
    arrive(stream);
    retire(stream);
    return sherd_device_status(stream->device);
}

void sherd_stream_sleep(struct sherd_stream *stream)
{
    if (stream->device)
        nanosleep(&(struct timespec){.tv_nsec = COPY_NANOSECONDS}, NULL);
    else if (stream->queue)
        sherd_io_queue_sleep(stream->queue);
}
