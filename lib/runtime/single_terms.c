#include "lib/runtime/single_terms.h"

#include <string.h>

void sherd_store_single_term(const struct sherd_adder *adder, const struct sherd_unit_plan *unit,
                             char *gradient, double weight)
{
    struct sherd_device *device = adder->context->device;
    struct sherd_addition addition = {unit,
                                      .sum.layout = SHERD_LAYOUT_SUM,
                                      .term = {gradient, 0, SHERD_LAYOUT_GRADIENT},
                                      weight,
                                      .fresh = true,
                                      .source = adder->context->plan->rank};
    sherd_add_blocks(adder, &addition, unit->shard);
    sherd_device_follow(device, SHERD_QUEUE_TO_HOST, sherd_device_record(device, SHERD_QUEUE_COMPUTE));
    sherd_device_copy(device, SHERD_QUEUE_TO_HOST,
                      sherd_storage_view(adder->storage, unit, SHERD_ARRAY_SUM).data, gradient,
                      unit->layout.used_bytes[SHERD_LAYOUT_GRADIENT]);
    sherd_device_follow(device, SHERD_QUEUE_COMPUTE, sherd_device_record(device, SHERD_QUEUE_TO_HOST));
}

/* From the last block to the first, so that none is overwritten before it has been read. */
int sherd_widen_single_term(const struct sherd_storage *storage, const struct sherd_unit_plan *unit,
                            double weight)
{
    SHERD_TRY(sherd_storage_await_device(storage));
    struct sherd_view sum = sherd_storage_view(storage, unit, SHERD_ARRAY_SUM);
    struct sherd_view term = {sum.data, 0, SHERD_LAYOUT_GRADIENT};
    for (int64_t index = unit->layout.blocks - 1; index >= 0; index--) {
        struct sherd_block block = sherd_blocks(&unit->layout, (struct sherd_range){index, index + 1});
        if (!sherd_next_block(&block) || sherd_view_type(sum, block.member) == SHERD_ABSENT)
            continue;
        struct sherd_block_buffer wide;
        int type = sherd_view_type(sum, block.member);
        sherd_block_add(storage->context->kernels, &wide, type, true,
                        sherd_view_at(term, block.member, block.first), sherd_view_type(term, block.member),
                        weight, block.count);
        memcpy(sherd_view_at(sum, block.member, block.first), &wide,
               (size_t)(block.count * sherd_type_size(type)));
    }
    return 0;
}
