#include "lib/checkpoint/shard_writer.h"

#include "base/alloc.h"
#include "lib/checkpoint/names.h"

enum { MOST_BYTES_PER_STEP = 16 << 20 };

/* Lets go of the units before `position`, unless a shard that is still to come has some of them. */
static void release_units(struct sherd_shard_writer *writer, int position)
{
    for (; writer->released < position; writer->released++) {
        int unit = writer->order[writer->released];
        const struct sherd_unit_layout *layout = &writer->contents->context->plan->units[unit].layout;
        bool is_needed = false;
        for (int i = 0; i < layout->member_count; i++)
            is_needed |= layout->members[i].piece < writer->piece;
        if (!is_needed)
            writer->contents->storage->guards[unit].being_saved = false;
    }
}

static int shard_number(const struct sherd_shard_writer *writer)
{
    return sherd_shard_number(writer->contents, writer->piece, writer->contents->context->plan->rank);
}

static int begin_shard(struct sherd_shard_writer *writer, int piece)
{
    struct sherd_fragment first =
        sherd_first_fragment(writer->contents->context->plan, writer->order, piece, true);
    writer->piece = piece;
    writer->released = 0;
    release_units(writer, first.position);
    sherd_slice_reader_start(&writer->source, first);
    SHERD_TRY(sherd_shard_header_begin(&writer->header, writer->contents, writer->id, first));
    int64_t bytes = writer->header.size + writer->header.data_bytes;
    writer->records[shard_number(writer)].bytes = bytes;
    return sherd_file_writer_begin(&writer->file, writer->folder,
                                   sherd_shard_name(writer->id, shard_number(writer)).text, bytes);
}

static int end_shard(struct sherd_shard_writer *writer, bool *finished)
{
    SHERD_TRY(sherd_file_writer_finish(&writer->file, &writer->records[shard_number(writer)].checksum));
    *finished = writer->piece == 0;
    return *finished ? 0 : begin_shard(writer, writer->piece - 1);
}

int sherd_shard_writer_open(struct sherd_shard_writer *writer, const struct sherd_contents *contents,
                            const char *folder, uint64_t id, struct sherd_shard_record *records)
{
    const struct sherd_plan *plan = contents->context->plan;
    SHERD_TRY(SHERD_ALLOCATE(writer->order, plan->unit_count));
    writer->contents = contents;
    writer->folder = folder;
    writer->id = id;
    writer->records = records;
    /* The update will want the units in this order too. */
    for (int i = 0; i < plan->unit_count; i++) {
        writer->order[i] = contents->order[i];
        contents->storage->guards[i].being_saved = true;
    }
    SHERD_TRY(sherd_slice_reader_open(&writer->source, contents->storage));
    SHERD_TRY(sherd_file_writer_open(&writer->file, contents->storage));
    return begin_shard(writer, sherd_shard_count(contents) / plan->ranks - 1);
}

void sherd_shard_writer_close(struct sherd_shard_writer *writer)
{
    sherd_file_writer_close(&writer->file);
    sherd_slice_reader_close(&writer->source);
    for (int i = 0; writer->contents && i < writer->contents->context->plan->unit_count; i++)
        writer->contents->storage->guards[i].being_saved = false;
    free(writer->order);
    writer->order = NULL;
    writer->contents = NULL;
}

/* Passes on a fragment's bytes from `taken` on, in the checkpoint's type. Returns how many the file took. */
static int64_t put_fragment(struct sherd_shard_writer *writer, const char *values, int64_t taken,
                            int64_t bytes)
{
    const struct sherd_fragment *fragment = &writer->source.current;
    int kept = sherd_fragment_type(fragment), saved = sherd_precise_type(fragment->member);
    if (kept == saved)
        return sherd_file_writer_put(&writer->file, values + taken, bytes - taken);
    struct sherd_block_buffer wide;
    int64_t size = sherd_type_size(saved), first = taken / size;
    int64_t count = sherd_min(bytes / size - first, (int64_t)sizeof wide / size);
    sherd_convert(writer->contents->context->kernels, &wide, saved, values + first * sherd_type_size(kept),
                  kept, count);
    return sherd_file_writer_put(&writer->file, (const char *)&wide + taken % size,
                                 count * size - taken % size);
}

/* Passes the next bytes, if they are at hand, to the file, if it has room. */
static int put_some(struct sherd_shard_writer *writer, bool *starved)
{
    struct sherd_file_writer *file = &writer->file;
    const char *values;
    SHERD_TRY(sherd_slice_reader_poll(&writer->source, &values));
    const struct sherd_fragment *fragment = &writer->source.current;
    *starved = fragment->member && !values;
    if (file->taken < writer->header.size) {
        int64_t size;
        const char *text = sherd_shard_header_text(&writer->header, file->taken, &size);
        sherd_file_writer_put(file, text, size);
    } else if (values && fragment->member) {
        int64_t *taken = &writer->fragment_bytes_taken;
        int64_t bytes =
            sherd_range_size(fragment->elements) * sherd_type_size(sherd_precise_type(fragment->member));
        *taken += put_fragment(writer, values, *taken, bytes);
        if (*taken == bytes) {
            *taken = 0;
            sherd_slice_reader_next(&writer->source);
            release_units(writer, fragment->position);
        }
    }
    return 0;
}

int sherd_shard_writer_step(struct sherd_shard_writer *writer, bool may_sleep, bool *finished)
{
    struct sherd_file_writer *file = &writer->file;
    int64_t start = file->taken, before;
    bool starved;
    SHERD_TRY(sherd_file_writer_poll(file));
    do {
        before = file->taken;
        SHERD_TRY(put_some(writer, &starved));
        SHERD_TRY(sherd_file_writer_poll(file));
    } while (file->taken > before && file->taken - start < MOST_BYTES_PER_STEP);
    writer->activity = file->taken + file->stream.retired;

    *finished = false;
    if (sherd_file_writer_is_done(file))
        return end_shard(writer, finished);
    if (may_sleep && file->taken == start && starved)
        sherd_stream_sleep(&writer->source.stream);
    else if (may_sleep && file->taken == start)
        sherd_io_queue_sleep(file->stream.queue);
    return 0;
}
