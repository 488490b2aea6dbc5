#include "lib/checkpoint/extent_reader.h"

#include <fcntl.h>
#include <string.h>

#include "lib/checkpoint/names.h"
#include "lib/checkpoint/presence.h"

int sherd_extent_reader_open(struct sherd_extent_reader *reader, const struct sherd_manifest *manifest,
                             struct sherd_extents extents, struct sherd_storage *storage, int slots)
{
    *reader = (struct sherd_extent_reader){.manifest = manifest,
                                           .group = storage ? storage->context->group : NULL,
                                           .ledger = storage ? &storage->ledger : &reader->own_ledger,
                                           .next = extents.items,
                                           .end = extents.items ? extents.items + extents.count : NULL};
    struct sherd_stream_plan buffers = sherd_plan_file_stream(storage ? storage->plan : NULL);
    struct sherd_io_options io = {.depth = slots, .request_bytes = buffers.slot_bytes};
    return sherd_stream_init(&reader->stream, slots, buffers.slot_bytes, false, storage ? &storage->io : &io,
                             reader->ledger);
}

void sherd_extent_reader_close(struct sherd_extent_reader *reader)
{
    sherd_stream_destroy(&reader->stream, reader->ledger);
    for (int i = 0; i < SHERD_FILE_SLOTS; i++)
        sherd_input_close(&reader->shards[i].input);
    *reader = (struct sherd_extent_reader){0};
}

/* That shard if it is open, or else the one that has been unused longest. */
static struct sherd_open_shard *place_for(struct sherd_extent_reader *reader, int number)
{
    struct sherd_open_shard *oldest = reader->shards;
    for (struct sherd_open_shard *shard = oldest; shard < reader->shards + SHERD_FILE_SLOTS; shard++) {
        if (shard->last_use > 0 && shard->number == number)
            return shard;
        oldest = shard->last_use < oldest->last_use ? shard : oldest;
    }
    return oldest;
}

/* The stream has room, so no slot still uses the oldest file. */
static int open_shard(struct sherd_extent_reader *reader, int number, const struct sherd_file **file)
{
    struct sherd_open_shard *shard = place_for(reader, number);
    if (shard->last_use == 0 || shard->number != number) {
        const struct sherd_manifest *manifest = reader->manifest;
        sherd_input_close(&shard->input);
        SHERD_TRY(sherd_input_open(&shard->input, reader->manifest->folder,
                                   sherd_shard_name(manifest->id, number).text));
        if (!sherd_try_direct_io(shard->input.descriptor))
            fcntl(shard->input.descriptor, F_SETFL, 0); /* it was opened with O_NONBLOCK */
        shard->number = number;
        shard->file = (struct sherd_file){.fd = shard->input.descriptor,
                                          .bytes = manifest->shards[number].bytes,
                                          .kind = "the shard",
                                          .path = shard->input.path};
    }
    shard->last_use = reader->stream.pushed + 1;
    *file = &shard->file;
    return 0;
}

static int read_ahead(struct sherd_extent_reader *reader)
{
    struct sherd_stream *stream = &reader->stream;
    int64_t page = sherd_page_size();
    while (reader->next != reader->end && sherd_stream_has_room(stream)) {
        if (reader->next->is_far) {
            reader->next++;
            continue;
        }
        struct sherd_range rest = {reader->next->bytes.first + reader->requested, reader->next->bytes.end};
        struct sherd_span spans[SHERD_STREAM_LANES] = {{.offset = rest.first / page * page, .read = true}};
        struct sherd_range part = {rest.first, sherd_min(rest.end, spans->offset + stream->slot_bytes)};
        spans->bytes = sherd_round_up(part.end, page) - spans->offset;
        SHERD_TRY(open_shard(reader, reader->next->shard, &spans->file));
        reader->unread[stream->pushed % SHERD_FILE_SLOTS] = part;
        sherd_stream_push(stream, spans);

        reader->requested = part.end == rest.end ? 0 : part.end - reader->next->bytes.first;
        reader->next += part.end == rest.end;
    }
    return sherd_stream_poll(stream);
}

static struct sherd_range *unread_in_front(struct sherd_extent_reader *reader)
{
    return &reader->unread[reader->stream.popped % SHERD_FILE_SLOTS];
}

/* Gives up the slot that has been delivered, if any, and waits for the next. */
static int advance(struct sherd_extent_reader *reader)
{
    struct sherd_stream *stream = &reader->stream;
    if (!sherd_stream_is_empty(stream))
        sherd_stream_pop(stream);
    SHERD_TRY(read_ahead(reader));
    if (sherd_stream_is_empty(stream))
        return SHERD_FAIL(SHERD_ERR_STATE, "more is read from %s than was located", reader->manifest->folder);
    for (struct sherd_wait wait = {0}; !sherd_stream_front(stream);) {
        sherd_io_queue_sleep(stream->queue);
        SHERD_TRY(sherd_stream_poll(stream));
        SHERD_TRY(reader->group ? sherd_group_wait(reader->group, &wait) : 0);
    }
    return sherd_stay_present(reader->group);
}

int sherd_extent_reader_lend(struct sherd_extent_reader *reader, const char **bytes, int64_t *size)
{
    if (sherd_range_size(*unread_in_front(reader)) == 0)
        SHERD_TRY(advance(reader));
    const struct sherd_span *span = sherd_stream_front(&reader->stream);
    struct sherd_range *unread = unread_in_front(reader);
    *bytes = span->data + (unread->first - span->offset);
    *size = sherd_min(*size, sherd_range_size(*unread));
    unread->first += *size;
    return 0;
}

int sherd_extent_reader_copy(struct sherd_extent_reader *reader, void *bytes, int64_t size)
{
    for (int64_t done = 0; done < size;) {
        const char *lent;
        int64_t part = size - done;
        SHERD_TRY(sherd_extent_reader_lend(reader, &lent, &part));
        memcpy((char *)bytes + done, lent, (size_t)part);
        done += part;
    }
    return 0;
}
