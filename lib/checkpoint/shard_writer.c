#include "lib/checkpoint/shard_writer.h"

#include <stdio.h>

#include "base/alloc.h"
#include "lib/checkpoint/names.h"
#include "lib/checkpoint/shard.h"
#include "lib/engine.h"

enum { MOST_BYTES_PER_STEP = 16 << 20 };

/* ---- The header ---- */

static struct sherd_range slice_of(const sherd_engine *engine, int tensor)
{
    const struct sherd_unit_plan *unit = &engine->plan.units[engine->model.tensors[tensor].unit];
    return sherd_member_elements(sherd_plan_member(&engine->plan, tensor), unit->slice);
}

static int begin_header(struct sherd_header *header, const sherd_engine *engine, uint64_t id)
{
    enum { RANGE_TEXT_SIZE = 42 };
    char *ranges;
    SHERD_TRY(SHERD_ALLOCATE(ranges, (int64_t)engine->model.tensor_count * RANGE_TEXT_SIZE));
    char *end = ranges;
    for (int tensor = 0; tensor < engine->model.tensor_count; tensor++) {
        struct sherd_range range = slice_of(engine, tensor);
        end += sprintf(end, "%s%lld:%lld", tensor ? " " : "", (long long)range.first, (long long)range.end);
    }
    json_t *metadata =
        json_pack("{s:s, s:s, s:o, s:s}", "format", "pt", SHERD_SHARD_ID_KEY, sherd_hex(id).text,
                  SHERD_SHARD_NUMBER_KEY, json_sprintf("%d", sherd_own_shard_number(engine)),
                  SHERD_SHARD_RANGES_KEY, ranges);
    free(ranges);
    return sherd_header_begin(header, metadata);
}

static int add_entry(struct sherd_header *header, const sherd_engine *engine, const struct sherd_piece *piece)
{
    int tensor = piece->member->tensor, state = piece->array - SHERD_ARRAY_STATE;
    char *field = sherd_escape_name(state < 0 ? SHERD_WEIGHTS_FIELD : engine->state_names[state]);
    char *name = sherd_escape_name(engine->model.tensors[tensor].name);
    char *entry = field && name ? sherd_shard_entry_name(field, name) : NULL;
    int64_t count = sherd_range_size(slice_of(engine, tensor));
    int status =
        entry ? sherd_header_add(header, entry, sherd_piece_type(piece), 1, &count) : SHERD_OUT_OF_MEMORY();
    free(field);
    free(name);
    free(entry);
    return status;
}

static int make_header(struct sherd_header *header, const sherd_engine *engine, uint64_t id,
                       struct sherd_piece piece)
{
    SHERD_TRY(begin_header(header, engine, id));
    for (; piece.member; sherd_next_piece(&piece))
        if (piece.elements.first == slice_of(engine, piece.member->tensor).first)
            SHERD_TRY(add_entry(header, engine, &piece));
    return sherd_header_seal(header);
}

/* ---- The job ---- */

static void release_units(struct sherd_shard_writer *writer, int position)
{
    for (; writer->released < position; writer->released++)
        writer->engine->units[writer->order[writer->released]].being_saved = false;
}

int sherd_shard_writer_open(struct sherd_shard_writer *writer, sherd_engine *engine, const char *path,
                            uint64_t id)
{
    const struct sherd_plan *plan = &engine->plan;
    SHERD_TRY(SHERD_ALLOCATE(writer->order, plan->unit_count));
    writer->engine = engine;
    /* The update will want the units in this order too. */
    for (int i = 0; i < plan->unit_count; i++) {
        writer->order[i] = engine->use_order[i];
        engine->units[i].being_saved = true;
    }
    struct sherd_piece first = sherd_first_piece(plan, writer->order, true);
    release_units(writer, first.position);
    SHERD_TRY(make_header(&writer->header, engine, id, first));
    writer->record.bytes = writer->header.size + writer->header.data_bytes;
    SHERD_TRY(sherd_slice_reader_open(&writer->source, &engine->storage, first));
    return sherd_file_writer_open(&writer->file, path, writer->record.bytes, &engine->storage);
}

void sherd_shard_writer_close(struct sherd_shard_writer *writer)
{
    sherd_file_writer_close(&writer->file);
    sherd_slice_reader_close(&writer->source);
    sherd_header_free(&writer->header);
    if (writer->engine)
        release_units(writer, writer->engine->plan.unit_count);
    free(writer->order);
    writer->order = NULL;
    writer->engine = NULL;
}

/* Passes the next bytes, if they are at hand, to the file, if it has room. */
static int put_some(struct sherd_shard_writer *writer, bool *starved)
{
    struct sherd_file_writer *file = &writer->file;
    const char *values;
    SHERD_TRY(sherd_slice_reader_poll(&writer->source, &values));
    const struct sherd_piece *piece = &writer->source.current;
    *starved = piece->member && !values;
    if (file->taken < writer->header.size) {
        sherd_file_writer_put(file, writer->header.bytes + file->taken, writer->header.size - file->taken);
    } else if (values && piece->member) {
        int64_t *taken = &writer->piece_bytes_taken;
        int64_t bytes = sherd_range_size(piece->elements) * sherd_type_size(sherd_piece_type(piece));
        *taken += sherd_file_writer_put(file, values + *taken, bytes - *taken);
        if (*taken == bytes) {
            *taken = 0;
            sherd_slice_reader_next(&writer->source);
            release_units(writer, piece->position);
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

    *finished = sherd_file_writer_is_done(file);
    if (*finished)
        return sherd_file_writer_finish(file, &writer->record.checksum);
    if (may_sleep && file->taken == start && starved)
        sherd_slice_reader_sleep(&writer->source);
    else if (may_sleep && file->taken == start)
        sherd_io_queue_sleep(file->stream.queue);
    return 0;
}
