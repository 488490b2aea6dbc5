#include "lib/plan/file_buffers.h"

#include <string.h>

#include "base/pages.h"

enum {
    FEWEST_PAGES_PER_SLOT = 2,
    /* A drive that completes requests in batches reads a quarter faster into the larger slots. They are for
       plans that keep everything in memory, and so are not short of it. */
    MODEST_FILE_SLOT = 2 << 20,
    LARGEST_FILE_SLOT = 8 << 20,
    ELEMENTS_PER_STAGED_BYTE = 2, /* so that a small model's buffers are small beside it */
    SLICE_SLOTS = 3,
    TABLE_BYTES_PER_TENSOR = 160,
    TABLE_BYTES_PER_FIELD = 64,
    LISTING_BYTES_PER_RANK = 64 /* one local tensor's ranges, a sorted copy, and a hash for all */
};

struct sherd_stream_plan sherd_plan_file_stream(const struct sherd_plan *plan)
{
    int64_t slot_bytes = MODEST_FILE_SLOT;
    if (plan) {
        int64_t elements = 0;
        for (int i = 0; i < plan->unit_count; i++)
            elements += plan->units[i].layout.elements;
        int64_t wanted = elements / plan->ranks / ELEMENTS_PER_STAGED_BYTE / SHERD_FILE_SLOTS;
        bool swaps = plan->uses_store[SHERD_STORE_OPTIMIZER_FILE] || plan->uses_store[SHERD_STORE_PARAM_FILE];
        slot_bytes =
            sherd_clamp(sherd_round_up(wanted, sherd_page_size()), FEWEST_PAGES_PER_SLOT * sherd_page_size(),
                        swaps ? MODEST_FILE_SLOT : LARGEST_FILE_SLOT);
    }
    return (struct sherd_stream_plan){.slots = SHERD_FILE_SLOTS, .slot_bytes = slot_bytes};
}

/* An upper bound, from the widest of the unit's tensors. */
static int64_t largest_tile(const struct sherd_plan *plan, const struct sherd_unit_plan *unit, int array)
{
    const struct sherd_unit_layout *layout = &unit->layout;
    int64_t widest = 0;
    for (int i = 0; i < layout->member_count; i++)
        widest = sherd_max(widest, sherd_type_size(sherd_precise_type(&layout->members[i])));
    int64_t whole_shard =
        sherd_range_size(sherd_layout_bytes(layout, sherd_array_layout(array), unit->shard));
    return sherd_round_up(sherd_min(whole_shard, plan->tile_blocks * SHERD_BLOCK * widest),
                          sherd_page_size());
}

struct sherd_stream_plan sherd_plan_slice_stream(const struct sherd_plan *plan)
{
    int64_t largest = 0;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
        for (int array = 0; array < plan->array_count; array++)
            if (array != SHERD_ARRAY_SUM && sherd_home_is_staged(&unit->homes[array]))
                largest = sherd_max(largest, largest_tile(plan, unit, array));
    return (struct sherd_stream_plan){.slots = SLICE_SLOTS, .slot_bytes = largest, .pinned = plan->gpu.used};
}

int64_t sherd_checkpoint_buffer_bytes(const struct sherd_plan *plan)
{
    struct sherd_stream_plan file = sherd_plan_file_stream(plan), slice = sherd_plan_slice_stream(plan);
    return file.slots * file.slot_bytes + slice.slots * slice.slot_bytes;
}

int64_t sherd_checkpoint_table_bytes(const struct sherd_plan *plan, const struct sherd_model *model)
{
    /* A load has the ranges of up to two shards at a time, and sorts the extents that it finds. */
    int64_t shards = sherd_min(plan->ranks, 2), bytes = 0, fields = 1 + sherd_plan_states(plan);
    bool has_local = false;
    for (const struct sherd_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        bytes += TABLE_BYTES_PER_TENSOR + (int64_t)strlen(tensor->name) +
                 shards * (int64_t)sizeof(struct sherd_range);
        has_local |= tensor->is_local;
    }
    bytes += has_local ? (int64_t)plan->ranks * LISTING_BYTES_PER_RANK : 0;
    for (const struct sherd_member *member = plan->members; member < plan->members + plan->member_count;
         member++)
        bytes += sherd_range_size(sherd_plan_owned(plan, member)) > 0 ? fields * TABLE_BYTES_PER_FIELD : 0;
    return bytes;
}
