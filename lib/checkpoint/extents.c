#include "lib/checkpoint/extents.h"

#include "base/alloc.h"

int sherd_find_holding(struct sherd_shard *shard, int tensor, int field, struct sherd_holding *holding)
{
    *holding =
        (struct sherd_holding){.shard = shard->number,
                               .field = field,
                               .element_bytes = (int)sherd_type_size(shard->manifest->tensors[tensor].type),
                               .elements = shard->ranges[tensor]};
    return sherd_shard_locate(shard, tensor, field, &holding->begin);
}

int sherd_add_extent(struct sherd_extent_list *list, const struct sherd_holding *holding,
                     struct sherd_range wanted, int64_t turn)
{
    struct sherd_range held = holding->elements, part = sherd_intersect(held, wanted);
    if (sherd_range_size(part) == 0)
        return 0;
    struct sherd_range bytes = {holding->begin + (part.first - held.first) * holding->element_bytes,
                                holding->begin + (part.end - held.first) * holding->element_bytes};
    struct sherd_extents *extents = &list->extents;
    int field = holding->field;
    bool goes_on = turn > 0 && list->tails[field].turn == turn && part.first == wanted.first;
    struct sherd_extent *last = goes_on ? &extents->items[list->tails[field].extent] : NULL;
    /* Otherwise many small tensors would take much memory until their extents are joined. */
    if (last && last->shard == holding->shard && last->bytes.end == bytes.first) {
        last->bytes.end = bytes.end;
    } else {
        SHERD_TRY_APPEND(extents->items, extents->count,
                         (struct sherd_extent){turn, part.first, holding->shard, .bytes = bytes});
        list->tails[field].extent = extents->count - 1;
    }
    list->tails[field].turn = part.end == wanted.end ? turn + 1 : 0;
    return 0;
}

static int compare_turns(const void *left, const void *right)
{
    const struct sherd_extent *a = left, *b = right;
    if (a->turn != b->turn)
        return a->turn < b->turn ? -1 : 1;
    return (a->first_element > b->first_element) - (a->first_element < b->first_element);
}

void sherd_order_extents(struct sherd_extents *extents)
{
    if (extents->count == 0)
        return;
    qsort(extents->items, (size_t)extents->count, sizeof *extents->items, compare_turns);
    struct sherd_extent *last = extents->items;
    for (const struct sherd_extent *next = last + 1; next < extents->items + extents->count; next++) {
        if (next->shard == last->shard && next->bytes.first == last->bytes.end)
            last->bytes.end = next->bytes.end;
        else
            *++last = *next;
    }
    extents->count = (int)(last - extents->items) + 1;
}

static int list_weights(struct sherd_extent_list *list, struct sherd_shard *shard, bool checks_states)
{
    const struct sherd_manifest *manifest = shard->manifest;
    for (int i = 0; i < manifest->tensor_count; i++) {
        if (sherd_range_size(shard->ranges[i]) == 0)
            continue;
        const struct sherd_saved_tensor *tensor = &manifest->tensors[i];
        struct sherd_holding holding;
        SHERD_TRY(sherd_find_holding(shard, i, 0, &holding));
        SHERD_TRY(sherd_add_extent(list, &holding, (struct sherd_range){0, tensor->count}, i));
        for (int field = 1; checks_states && !tensor->frozen && field < manifest->field_count; field++)
            SHERD_TRY(sherd_find_holding(shard, i, field, &holding));
    }
    return 0;
}

int sherd_find_all_extents(const struct sherd_manifest *manifest, bool checks_states,
                           struct sherd_extents *extents)
{
    struct sherd_extent_list list = {0};
    int status = 0;
    for (int number = 0; !status && number < manifest->shard_count; number++) {
        struct sherd_shard shard;
        status = sherd_shard_open(&shard, manifest, number);
        if (!status)
            status = list_weights(&list, &shard, checks_states);
        sherd_shard_close(&shard);
    }
    *extents = list.extents;
    sherd_order_extents(extents);
    return status;
}
