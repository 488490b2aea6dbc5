#include "lib/runtime/node.h"

#include "base/alloc.h"
#include "mpi/collective.h"
#include "mpi/flags.h"

int sherd_node_survey(struct sherd_node *node, struct sherd_group *group, int part)
{
    SHERD_TRY(SHERD_ALLOCATE(node->leaders, group->ranks));
    return sherd_group_find_leaders(group, (uint64_t)part, node->leaders);
}

/* Once the node is open, a slot that /dev/shm has no room for is private, and travels in messages. */
static int map_shared(struct sherd_node *node, struct sherd_region *region, int64_t bytes, bool one_copy,
                      bool pin)
{
    struct sherd_ledger *ledger = &node->storage->ledger;
    struct sherd_segment segment;
    int refusal = 0;
    SHERD_TRY(sherd_segment_map(&segment, node->storage->context->group, node->neighbours,
                                one_copy ? sherd_ceil_div(bytes, node->neighbours.count) : bytes, &refusal));
    if (refusal)
        return node->is_open ? sherd_region_map(region, bytes, pin, ledger) : (node->refusal = refusal);
    struct sherd_share share = {segment.data, segment.part_bytes, node->neighbours.count,
                                node->neighbours.index};
    return sherd_region_adopt(
        region, share, one_copy ? segment.data : sherd_segment_part(&segment, share.own), bytes, pin, ledger);
}

static int map_one_copy(void *node, struct sherd_region *region, int64_t bytes)
{
    return map_shared(node, region, bytes, true, false);
}

static int map_a_copy_each(void *node, struct sherd_region *region, int64_t bytes)
{
    return map_shared(node, region, bytes, false, false);
}

static int map_all(struct sherd_node *node)
{
    struct sherd_storage *storage = node->storage;
    const struct sherd_plan *plan = storage->plan;
    SHERD_TRY(sherd_segment_map(&node->flags, storage->context->group, node->neighbours,
                                sherd_flags_row_bytes(sherd_gather_flag(plan->unit_count, 0)),
                                &node->refusal));
    SHERD_TRY(node->refusal);
    if (plan->uses_store[SHERD_STORE_SHARED])
        SHERD_TRY(map_shared(node, &storage->regions[SHERD_STORE_SHARED],
                             plan->store_bytes[SHERD_STORE_SHARED], true, plan->pins_shared_store));
    if (!plan->sharing.used)
        return 0;
    if (plan->gathered_sums_bytes > 0)
        SHERD_TRY(map_one_copy(node, &storage->gathered_sums, plan->gathered_sums_bytes));
    return sherd_storage_open_pools(
        storage, (struct sherd_slot_source){plan->shares_weights ? map_one_copy : NULL, node},
        (struct sherd_slot_source){map_a_copy_each, node});
}

int sherd_node_open(struct sherd_node *node, struct sherd_storage *storage)
{
    node->storage = storage;
    node->neighbours = sherd_find_neighbours(storage->context->group, node->leaders);
    int status = map_all(node);
    node->is_open = !node->refusal;
    if (node->is_open)
        return status;
    sherd_storage_close(storage, false);
    return 0;
}

void sherd_node_close(struct sherd_node *node)
{
    sherd_segment_unmap(&node->flags);
    free(node->leaders);
    *node = (struct sherd_node){0};
}
