#include "lib/checkpoint/share_reader.h"

#include <fcntl.h>
#include <string.h>

#include "lib/checkpoint/names.h"
#include "mpi/collective.h"

/* They take the place of as many of the stream's slots, so the plan has room for them. */
enum { INCOMING, OUTGOING, BUFFERS };

/* Only the ranges in use travel. The reply has their bytes, end to end. */
struct wish {
    int shard, count;
    struct sherd_range ranges[SHERD_FAR_PARTS];
};

_Static_assert(sizeof(struct wish) <= SHERD_REQUEST_BYTES, "a wish is one request");

static char *buffer_of(const struct sherd_share_reader *reader, int buffer)
{
    return reader->storage->replies.data + (int64_t)buffer * reader->reply_bytes;
}

/* ---- Reading for others ---- */

static int open_served(struct sherd_share_reader *reader, int number, const struct sherd_input_file **file)
{
    for (int i = 0; i < SHERD_FILE_SLOTS; i++) {
        *file = &reader->served[i].file;
        if ((*file)->path && reader->served[i].number == number)
            return 0;
    }
    int place = reader->next_to_close;
    reader->next_to_close = (place + 1) % SHERD_FILE_SLOTS;
    reader->served[place].number = number;
    *file = &reader->served[place].file;
    sherd_input_close(&reader->served[place].file);
    return sherd_input_open(&reader->served[place].file, reader->manifest->folder,
                            sherd_shard_name(reader->manifest->id, number).text);
}

static int grant_wish(void *context, const struct sherd_request *request, struct sherd_reply *reply)
{
    struct sherd_share_reader *reader = context;
    const struct sherd_input_file *file;
    struct wish wish;
    memcpy(&wish, request->bytes, (size_t)request->size);
    SHERD_TRY(open_served(reader, wish.shard, &file));
    const struct sherd_range *range, *end = wish.ranges + wish.count;
    /* So that the drive works on all of them at once. */
    for (range = wish.ranges; wish.count > 1 && range < end; range++)
        posix_fadvise(file->descriptor, range->first, sherd_range_size(*range), POSIX_FADV_WILLNEED);
    char *outgoing = buffer_of(reader, OUTGOING);
    struct sherd_range span = wish.ranges[0];
    int64_t size = 0;
    for (range = wish.ranges; range < end; range++) {
        SHERD_TRY(sherd_input_read(file, range->first, sherd_range_size(*range), outgoing + size));
        size += sherd_range_size(*range);
        span = (struct sherd_range){sherd_min(span.first, range->first), sherd_max(span.end, range->end)};
    }
    /* No byte is wanted twice. */
    posix_fadvise(file->descriptor, span.first, sherd_range_size(span), POSIX_FADV_DONTNEED);
    *reply = (struct sherd_reply){outgoing, size};
    return 0;
}

/* ---- Reading ---- */

/* As many of the next far bytes as the buffer holds, since a request costs more than a small range. */
static void list_parts(struct sherd_share_reader *reader)
{
    int64_t room = reader->reply_bytes;
    reader->next_part = reader->part_count = 0;
    for (const struct sherd_extent *extent = reader->current;
         extent < reader->end && room > 0 && reader->part_count < SHERD_FAR_PARTS; extent++) {
        if (!extent->is_far)
            continue;
        struct sherd_range bytes = extent == reader->current ? reader->rest : extent->bytes;
        bytes.end = sherd_min(bytes.end, bytes.first + room);
        room -= sherd_range_size(bytes);
        reader->parts[reader->part_count++] = (struct sherd_far_part){extent->shard, .bytes = bytes};
    }
}

/* With one request for each shard. */
static int fetch_parts(struct sherd_share_reader *reader)
{
    const struct sherd_context *context = reader->storage->context;
    char *incoming = buffer_of(reader, INCOMING);
    struct sherd_far_part *end = reader->parts + reader->part_count;
    for (struct sherd_far_part *first = reader->parts; first < end; first++) {
        if (first->data)
            continue;
        struct wish wish = {.shard = first->shard};
        struct sherd_reply reply = {.bytes = incoming};
        for (struct sherd_far_part *part = first; part < end; part++) {
            if (part->shard != wish.shard)
                continue;
            wish.ranges[wish.count++] = part->bytes;
            part->data = incoming + reply.size;
            reply.size += sherd_range_size(part->bytes);
        }
        SHERD_TRY(sherd_group_ask(context->group, sherd_reader_of(reader->share, context, wish.shard), &wish,
                                  (char *)(wish.ranges + wish.count) - (char *)&wish, reply));
        incoming += reply.size;
    }
    return 0;
}

static int copy_far(struct sherd_share_reader *reader, char *bytes, int64_t *size)
{
    if (reader->next_part == reader->part_count) {
        list_parts(reader);
        SHERD_TRY(fetch_parts(reader));
    }
    struct sherd_far_part *part = &reader->parts[reader->next_part];
    *size = sherd_min(*size, sherd_range_size(part->bytes));
    memcpy(bytes, part->data, (size_t)*size);
    part->data += *size;
    part->bytes.first += *size;
    reader->next_part += sherd_range_size(part->bytes) == 0;
    return 0;
}

int sherd_share_reader_copy(struct sherd_share_reader *reader, void *bytes, int64_t size)
{
    for (char *to = bytes, *end = to + size; to < end;) {
        if (sherd_range_size(reader->rest) == 0) {
            reader->current = reader->next++;
            reader->rest = reader->current->bytes;
        }
        int64_t part = sherd_min(end - to, sherd_range_size(reader->rest));
        SHERD_TRY(reader->current->is_far ? copy_far(reader, to, &part)
                                          : sherd_extent_reader_copy(&reader->near, to, part));
        reader->rest.first += part;
        to += part;
    }
    return 0;
}

/* ---- Opening and closing ---- */

/* (C) The slots of ranks with other page sizes may differ. */
static int choose_reply_size(struct sherd_share_reader *reader, bool has_far)
{
    struct sherd_group *group = reader->storage->context->group;
    int any_has_far = has_far, negated = -(int)sherd_plan_file_stream(reader->storage->plan).slot_bytes;
    SHERD_TRY(sherd_group_max(group, &any_has_far));
    SHERD_TRY(any_has_far ? sherd_group_max(group, &negated) : 0);
    reader->reply_bytes = any_has_far ? -negated : 0;
    return 0;
}

int sherd_share_reader_open(struct sherd_share_reader *reader, const struct sherd_manifest *manifest,
                            struct sherd_extents extents, struct sherd_storage *storage)
{
    *reader = (struct sherd_share_reader){manifest, storage, sherd_share_of(manifest, storage->context),
                                          .next = extents.items,
                                          .end = extents.count > 0 ? extents.items + extents.count : NULL};
    bool has_far = false;
    for (int i = 0; i < extents.count; i++) {
        extents.items[i].is_far = !sherd_share_reaches(reader->share, extents.items[i].shard);
        has_far |= extents.items[i].is_far;
    }
    SHERD_TRY(choose_reply_size(reader, has_far));
    if (reader->reply_bytes == 0)
        return sherd_extent_reader_open(&reader->near, manifest, extents, storage, SHERD_FILE_SLOTS);
    SHERD_TRY(
        sherd_region_map(&storage->replies, BUFFERS * (int64_t)reader->reply_bytes, false, &storage->ledger));
    sherd_group_begin_service(storage->context->group,
                              (struct sherd_server){grant_wish, reader, .owes_answers = true});
    return sherd_extent_reader_open(&reader->near, manifest, extents, storage, SHERD_FILE_SLOTS - BUFFERS);
}

int sherd_share_reader_finish(struct sherd_share_reader *reader)
{
    return reader->reply_bytes > 0 ? sherd_group_end_service(reader->storage->context->group, 0) : 0;
}

void sherd_share_reader_close(struct sherd_share_reader *reader)
{
    sherd_extent_reader_close(&reader->near);
    for (int i = 0; i < SHERD_FILE_SLOTS; i++)
        sherd_input_close(&reader->served[i].file);
    /* If MPI may still touch the buffers, the group stops, and they go with the engine. */
    if (reader->storage && sherd_group_drop_service(reader->storage->context->group))
        sherd_region_unmap(&reader->storage->replies, &reader->storage->ledger);
    *reader = (struct sherd_share_reader){0};
}
