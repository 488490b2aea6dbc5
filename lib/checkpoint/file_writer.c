#include "lib/checkpoint/file_writer.h"

#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "lib/plan/file_buffers.h"

/* Small enough to be hashed while the copy is still in the cache. */
enum { MOST_BYTES_PER_PUT = 256 << 10 };

int sherd_file_writer_open(struct sherd_file_writer *writer, struct sherd_storage *storage)
{
    *writer = (struct sherd_file_writer){.ledger = &storage->ledger, .hash = XXH3_createState()};
    if (!writer->hash)
        return SHERD_OUT_OF_MEMORY();
    struct sherd_stream_plan buffers = sherd_plan_file_stream(storage->plan);
    return sherd_stream_init(&writer->stream, buffers.slots, buffers.slot_bytes, false, &storage->io,
                             writer->ledger);
}

int sherd_file_writer_begin(struct sherd_file_writer *writer, const char *folder, const char *name,
                            int64_t size)
{
    struct sherd_output_file *output = &writer->output;
    SHERD_TRY(sherd_output_create(output, folder, name));
    SHERD_TRY(sherd_output_reserve(output, sherd_round_up(size, sherd_page_size())));
    writer->file = (struct sherd_file){
        .fd = output->descriptor, .bytes = size, .kind = "the shard", .path = output->path};
    writer->direct = sherd_try_direct_io(output->descriptor);
    writer->first_tile = writer->stream.pushed;
    writer->taken = writer->flushed = 0;
    XXH3_64bits_reset(writer->hash);
    return 0;
}

void sherd_file_writer_close(struct sherd_file_writer *writer)
{
    sherd_stream_destroy(&writer->stream, writer->ledger);
    sherd_output_close(&writer->output, false, SHERD_ERR_STATE);
    XXH3_freeState(writer->hash);
    *writer = (struct sherd_file_writer){0};
}

/* The buffer for the next byte, or NULL. */
static const struct sherd_span *current_buffer(struct sherd_file_writer *writer)
{
    struct sherd_stream *stream = &writer->stream;
    if (stream->popped == stream->pushed && sherd_stream_has_room(stream)) {
        int64_t left = sherd_round_up(writer->file.bytes - writer->taken, sherd_page_size());
        struct sherd_span spans[SHERD_STREAM_LANES] = {{.file = &writer->file,
                                                        .offset = writer->taken,
                                                        .bytes = sherd_min(left, stream->slot_bytes),
                                                        .written = true}};
        sherd_stream_push(stream, spans);
    }
    return sherd_stream_front(stream);
}

int64_t sherd_file_writer_put(struct sherd_file_writer *writer, const char *bytes, int64_t size)
{
    const struct sherd_span *buffer = current_buffer(writer);
    if (!buffer)
        return 0;
    int64_t used = writer->taken - buffer->offset;
    size = sherd_min(sherd_min(size, MOST_BYTES_PER_PUT), buffer->bytes - used);
    memcpy(buffer->data + used, bytes, (size_t)size);
    XXH3_64bits_update(writer->hash, buffer->data + used, (size_t)size);
    writer->taken += size;
    if (used + size == buffer->bytes || writer->taken == writer->file.bytes)
        sherd_stream_pop(&writer->stream);
    return size;
}

int sherd_file_writer_poll(struct sherd_file_writer *writer)
{
    SHERD_TRY(sherd_stream_poll(&writer->stream));
    /* Otherwise the page cache would leave all the work to the final sync, which answers no other rank. */
    int64_t written = (writer->stream.retired - writer->first_tile) * writer->stream.slot_bytes;
    if (!writer->direct && written > writer->flushed) {
        sync_file_range(writer->file.fd, writer->flushed, written - writer->flushed, SYNC_FILE_RANGE_WRITE);
        writer->flushed = written;
    }
    return 0;
}

int sherd_file_writer_finish(struct sherd_file_writer *writer, uint64_t *checksum)
{
    *checksum = XXH3_64bits_digest(writer->hash);
    /* The last write was a whole page. */
    return sherd_output_close(&writer->output, true,
                              sherd_output_resize(&writer->output, writer->file.bytes));
}
