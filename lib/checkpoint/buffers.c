#include "lib/checkpoint/buffers.h"

enum {
    FILE_SLOTS = 8,
    SMALLEST_FILE_SLOT = 2 * SHERD_PAGE,
    LARGEST_FILE_SLOT = 2 << 20,
    ELEMENTS_PER_STAGED_BYTE = 2, /* so that a small model's buffers are small beside it */
    SLICE_SLOTS = 3
};

struct sherd_stream_plan sherd_plan_file_stream(const struct sherd_plan *plan)
{
    int64_t slot_bytes = LARGEST_FILE_SLOT;
    if (plan) {
        int64_t elements = 0;
        for (int i = 0; i < plan->unit_count; i++)
            elements += plan->units[i].layout.elements;
        int64_t wanted = elements / plan->ranks / ELEMENTS_PER_STAGED_BYTE / FILE_SLOTS;
        slot_bytes = sherd_clamp(sherd_round_up(wanted, SHERD_PAGE), SMALLEST_FILE_SLOT, LARGEST_FILE_SLOT);
    }
    return (struct sherd_stream_plan){.slots = FILE_SLOTS, .slot_bytes = slot_bytes};
}

static int64_t largest_tile(const struct sherd_plan *plan, const struct sherd_unit_plan *unit, int array)
{
    int64_t largest = 0;
    for (int64_t block = unit->slice.first; block < unit->slice.end;) {
        struct sherd_range tile = sherd_plan_tile(plan, unit, block);
        largest = sherd_max(largest, sherd_range_size(sherd_plan_extent(plan, unit, array, tile)));
        block = tile.end;
    }
    return largest;
}

struct sherd_stream_plan sherd_plan_slice_stream(const struct sherd_plan *plan)
{
    int64_t largest = 0;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
        for (int array = 0; array < plan->array_count; array++)
            if (array != SHERD_ARRAY_SUM && sherd_home_is_file(&unit->homes[array]))
                largest = sherd_max(largest, largest_tile(plan, unit, array));
    return (struct sherd_stream_plan){.slots = SLICE_SLOTS, .slot_bytes = largest};
}

int64_t sherd_checkpoint_buffer_bytes(const struct sherd_plan *plan)
{
    struct sherd_stream_plan file = sherd_plan_file_stream(plan), slice = sherd_plan_slice_stream(plan);
    return file.slots * file.slot_bytes + slice.slots * slice.slot_bytes;
}
