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

int sherd_stream_extend(struct sherd_stream *stream, int64_t device_slot_bytes, bool hurries,
                        struct sherd_ledger *ledger)
{
    stream->device_slot_bytes = device_slot_bytes;
    stream->hurries = hurries;
    if (device_slot_bytes == 0)
        return 0;
    return sherd_region_map_device(&stream->device_staging, stream->slot_count * device_slot_bytes, ledger);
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
    enum sherd_queue queue = slot->on_device == writing ? SHERD_QUEUE_TO_HOST : SHERD_QUEUE_TO_DEVICE;
    sherd_device_follow(device, queue,
                        queue == SHERD_QUEUE_TO_HOST ? sherd_device_record(device, SHERD_QUEUE_COMPUTE)
                                                     : slot->copied);
    for (const struct sherd_span *span = slot->spans; span < slot->spans + SHERD_STREAM_LANES; span++)
        if (span->across && (writing ? span->written : span->read))
            sherd_device_copy(device, queue, writing ? span->across : span->data,
                              writing ? span->data : span->across, span->bytes);
    slot->copied = sherd_device_record(device, queue);
}

/* ---- A tile's way ---- */

static char *take_staging(const struct sherd_region *staging, int64_t *offset, int64_t bytes)
{
    char *taken = staging->data + *offset;
    *offset += sherd_round_up(bytes, sherd_page_size());
    return taken;
}

void sherd_stream_push_to(struct sherd_stream *stream, const struct sherd_span spans[SHERD_STREAM_LANES],
                          bool to_device)
{
    int64_t index = stream->pushed++ % stream->slot_count;
    int64_t on_host = index * stream->slot_bytes, on_device = index * stream->device_slot_bytes;
    struct sherd_stream_slot *slot = &stream->slots[index];
    slot->on_device = to_device;
    slot->crosses = slot->has_files = false;
    for (int lane = 0; lane < SHERD_STREAM_LANES; lane++) {
        struct sherd_span *span = &slot->spans[lane];
        *span = spans[lane];
        if (span->file && span->bytes > 0) {
            span->data = take_staging(&stream->staging, &on_host, span->bytes);
            slot->has_files = true;
        }
        if (span->on_device != to_device && span->bytes > 0) {
            span->across = span->data;
            span->data = to_device ? take_staging(&stream->device_staging, &on_device, span->bytes)
                                   : take_staging(&stream->staging, &on_host, span->bytes);
            slot->crosses = true;
        }
    }
    queue_transfers(stream, slot, false);
    if (slot->crosses && !to_device)
        queue_copies(stream, slot, false);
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
    slot->awaits_copy = slot->crosses && (slot->has_files || !stream->hurries);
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
