#include "lib/checkpoint/share_reader.h"

#include <fcntl.h>
#include <string.h>

#include "lib/checkpoint/names.h"
#include "mpi/collective.h"

/* They take the place of as many of the stream's slots, so the plan has room for them. */
enum { INCOMING, OUTGOING, BUFFERS };

struct wish {
    int64_t shard;
    struct sherd_range bytes;
};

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
    memcpy(&wish, request->bytes, sizeof wish);
    *reply = (struct sherd_reply){buffer_of(reader, OUTGOING), sherd_range_size(wish.bytes)};
    SHERD_TRY(open_served(reader, (int)wish.shard, &file));
    SHERD_TRY(sherd_input_read(file, wish.bytes.first, reply->size, reply->bytes));
    /* No byte is wanted twice. */
    posix_fadvise(file->descriptor, wish.bytes.first, reply->size, POSIX_FADV_DONTNEED);
    return 0;
}

/* ---- Reading ---- */

static int copy_far(struct sherd_share_reader *reader, char *bytes, int64_t *size)
{
    const struct sherd_context *context = reader->storage->context;
    char *incoming = buffer_of(reader, INCOMING);
    int64_t first = reader->rest.first;
    if (first == reader->at_hand.end) {
        struct wish wish = {reader->current->shard,
                            {first, sherd_min(reader->rest.end, first + reader->reply_bytes)}};
        SHERD_TRY(sherd_group_ask(context->group,
                                  sherd_reader_of(reader->share, context, reader->current->shard), &wish,
                                  sizeof wish, (struct sherd_reply){incoming, sherd_range_size(wish.bytes)}));
        reader->at_hand = wish.bytes;
    }
    *size = sherd_min(*size, reader->at_hand.end - first);
    memcpy(bytes, incoming + (first - reader->at_hand.first), (size_t)*size);
    return 0;
}

int sherd_share_reader_copy(struct sherd_share_reader *reader, void *bytes, int64_t size)
{
    for (char *to = bytes, *end = to + size; to < end;) {
        if (sherd_range_size(reader->rest) == 0) {
            reader->current = reader->next++;
            reader->rest = reader->current->bytes;
            reader->at_hand = (struct sherd_range){reader->rest.first, reader->rest.first};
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
                                          .next = extents.items};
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
