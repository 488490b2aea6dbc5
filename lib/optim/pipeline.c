#include "lib/optim/pipeline.h"

#include <time.h>

#include "base/alloc.h"

/* How often a worker looks whether a save has let go of the next unit. */
enum { HELD_BACK_NANOSECONDS = 500000 };

static struct sherd_queued_tile *tile_number(const struct sherd_pipeline *pipeline, int64_t number)
{
    return &pipeline->tiles[number % pipeline->stream->slot_count];
}

static int poll_stream(struct sherd_pipeline *pipeline)
{
    SHERD_TRY(sherd_stream_poll(pipeline->stream));
    for (; pipeline->reported < pipeline->stream->retired; pipeline->reported++)
        pipeline->queue->storage->guards[tile_number(pipeline, pipeline->reported)->unit->id].pending_tiles--;
    return 0;
}

/* The host takes tiles early only to have them read meanwhile. Otherwise it leaves them to the GPU, which may
   be free first. */
static bool wants_tile(const struct sherd_pipeline *pipeline)
{
    const struct sherd_stream *stream = pipeline->stream;
    return sherd_stream_has_room(stream) &&
           (pipeline->side == SHERD_GPU_SIDE || stream->popped == stream->pushed ||
            sherd_stream_reads_latest(stream));
}

static bool take_tiles(struct sherd_pipeline *pipeline)
{
    const struct sherd_storage *storage = pipeline->queue->storage;
    int64_t before = pipeline->stream->pushed;
    while (wants_tile(pipeline)) {
        struct sherd_queued_tile *tile = tile_number(pipeline, pipeline->stream->pushed);
        if (!sherd_tile_queue_take(pipeline->queue, pipeline->side, tile))
            break;
        sherd_storage_push_to(storage, pipeline->stream, &storage->plan->units[tile->unit->id], tile->blocks,
                              tile->unit->reads & ~pipeline->pass.unread, pipeline->pass.writes,
                              pipeline->side == SHERD_GPU_SIDE);
    }
    return pipeline->stream->pushed > before;
}

/* Updates the oldest tile, unless there is none or it has not been read yet. */
static int compute_tile(struct sherd_pipeline *pipeline, bool *computed)
{
    struct sherd_storage *storage = pipeline->queue->storage;
    if (pipeline->stream->popped == pipeline->stream->pushed)
        return 0;
    const struct sherd_queued_tile *queued = tile_number(pipeline, pipeline->stream->popped);
    struct sherd_tile tile = {storage,
                              pipeline->pass.tensors,
                              &storage->plan->units[queued->unit->id],
                              queued->blocks,
                              .term_weight = queued->unit->term_weight,
                              .norms = pipeline->pass.norms};
    if (!sherd_storage_front(pipeline->stream, tile.unit, tile.blocks, tile.views))
        return 0;
    if (tile.term_weight != 0)
        tile.views[SHERD_ARRAY_SUM] =
            sherd_single_term_view(tile.unit, tile.blocks, tile.views[SHERD_ARRAY_SUM]);
    if (pipeline->side == SHERD_GPU_SIDE) {
        sherd_update_on_gpu(&tile);
        storage->guards[queued->unit->id].written =
            sherd_device_record(storage->context->device, SHERD_QUEUE_COMPUTE);
    } else {
        SHERD_TRY(sherd_update_on_host(&tile));
    }
    sherd_stream_pop(pipeline->stream);
    *computed = true;
    return poll_stream(pipeline);
}

static int turn(struct sherd_pipeline *pipeline, bool *advanced, bool *finished)
{
    SHERD_TRY(poll_stream(pipeline));
    *advanced = take_tiles(pipeline);
    SHERD_TRY(poll_stream(pipeline));
    SHERD_TRY(compute_tile(pipeline, advanced));
    *finished =
        sherd_stream_is_empty(pipeline->stream) && !sherd_tile_queue_has_any(pipeline->queue, pipeline->side);
    return 0;
}

static int work_in_background(void *context, bool *finished)
{
    struct sherd_pipeline *pipeline = context;
    int64_t reported = pipeline->reported;
    bool advanced;
    SHERD_TRY(turn(pipeline, &advanced, finished));
    if (advanced || *finished || pipeline->reported > reported)
        return 0;
    if (sherd_stream_is_empty(pipeline->stream))
        nanosleep(&(struct timespec){.tv_nsec = HELD_BACK_NANOSECONDS}, NULL);
    else
        sherd_stream_sleep(pipeline->stream);
    return 0;
}

int sherd_pipeline_advance(struct sherd_pipeline *pipeline)
{
    if (pipeline->worker)
        return sherd_worker_poll(pipeline->worker, &pipeline->is_busy);
    bool advanced = true, finished = !pipeline->is_busy;
    for (int i = 0; i < pipeline->stream->slot_count && advanced && !finished; i++)
        SHERD_TRY(turn(pipeline, &advanced, &finished));
    pipeline->is_busy = !finished;
    return 0;
}

void sherd_pipeline_start(struct sherd_pipeline *pipeline, struct sherd_update_pass pass)
{
    sherd_stream_borrow(pipeline->stream, pipeline->queue->storage->gradient_pool.slots);
    pipeline->pass = pass;
    pipeline->reported = pipeline->stream->pushed;
    pipeline->is_busy = true;
    if (pipeline->worker)
        sherd_worker_start(pipeline->worker);
}

int sherd_pipeline_init(struct sherd_pipeline *pipeline, struct sherd_tile_queue *queue, enum sherd_side side)
{
    struct sherd_storage *storage = queue->storage;
    *pipeline = (struct sherd_pipeline){
        queue, side,
        .stream = &storage->streams[side == SHERD_GPU_SIDE ? SHERD_STREAM_GPU_UPDATE : SHERD_STREAM_UPDATE]};
    SHERD_TRY(SHERD_ALLOCATE(pipeline->tiles, pipeline->stream->slot_count));
    if (storage->context->may_start_threads && storage->plan->updates_behind)
        return sherd_worker_create(work_in_background, pipeline, &pipeline->worker);
    return 0;
}

void sherd_pipeline_destroy(struct sherd_pipeline *pipeline)
{
    sherd_worker_free(pipeline->worker);
    free(pipeline->tiles);
}
