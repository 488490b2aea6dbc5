#include "lib/checkpoint/slice_reader.h"

#include "base/status.h"
#include "lib/checkpoint/buffers.h"

static bool is_saved(const struct sherd_member *member, int array)
{
    if (array < SHERD_ARRAY_STATE)
        return array == sherd_precise_array(member);
    return member->types[SHERD_LAYOUT_STATE] != SHERD_ABSENT;
}

static bool find_in_array(struct sherd_piece *piece)
{
    const struct sherd_unit_plan *unit = piece->unit;
    struct sherd_range rest = {sherd_max(piece->next_block, unit->slice.first), unit->slice.end};
    while (rest.first < rest.end) {
        struct sherd_block block = sherd_blocks(&unit->layout, rest);
        sherd_next_block(&block);
        const struct sherd_member *member = block.member;
        if (is_saved(member, piece->array)) {
            piece->member = member;
            piece->tile = sherd_plan_tile(piece->plan, unit, rest.first);
            piece->elements = sherd_member_elements(member, sherd_intersect(piece->tile, rest));
            piece->next_block = sherd_member_blocks(member, piece->elements).end;
            return true;
        }
        rest.first = member->first_block + sherd_ceil_div(member->count, SHERD_BLOCK);
    }
    return false;
}

void sherd_next_piece(struct sherd_piece *piece)
{
    for (; piece->position < piece->plan->unit_count; piece->position++, piece->array = 0) {
        piece->unit = &piece->plan->units[piece->order[piece->position]];
        for (; piece->array < piece->array_count; piece->array++, piece->next_block = 0)
            if (find_in_array(piece))
                return;
    }
    piece->member = NULL;
}

struct sherd_piece sherd_first_piece(const struct sherd_plan *plan, const int *order, bool with_state)
{
    struct sherd_piece piece = {
        .plan = plan, .order = order, .array_count = with_state ? plan->array_count : SHERD_ARRAY_STATE};
    sherd_next_piece(&piece);
    return piece;
}

int sherd_slice_reader_open(struct sherd_slice_reader *reader, struct sherd_storage *storage,
                            struct sherd_piece first)
{
    *reader = (struct sherd_slice_reader){.storage = storage, .ahead = first, .current = first};
    struct sherd_stream_plan buffers = sherd_plan_slice_stream(storage->plan);
    return sherd_stream_init(&reader->stream, buffers.slots, buffers.slot_bytes, buffers.pinned, &storage->io,
                             &storage->ledger);
}

void sherd_slice_reader_close(struct sherd_slice_reader *reader)
{
    if (reader->storage)
        sherd_stream_destroy(&reader->stream, &reader->storage->ledger);
    *reader = (struct sherd_slice_reader){0};
}

int sherd_slice_reader_poll(struct sherd_slice_reader *reader, const char **values)
{
    struct sherd_piece *ahead = &reader->ahead, *current = &reader->current;
    while (ahead->member && sherd_stream_has_room(&reader->stream)) {
        sherd_storage_push(reader->storage, &reader->stream, ahead->unit, ahead->tile,
                           SHERD_BIT(ahead->array), 0);
        ahead->next_block = ahead->tile.end;
        sherd_next_piece(ahead);
    }
    SHERD_TRY(sherd_stream_poll(&reader->stream));
    struct sherd_view views[SHERD_ARRAYS];
    *values = NULL;
    if (current->member && sherd_storage_front(&reader->stream, current->unit, current->tile, views))
        *values = sherd_view_at(views[current->array], current->member, current->elements.first);
    return 0;
}

void sherd_slice_reader_next(struct sherd_slice_reader *reader)
{
    struct sherd_piece before = reader->current, *after = &reader->current;
    sherd_next_piece(after);
    if (after->position != before.position || after->array != before.array ||
        after->tile.first != before.tile.first)
        sherd_stream_pop(&reader->stream);
}

void sherd_slice_reader_sleep(struct sherd_slice_reader *reader)
{
    sherd_stream_sleep(&reader->stream);
}
