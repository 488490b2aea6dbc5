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

/* ---- A job's units and memory ---- */

static struct sherd_fetch_job *job_number(const struct sherd_fetcher *fetcher, int64_t number)
{
    return &fetcher->jobs[number % fetcher->capacity];
}

/* Moves a copy of a job on to its next unit; after the last, job->unit is -1. */
static void next_unit(const struct sherd_plan *plan, struct sherd_fetch_job *job)
{
    for (bool found = false; !found; job->mates >>= 1) {
        found = job->mates & 1 || !job->mates;
        job->unit = job->mates ? plan->units[job->unit].next_mate : -1;
    }
}

/* Where the array becomes whole; for sums, as whole as this rank's shard. */
static struct sherd_view destination(const sherd_engine *engine, const struct sherd_fetch_job *job)
{
    if (job->array == SHERD_ARRAY_WEIGHTS)
        return (struct sherd_view){engine->units[job->unit].weights, 0, SHERD_LAYOUT_WEIGHTS};
    return sherd_storage_view(&engine->storage, &engine->plan.units[job->unit], job->array);
}

/* A member's bytes of that. */
static struct sherd_range bytes_of(const sherd_engine *engine, const struct sherd_fetch_job *job, int member)
{
    const struct sherd_unit_layout *unit = &engine->plan.units[job->unit].layout;
    struct sherd_view whole = destination(engine, job);
    struct sherd_range bytes = sherd_layout_bytes(
        unit, whole.layout, sherd_member_slice(engine->plan.partition, unit, job->team, member));
    return (struct sherd_range){bytes.first - whole.start, bytes.end - whole.start};
}

/* Sums are private, so neighbours gather them in a shared buffer and copy them out. */
static bool meets_in_buffer(const struct sherd_fetch_job *job)
{
    return job->shared && job->array == SHERD_ARRAY_SUM;
}

/* The buffer in which each member's bytes of all the job's units lie together, or NULL if they travel in
 * place. */
static char *packing(const sherd_engine *engine, const struct sherd_fetch_job *job)
{
    return meets_in_buffer(job) ? engine->storage.gathered_sums.data
           : job->mates         ? engine->storage.bundle.data
                                : NULL;
}

static bool is_local(const sherd_engine *engine, int unit)
{
    return engine->plan.units[unit].layout.is_local;
}

static struct sherd_pool *pool_for(sherd_engine *engine, int unit)
{
    return is_local(engine, unit) ? &engine->storage.local_pool : &engine->storage.weights_pool;
}

static char *secondary_copy(const sherd_engine *engine, int unit)
{
    return engine->storage.regions[SHERD_STORE_HOST].data + engine->plan.units[unit].secondary_offset;
}

static void mark(const sherd_engine *engine, const struct sherd_fetch_job *job, enum sherd_gather_mark what)
{
    if (job->shared)
        sherd_board_mark(&engine->node.board, sherd_gather_mark(job->unit, what), job->stamp);
}

static bool neighbours_have(const sherd_engine *engine, const struct sherd_fetch_job *job,
                            enum sherd_gather_mark what)
{
    return !job->shared ||
           sherd_board_all_marked(&engine->node.board, sherd_gather_mark(job->unit, what), job->stamp);
}

static bool fills_loan(const sherd_engine *engine, const struct sherd_fetch_job *job)
{
    return job->array == SHERD_ARRAY_WEIGHTS &&
           !engine->plan.units[job->unit].homes[SHERD_ARRAY_WEIGHTS].whole;
}

/* ---- Loading ---- */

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

static bool is_loaded_from_file(const sherd_engine *engine, const struct sherd_fetch_job *job)
{
    return job->team != SHERD_TEAM_SECONDARY &&
           sherd_home_is_file(&engine->plan.units[job->unit].homes[job->array]);
}

/* A neighbour that has not claimed a loan may still be using the unit that had it before. */
static bool may_load(const sherd_engine *engine, const struct sherd_fetch_job *job)
{
    for (struct sherd_fetch_job at = *job; at.unit >= 0; next_unit(&engine->plan, &at))
        if (!sherd_update_has_passed(engine, at.unit))
            return false;
    return !fills_loan(engine, job) || neighbours_have(engine, job, SHERD_CLAIMED);
}

static int advance_loads(sherd_engine *engine)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    for (; fetcher->loaded < fetcher->queued; fetcher->loaded++, fetcher->loading = false) {
        const struct sherd_fetch_job *job = job_number(fetcher, fetcher->loaded);
        if (!fetcher->loading && !may_load(engine, job))
            return 0;
        if (!fetcher->loading) {
            fetcher->next_pushed = fetcher->next_loaded = engine->plan.units[job->unit].shard.first;
            sherd_gpu_load(engine, job->unit, fills_loan(engine, job), job->released);
        }
        fetcher->loading = true;
        bool loaded = true;
        if (is_loaded_from_file(engine, job))
            SHERD_TRY(load_shard(engine, job->unit, &loaded));
        if (!loaded)
            return 0;
        engine->units[job->unit].loaded = sherd_device_mark(engine->gpu.device, SHERD_QUEUE_FETCH);
    }
    return 0;
}

/* ---- Exchanging ---- */

static void place_member(sherd_engine *engine, const struct sherd_fetch_job *job, int member, int64_t *packed)
{
    struct sherd_range *range = &engine->fetcher.gather.ranges[member];
    if (!packing(engine, job)) {
        *range = bytes_of(engine, job, member);
        return;
    }
    range->first = *packed;
    for (struct sherd_fetch_job at = *job; at.unit >= 0; next_unit(&engine->plan, &at))
        *packed += sherd_range_size(bytes_of(engine, &at, member));
    range->end = *packed;
}

static void place_members(sherd_engine *engine, const struct sherd_fetch_job *job,
                          const struct sherd_team *team)
{
    int64_t packed = 0;
    for (int member = 0; meets_in_buffer(job) && member < team->roster.size; member++)
        place_member(engine, job, member, &packed);
    for (int i = 0; !meets_in_buffer(job) && i <= team->client_count; i++)
        place_member(engine, job, i < team->client_count ? team->clients[i] : team->own, &packed);
}

/* Packs this rank's bytes, and unpacks any other member's. */
static void copy_member(sherd_engine *engine, const struct sherd_fetch_job *job, int member)
{
    const struct sherd_gather *gather = &engine->fetcher.gather;
    char *packed = packing(engine, job) + gather->ranges[member].first;
    bool packs = member == gather->team->own;
    for (struct sherd_fetch_job at = *job; at.unit >= 0; next_unit(&engine->plan, &at)) {
        struct sherd_range bytes = bytes_of(engine, &at, member);
        char *place = destination(engine, &at).data + bytes.first;
        memcpy(packs ? packed : place, packs ? place : packed, (size_t)sherd_range_size(bytes));
        packed += sherd_range_size(bytes);
    }
}

static void start_exchange(sherd_engine *engine, const struct sherd_fetch_job *job)
{
    struct sherd_gather *gather = &engine->fetcher.gather;
    const struct sherd_team *team = gather->team = sherd_node_team(&engine->node, job->team, job->shared);
    int tag = sherd_unit_tag(job->unit,
                             job->array == SHERD_ARRAY_WEIGHTS ? SHERD_TRAFFIC_WEIGHTS : SHERD_TRAFFIC_SUMS);
    place_members(engine, job, team);
    char *whole = packing(engine, job);
    if (whole)
        copy_member(engine, job, team->own);
    else
        whole = destination(engine, job).data;
    char *own_place = whole + gather->ranges[team->own].first;
    if (!fills_loan(engine, job) || is_loaded_from_file(engine, job) || engine->plan.gpu.used) {
        sherd_gather_relay_start(&engine->fetcher.relay, own_place, whole, tag,
                                 engine->units[job->unit].loaded);
        return;
    }
    /* The other nodes take the shard from its home, and need not wait for this rank's own copy. */
    const char *shard =
        job->team == SHERD_TEAM_SECONDARY
            ? secondary_copy(engine, job->unit)
            : sherd_storage_view(&engine->storage, &engine->plan.units[job->unit], job->array).data;
    sherd_gather_start(gather, shard, whole, tag);
    sherd_gather_advance(gather);
    memcpy(own_place, shard, (size_t)sherd_range_size(gather->ranges[team->own]));
}

/* The buffer for sums is claimed once this rank has emptied it. */
static bool may_exchange(sherd_engine *engine, const struct sherd_fetch_job *job)
{
    if (!meets_in_buffer(job))
        return true;
    if (engine->fetcher.completed < engine->fetcher.exchanged)
        return false;
    mark(engine, job, SHERD_CLAIMED);
    return neighbours_have(engine, job, SHERD_CLAIMED);
}

static bool exchange(sherd_engine *engine, const struct sherd_fetch_job *job)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    if (is_local(engine, job->unit))
        return true;
    if (!fetcher->exchanging && !may_exchange(engine, job))
        return false;
    if (!fetcher->exchanging)
        start_exchange(engine, job);
    fetcher->exchanging = !sherd_gather_relay_advance(&fetcher->relay);
    if (fetcher->exchanging)
        return false;
    const struct sherd_team *team = fetcher->gather.team;
    for (int i = 0; job->mates && !meets_in_buffer(job) && i < team->client_count; i++)
        copy_member(engine, job, team->clients[i]);
    mark(engine, job, SHERD_CONTRIBUTED);
    return true;
}

static bool complete(sherd_engine *engine, const struct sherd_fetch_job *job)
{
    if (!neighbours_have(engine, job, SHERD_CONTRIBUTED))
        return false;
    const struct sherd_team *team = engine->fetcher.gather.team;
    for (int member = 0; meets_in_buffer(job) && member < team->roster.size; member++)
        if (member != team->own)
            copy_member(engine, job, member);
    const struct sherd_unit_plan *unit = &engine->plan.units[job->unit];
    if (job->team == SHERD_TEAM_SHARDS && unit->has_secondary) {
        struct sherd_range bytes =
            sherd_layout_bytes(&unit->layout, SHERD_LAYOUT_WEIGHTS,
                               sherd_own_slice(engine->plan.partition, &unit->layout, SHERD_TEAM_SECONDARY));
        memcpy(secondary_copy(engine, job->unit), destination(engine, job).data + bytes.first,
               (size_t)sherd_range_size(bytes));
    }
    return true;
}

int sherd_fetch_advance(sherd_engine *engine)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    SHERD_TRY(advance_loads(engine));
    for (bool moved = true; moved; engine->group->activity += moved) {
        bool exchanged =
            fetcher->exchanged < fetcher->loaded && exchange(engine, job_number(fetcher, fetcher->exchanged));
        fetcher->exchanged += exchanged;
        bool completed = fetcher->completed < fetcher->exchanged &&
                         complete(engine, job_number(fetcher, fetcher->completed));
        fetcher->completed += completed;
        moved = exchanged || completed;
    }
    return 0;
}

/* ---- Queueing ---- */

static bool is_wanted(const sherd_engine *engine, int unit, int array)
{
    return array == SHERD_ARRAY_WEIGHTS ? !engine->units[unit].current : engine->units[unit].sum_is_scattered;
}

/* A job for the unit, and for the others in its bundle that need one. */
static struct sherd_fetch_job gather_mates(const sherd_engine *engine, int unit, int array)
{
    const struct sherd_unit_plan *units = engine->plan.units;
    struct sherd_fetch_job job = {.unit = units[unit].first_mate, .array = array};
    while (!is_wanted(engine, job.unit, array))
        job.unit = units[job.unit].next_mate;
    for (int mate = units[job.unit].next_mate, bit = 0; mate >= 0; mate = units[mate].next_mate, bit++)
        job.mates |= (uint64_t)is_wanted(engine, mate, array) << bit;
    return job;
}

static bool lands_in_shared_memory(const sherd_engine *engine, const struct sherd_fetch_job *job)
{
    if (job->array == SHERD_ARRAY_SUM)
        return engine->plan.gathered_sums_bytes > 0;
    if (fills_loan(engine, job))
        return sherd_pool_slot_of(&engine->storage.weights_pool, engine->units[job->unit].weights)
                   ->share.parts > 0;
    return engine->plan.units[job->unit].homes[SHERD_ARRAY_WEIGHTS].store == SHERD_STORE_SHARED;
}

static int64_t weight_bytes(const sherd_engine *engine, int unit)
{
    return engine->plan.units[unit].layout.bytes[SHERD_LAYOUT_WEIGHTS];
}

static void note_requested(sherd_engine *engine, int unit, int array)
{
    struct sherd_unit_state *state = &engine->units[unit];
    if (array == SHERD_ARRAY_SUM) {
        state->sum_is_scattered = false;
        return;
    }
    state->current = true;
    state->secondary_is_current = engine->plan.units[unit].has_secondary;
    state->fetch_ticket = engine->fetcher.queued;
    engine->fetcher.gathers++;
    engine->fetcher.bytes_gathered += weight_bytes(engine, unit);
}

static void enqueue(sherd_engine *engine, int unit, int array)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    struct sherd_fetch_job *job = job_number(fetcher, fetcher->queued++);
    *job = gather_mates(engine, unit, array);
    job->team = array == SHERD_ARRAY_SUM                   ? SHERD_TEAM_REPLICAS
                : engine->units[unit].secondary_is_current ? SHERD_TEAM_SECONDARY
                                                           : SHERD_TEAM_SHARDS;
    job->shared = !is_local(engine, unit) && lands_in_shared_memory(engine, job);
    job->stamp = sherd_board_stamp(engine->group, fetcher->queued);
    job->released = sherd_device_latest_mark(engine->gpu.device, SHERD_QUEUE_CALLER);
    if (fills_loan(engine, job))
        mark(engine, job, SHERD_CLAIMED);
    for (struct sherd_fetch_job at = *job; at.unit >= 0; next_unit(&engine->plan, &at))
        note_requested(engine, at.unit, array);
}

bool sherd_fetch_try(sherd_engine *engine, int unit)
{
    struct sherd_unit_state *state = &engine->units[unit];
    if (!state->weights)
        state->weights = sherd_pool_try(pool_for(engine, unit), weight_bytes(engine, unit));
    if (state->weights && !state->current)
        enqueue(engine, unit, SHERD_ARRAY_WEIGHTS);
    return state->current;
}

int sherd_fetch_request(sherd_engine *engine, int unit)
{
    if (!engine->units[unit].weights)
        SHERD_TRY(sherd_pool_take(pool_for(engine, unit), weight_bytes(engine, unit),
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
    sherd_pool_give(pool_for(engine, unit), state->weights);
    state->weights = NULL;
    state->current = false;
}

void sherd_fetch_invalidate(sherd_engine *engine, int unit)
{
    const struct sherd_plan *plan = &engine->plan;
    engine->units[unit].current = plan->units[unit].homes[SHERD_ARRAY_WEIGHTS].whole &&
                                  (plan->partition.shard_ranks == 1 || is_local(engine, unit));
    engine->units[unit].secondary_is_current = false;
}

int sherd_fetch_sums(sherd_engine *engine, struct sherd_range units)
{
    struct sherd_fetcher *fetcher = &engine->fetcher;
    if (!engine->plan.replicated)
        return 0;
    for (int unit = (int)units.first; unit < units.end; unit++)
        if (engine->units[unit].sum_is_scattered)
            enqueue(engine, unit, SHERD_ARRAY_SUM);
    SHERD_WAIT_UNTIL(engine->group, fetcher->completed == fetcher->queued);
    return 0;
}
