#include "lib/fetch.h"

#include <string.h>

#include "base/alloc.h"
#include "lib/engine.h"

void sherd_fetch_locate(sherd_engine *engine)
{
    for (int i = 0; i < engine->plan.unit_count; i++) {
        const struct sherd_unit_plan *unit = &engine->plan.units[i];
        if (unit->homes[SHERD_ARRAY_WEIGHTS].whole)
            engine->units[i].weights = sherd_storage_view(&engine->storage, unit, SHERD_ARRAY_WEIGHTS).data;
    }
}

int sherd_fetch_init(sherd_engine *engine)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    fetcher->capacity = 2 * engine->plan.unit_count + 1;
    SHERD_TRY(SHERD_ALLOCATE(fetcher->jobs, fetcher->capacity));
    sherd_fetch_locate(engine);
    for (int i = 0; i < engine->plan.unit_count; i++)
        engine->units[i].current = engine->plan.units[i].homes[SHERD_ARRAY_WEIGHTS].whole;
    SHERD_TRY(sherd_gather_init(&fetcher->gather, engine->group, engine->plan.gather_piece_bytes));
    return sherd_gather_relay_init(&fetcher->relay, &fetcher->gather, &engine->storage);
}

void sherd_fetch_destroy(struct sherd_fetcher *fetcher)
{
    sherd_gather_destroy(&fetcher->gather);
    sherd_gather_relay_destroy(&fetcher->relay);
    free(fetcher->jobs);
}

static void copy_and_pop(struct sherd_stream *stream, char *to, const char *from, int64_t bytes)
{
    if (stream->device) {
        sherd_device_copy(stream->device, SHERD_QUEUE_FETCH, to, from, bytes);
        sherd_stream_pop_after(stream, sherd_device_mark(stream->device, SHERD_QUEUE_FETCH));
    } else {
        memcpy(to, from, (size_t)bytes);
        sherd_stream_pop(stream);
    }
}

/* Copies the shard's tiles from their file into the gathered weights. */
static int load_shard(sherd_engine *engine, int id, bool *loaded)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    struct sherd_stream *stream = &engine->storage.streams[SHERD_STREAM_FETCH];
    const struct sherd_unit_plan *unit = &engine->plan.units[id];
    while (fetcher->next_loaded < unit->shard.end) {
        while (fetcher->next_pushed < unit->shard.end && sherd_stream_has_room(stream)) {
            struct sherd_range ahead = sherd_plan_tile(&engine->plan, unit, fetcher->next_pushed);
            sherd_storage_push(&engine->storage, stream, unit, ahead, SHERD_BIT(SHERD_ARRAY_WEIGHTS), 0);
            fetcher->next_pushed = ahead.end;
        }
        SHERD_TRY(sherd_stream_poll(stream));
        const struct sherd_span *spans = sherd_stream_front(stream);
        if (!spans)
            break;
        struct sherd_range tile = sherd_plan_tile(&engine->plan, unit, fetcher->next_loaded);
        struct sherd_range bytes = sherd_layout_bytes(&unit->layout, SHERD_LAYOUT_WEIGHTS, tile);
        copy_and_pop(stream, engine->units[id].weights + bytes.first, spans[SHERD_ARRAY_WEIGHTS].data,
                     sherd_range_size(bytes));
        fetcher->next_loaded = tile.end;
    }
    *loaded = fetcher->next_loaded >= unit->shard.end;
    return 0;
}

static void start_exchange(sherd_engine *engine, struct sherd_fetch_job job)
{
    struct sherd_gather *gather = &engine->fetcher.gather;
    const struct sherd_plan *plan = &engine->plan;
    const struct sherd_unit_plan *unit = &plan->units[job.unit];
    const struct sherd_home *home = &unit->homes[job.array];
    for (int rank = 0; rank < plan->ranks; rank++) {
        struct sherd_range slice = sherd_layout_slice(&unit->layout, rank, plan->ranks);
        gather->cuts[rank + 1] = sherd_layout_bytes(&unit->layout, sherd_array_layout(job.array), slice).end;
    }
    bool weights = job.array == SHERD_ARRAY_WEIGHTS;
    int tag = sherd_unit_tag(job.unit, weights ? SHERD_TRAFFIC_WEIGHTS : SHERD_TRAFFIC_SUMS);
    char *whole = weights ? engine->units[job.unit].weights
                          : sherd_storage_view(&engine->storage, unit, job.array).data;
    char *own_place = whole + gather->cuts[plan->rank];
    if (home->whole || sherd_home_is_file(home) || plan->gpu.used) {
        sherd_gather_relay_start(&engine->fetcher.relay, own_place, whole, tag,
                                 engine->units[job.unit].loaded);
        return;
    }
    /* The others take the shard from its home, and need not wait for this rank's own copy. */
    const char *shard = sherd_storage_view(&engine->storage, unit, job.array).data;
    sherd_gather_start(gather, shard, whole, tag);
    sherd_gather_advance(gather);
    memcpy(own_place, shard, (size_t)(gather->cuts[plan->rank + 1] - gather->cuts[plan->rank]));
}

static int advance_loads(sherd_engine *engine)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    for (; fetcher->loaded < fetcher->queued; fetcher->loaded++, fetcher->loading = false) {
        struct sherd_fetch_job job = fetcher->jobs[fetcher->loaded % fetcher->capacity];
        const struct sherd_unit_plan *unit = &engine->plan.units[job.unit];
        if (!fetcher->loading && !sherd_update_has_passed(engine, job.unit))
            return 0;
        if (!fetcher->loading) {
            fetcher->next_pushed = fetcher->next_loaded = unit->shard.first;
            sherd_gpu_load(engine, job.unit, job.released);
        }
        fetcher->loading = true;
        bool loaded = true;
        if (sherd_home_is_file(&unit->homes[job.array]))
            SHERD_TRY(load_shard(engine, job.unit, &loaded));
        if (!loaded)
            return 0;
        engine->units[job.unit].loaded = sherd_device_mark(engine->gpu.device, SHERD_QUEUE_FETCH);
    }
    return 0;
}

int sherd_fetch_advance(sherd_engine *engine)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    SHERD_TRY(advance_loads(engine));
    for (; fetcher->completed < fetcher->loaded; fetcher->completed++, fetcher->exchanging = false) {
        if (!fetcher->exchanging)
            start_exchange(engine, fetcher->jobs[fetcher->completed % fetcher->capacity]);
        fetcher->exchanging = true;
        if (!sherd_gather_relay_advance(&fetcher->relay))
            return 0;
        engine->group->activity++;
    }
    return 0;
}

static int64_t enqueue(sherd_engine *engine, int unit, int array)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    fetcher->jobs[fetcher->queued % fetcher->capacity] = (struct sherd_fetch_job){
        unit, array, sherd_device_latest_mark(engine->gpu.device, SHERD_QUEUE_CALLER)};
    return ++fetcher->queued;
}

static int64_t weight_bytes(const sherd_engine *engine, int unit)
{
    return engine->plan.units[unit].layout.bytes[SHERD_LAYOUT_WEIGHTS];
}

bool sherd_fetch_try(sherd_engine *engine, int unit)
{
    struct sherd_unit_state *state = &engine->units[unit];
    if (!state->weights)
        state->weights = sherd_pool_try(&engine->storage.weights_pool, weight_bytes(engine, unit));
    if (state->weights && !state->current) {
        state->current = true;
        state->fetch_ticket = enqueue(engine, unit, SHERD_ARRAY_WEIGHTS);
        engine->fetcher.gathers++;
        engine->fetcher.bytes_gathered += weight_bytes(engine, unit);
    }
    return state->current;
}

int sherd_fetch_request(sherd_engine *engine, int unit)
{
    if (!engine->units[unit].weights)
        SHERD_TRY(sherd_pool_take(&engine->storage.weights_pool, weight_bytes(engine, unit),
                                  &engine->units[unit].weights));
    sherd_fetch_try(engine, unit);
    return 0;
}

int sherd_fetch_await(sherd_engine *engine, int unit)
{
    SHERD_WAIT_UNTIL(engine->group, engine->fetcher.completed >= engine->units[unit].fetch_ticket &&
                                        sherd_update_has_passed(engine, unit));
    return 0;
}

void sherd_fetch_drop(sherd_engine *engine, int unit)
{
    struct sherd_unit_state *state = &engine->units[unit];
    if (engine->plan.units[unit].homes[SHERD_ARRAY_WEIGHTS].whole || !state->weights)
        return;
    sherd_pool_give(&engine->storage.weights_pool, state->weights);
    state->weights = NULL;
    state->current = false;
}

void sherd_fetch_invalidate(sherd_engine *engine, int unit)
{
    bool only_copy = engine->plan.units[unit].homes[SHERD_ARRAY_WEIGHTS].whole &&
                     (engine->plan.replicated || engine->plan.ranks == 1);
    engine->units[unit].current = only_copy;
}

int sherd_fetch_sums(sherd_engine *engine)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    if (!engine->plan.replicated || engine->plan.ranks == 1)
        return 0;
    for (int unit = 0; unit < engine->plan.unit_count; unit++) {
        if (engine->units[unit].sum_is_scattered)
            enqueue(engine, unit, SHERD_ARRAY_SUM);
        engine->units[unit].sum_is_scattered = false;
    }
    SHERD_WAIT_UNTIL(engine->group, fetcher->completed == fetcher->queued);
    return 0;
}
