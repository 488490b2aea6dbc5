#include "lib/optim/tile_queue.h"

#include "base/alloc.h"

int sherd_tile_queue_init(struct sherd_tile_queue *queue, struct sherd_storage *storage)
{
    *queue = (struct sherd_tile_queue){.storage = storage, .lock = PTHREAD_MUTEX_INITIALIZER};
    return SHERD_ALLOCATE(queue->units, storage->plan->unit_count);
}

void sherd_tile_queue_destroy(struct sherd_tile_queue *queue)
{
    free(queue->units);
}

static const struct sherd_unit_plan *unit_at(const struct sherd_tile_queue *queue, int position)
{
    return &queue->storage->plan->units[queue->units[position].id];
}

/* Moves a cursor on to the first of its units that has blocks left, or to the end. */
static void seek(struct sherd_tile_queue *queue, unsigned sides)
{
    struct sherd_tile_cursor *cursor = &queue->cursors[sides];
    for (; cursor->position < queue->unit_count; cursor->position++, cursor->block = 0) {
        const struct sherd_unit_plan *unit = unit_at(queue, cursor->position);
        cursor->block = sherd_max(cursor->block, unit->shard.first);
        if (unit->sides == sides && cursor->block < unit->shard.end)
            return;
    }
}

void sherd_tile_queue_fill(struct sherd_tile_queue *queue)
{
    for (int i = 0; i < queue->unit_count; i++) {
        const struct sherd_unit_plan *unit = unit_at(queue, i);
        int64_t tiles = sherd_grid_cells(queue->storage->plan->tile_blocks, unit->shard);
        queue->storage->guards[queue->units[i].id].pending_tiles = unit->updated_at_once ? tiles > 0 : tiles;
    }
    for (unsigned sides = 1; sides <= SHERD_EITHER_SIDE; sides++) {
        queue->cursors[sides] = (struct sherd_tile_cursor){0};
        seek(queue, sides);
    }
}

/* The cursor of a processor's next tile. */
static unsigned next_for(const struct sherd_tile_queue *queue, enum sherd_side side)
{
    unsigned own = SHERD_BIT(side), shared = SHERD_EITHER_SIDE;
    return queue->cursors[own].position < queue->cursors[shared].position ? own : shared;
}

bool sherd_tile_queue_take(struct sherd_tile_queue *queue, enum sherd_side side,
                           struct sherd_queued_tile *tile)
{
    pthread_mutex_lock(&queue->lock);
    unsigned sides = next_for(queue, side);
    struct sherd_tile_cursor *cursor = &queue->cursors[sides];
    bool found = cursor->position < queue->unit_count &&
                 !queue->storage->guards[queue->units[cursor->position].id].being_saved;
    if (found) {
        const struct sherd_unit_plan *unit = unit_at(queue, cursor->position);
        tile->unit = &queue->units[cursor->position];
        tile->blocks =
            unit->updated_at_once ? unit->shard : sherd_plan_tile(queue->storage->plan, unit, cursor->block);
        queue->taken[side] += sherd_range_size(tile->blocks);
        cursor->block = tile->blocks.end;
        seek(queue, sides);
    }
    pthread_mutex_unlock(&queue->lock);
    return found;
}

bool sherd_tile_queue_has_any(struct sherd_tile_queue *queue, enum sherd_side side)
{
    pthread_mutex_lock(&queue->lock);
    bool any = queue->cursors[next_for(queue, side)].position < queue->unit_count;
    pthread_mutex_unlock(&queue->lock);
    return any;
}
