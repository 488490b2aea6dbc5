#include "lib/runtime/access/trees.h"

#include <string.h>

#include "mpi/tree.h"

struct shared_chunk {
    const struct sherd_walk *walk;
    struct sherd_range elements, own;
    struct sherd_parts parts;
};

static int64_t offset_in(const struct shared_chunk *chunk, int64_t element)
{
    return (sherd_clamp(element, chunk->elements.first, chunk->elements.end) - chunk->elements.first) *
           sherd_type_size(chunk->walk->type);
}

static int64_t start_of_holder(const void *context, int holder)
{
    const struct sherd_walk *walk = ((const struct shared_chunk *)context)->walk;
    struct sherd_range shard =
        sherd_member_slice(walk->context->plan->partition, &walk->unit->layout, walk->team, holder);
    return offset_in(context, sherd_member_elements(walk->member, shard).first);
}

static int read_shared_chunk(const struct sherd_walk *walk, const struct shared_chunk *chunk)
{
    struct sherd_group *group = walk->context->group;
    const struct sherd_parts *parts = &chunk->parts;
    if (walk->askers == 1 && sherd_walk_holder_near(walk, walk->first_asker, group->rank) != group->rank)
        return 0;
    if (sherd_range_size(chunk->own) > 0)
        memcpy(parts->buffer + offset_in(chunk, chunk->own.first),
               sherd_walk_stored_at(walk, chunk->own.first),
               (size_t)(sherd_range_size(chunk->own) * sherd_type_size(walk->type)));
    if (walk->askers == 1) {
        SHERD_TRY(sherd_tree_gather(group, parts));
        SHERD_TRY(
            sherd_tree_pass(group, sherd_parts_root(parts), walk->first_asker, parts->buffer, parts->bytes));
    } else {
        SHERD_TRY(sherd_tree_all_gather(group, parts));
    }
    if (sherd_range_size(walk->access->range) > 0)
        sherd_walk_deliver(walk, chunk->elements, parts->buffer);
    return 0;
}

static int write_shared_chunk(const struct sherd_walk *walk, const struct shared_chunk *chunk)
{
    struct sherd_group *group = walk->context->group;
    const struct sherd_parts *parts = &chunk->parts;
    int writer = walk->first_asker;
    if (group->rank == writer)
        sherd_walk_collect(walk, chunk->elements, parts->buffer);
    if (sherd_walk_holder_near(walk, writer, group->rank) == group->rank) {
        SHERD_TRY(sherd_tree_pass(group, writer, sherd_parts_root(parts), parts->buffer, parts->bytes));
        SHERD_TRY(sherd_tree_scatter(group, parts));
    }
    if (sherd_range_size(chunk->own) == 0)
        return 0;
    return sherd_walk_store_with_replicas(walk, chunk->own,
                                          parts->buffer + offset_in(chunk, chunk->own.first), writer);
}

static int walk_shared_chunks(const struct sherd_walk *walk, struct sherd_range blocks)
{
    const struct sherd_plan *plan = walk->context->plan;
    for (int64_t block = blocks.first; block < blocks.end;) {
        struct sherd_range cell = sherd_grid_cell(plan->chunk_blocks, block, blocks);
        struct sherd_range elements = sherd_intersect(sherd_member_elements(walk->member, cell), walk->hull);
        struct shared_chunk chunk = {walk,
                                     elements,
                                     sherd_intersect(elements, sherd_plan_owned(plan, walk->member)),
                                     {walk->holders, walk->accessor->storage->scratch.data,
                                      sherd_range_size(elements) * sherd_type_size(walk->type),
                                      start_of_holder, &chunk}};
        SHERD_TRY(walk->writing ? write_shared_chunk(walk, &chunk) : read_shared_chunk(walk, &chunk));
        block = cell.end;
    }
    return 0;
}

int sherd_walk_by_trees(struct sherd_walk *walk)
{
    struct sherd_range blocks = sherd_member_blocks(walk->member, walk->hull);
    for (int64_t block = blocks.first; block < blocks.end;) {
        struct sherd_range tile = sherd_grid_cell(walk->context->plan->tile_blocks, block, blocks);
        struct sherd_range own = sherd_intersect(tile, walk->unit->shard);
        SHERD_TRY(sherd_range_size(own) > 0 ? sherd_walk_open_tile(walk, own) : 0);
        SHERD_TRY(walk_shared_chunks(walk, tile));
        if (sherd_range_size(own) > 0)
            sherd_stream_pop(sherd_walk_stream(walk));
        block = tile.end;
    }
    return 0;
}
