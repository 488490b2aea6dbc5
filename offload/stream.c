#include "offload/stream.h"

#include "base/alloc.h"

int sherd_stream_init(struct sherd_stream *stream, int slot_count, int64_t slot_bytes, bool pin,
                      const struct sherd_io_options *options, struct sherd_ledger *ledger)
{
    stream->slot_count = slot_count;
    stream->slot_bytes = slot_bytes;
    SHERD_TRY(SHERD_ALLOCATE(stream->slots, slot_count));
    if (slot_bytes == 0)
        return 0;
    SHERD_TRY(sherd_region_map(&stream->staging, slot_count * slot_bytes, pin, ledger));
    SHERD_TRY(sherd_io_queue_create(options, slot_count * SHERD_STREAM_LANES, &stream->queue));
    sherd_stream_occupy(stream, ledger);
    return 0;
}

void sherd_stream_vacate(struct sherd_stream *stream, struct sherd_ledger *ledger)
{
    /* The kernel would go on using the old pages. */
    stream->registered = sherd_io_queue_register(stream->queue, NULL, 0);
    sherd_region_vacate(&stream->staging, ledger);
}

void sherd_stream_occupy(struct sherd_stream *stream, struct sherd_ledger *ledger)
{
    sherd_region_occupy(&stream->staging, ledger);
    if (stream->staging.pinned && !stream->registered)
        stream->registered =
            sherd_io_queue_register(stream->queue, stream->staging.data, stream->staging.bytes);
}

void sherd_stream_destroy(struct sherd_stream *stream, struct sherd_ledger *ledger)
{
    if (sherd_io_queue_free(stream->queue))
        sherd_region_unmap(&stream->staging, ledger);
    free(stream->slots);
    *stream = (struct sherd_stream){0};
}

static struct sherd_stream_slot *slot_of(const struct sherd_stream *stream, int64_t tile)
{
    return &stream->slots[tile % stream->slot_count];
}

static void queue_transfers(struct sherd_stream *stream, struct sherd_stream_slot *slot, bool writing)
{
    for (const struct sherd_span *span = slot->spans; span < slot->spans + SHERD_STREAM_LANES; span++)
        if (span->file && span->bytes > 0 && (writing ? span->written : span->read))
            sherd_io_queue_add(stream->queue, &(struct sherd_transfer){.file = span->file,
                                                                       .offset = span->offset,
                                                                       .bytes = span->bytes,
                                                                       .buffer = span->data,
                                                                       .writing = writing,
                                                                       .outstanding = &slot->outstanding});
}

void sherd_stream_push(struct sherd_stream *stream, const struct sherd_span spans[SHERD_STREAM_LANES])
{
    struct sherd_stream_slot *slot = slot_of(stream, stream->pushed);
    int64_t staged = stream->pushed++ % stream->slot_count * stream->slot_bytes;
    for (int lane = 0; lane < SHERD_STREAM_LANES; lane++) {
        slot->spans[lane] = spans[lane];
        if (spans[lane].file && spans[lane].bytes > 0) {
            slot->spans[lane].data = stream->staging.data + staged;
            staged += spans[lane].bytes;
        }
    }
    queue_transfers(stream, slot, false);
}

const struct sherd_span *sherd_stream_front(const struct sherd_stream *stream)
{
    const struct sherd_stream_slot *slot = slot_of(stream, stream->popped);
    return stream->popped < stream->pushed && slot->outstanding == 0 ? slot->spans : NULL;
}

static void retire(struct sherd_stream *stream)
{
    while (stream->retired < stream->popped && slot_of(stream, stream->retired)->outstanding == 0)
        stream->retired++;
}

void sherd_stream_pop(struct sherd_stream *stream)
{
    queue_transfers(stream, slot_of(stream, stream->popped++), true);
    retire(stream);
}

int sherd_stream_poll(struct sherd_stream *stream)
{
    if (stream->queue && !sherd_stream_is_empty(stream))
        SHERD_TRY(sherd_io_queue_poll(stream->queue));
    retire(stream);
    return 0;
}
