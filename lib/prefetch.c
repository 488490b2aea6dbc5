#include "lib/prefetch.h"

#include "base/alloc.h"
#include "lib/engine.h"

/* A longer order is recorded only this far. */
enum { ACQUIRES_PER_UNIT = 4, SPARE_ACQUIRES = 1024 };

/* ---- The order ---- */

static void index_expected(struct sherd_prefetcher *prefetcher, int units)
{
    for (int unit = 0; unit < units; unit++)
        prefetcher->first_position[unit] = -1;
    for (int i = prefetcher->expected.length - 1; i >= 0; i--)
        prefetcher->first_position[prefetcher->expected.units[i]] = i;
}

int sherd_prefetch_init(sherd_engine *engine)
{
    struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    const struct sherd_model *model = &engine->model;
    prefetcher->capacity =
        (int)sherd_max(model->order_length, ACQUIRES_PER_UNIT * model->unit_count + SPARE_ACQUIRES);
    SHERD_TRY(SHERD_ALLOCATE(prefetcher->expected.units, prefetcher->capacity));
    SHERD_TRY(SHERD_ALLOCATE(prefetcher->recorded.units, prefetcher->capacity));
    SHERD_TRY(SHERD_ALLOCATE(prefetcher->first_position, model->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(prefetcher->idle, model->unit_count));
    for (; prefetcher->expected.length < model->order_length; prefetcher->expected.length++)
        prefetcher->expected.units[prefetcher->expected.length] = model->order[prefetcher->expected.length];
    index_expected(prefetcher, model->unit_count);
    return 0;
}

void sherd_prefetch_destroy(struct sherd_prefetcher *prefetcher)
{
    free(prefetcher->expected.units);
    free(prefetcher->recorded.units);
    free(prefetcher->first_position);
    free(prefetcher->idle);
}

/* Whether what is recorded so far was an evaluation pass, which the next micro-step is unlikely to repeat. If
   the previous one seemed so too, it is simply part of the order. */
static bool follows_evaluation(const struct sherd_prefetcher *prefetcher, int unit)
{
    return !prefetcher->has_gone_backward && !prefetcher->expected.is_cut &&
           prefetcher->recorded.length > 0 && prefetcher->recorded.units[0] == unit;
}

/* The caller went on as expected, skipped a few units, or jumped; in that order of belief. */
static void follow(struct sherd_prefetcher *prefetcher, int unit)
{
    const struct sherd_trace *expected = &prefetcher->expected;
    int first = prefetcher->first_position[unit], found = -1;
    bool as_expected = prefetcher->cursor < expected->length && expected->units[prefetcher->cursor] == unit;
    bool restarts = first == 0 && !as_expected;
    int64_t end = sherd_min(expected->length, prefetcher->cursor + SHERD_HORIZON);
    for (int i = prefetcher->cursor; !restarts && found < 0 && i < end; i++)
        found = expected->units[i] == unit ? i : -1;
    if (found >= 0 || first >= 0)
        prefetcher->cursor = (found >= 0 ? found : first) + 1;

    if (restarts && follows_evaluation(prefetcher, unit)) {
        prefetcher->recorded.length = 0;
        prefetcher->recorded.is_cut = true;
    }
    if (prefetcher->recorded.length < prefetcher->capacity)
        prefetcher->recorded.units[prefetcher->recorded.length++] = unit;
}

static void look_ahead(const sherd_engine *engine, int acquired, struct sherd_horizon *horizon)
{
    const struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    sherd_look_ahead(&engine->plan, prefetcher->expected.units + prefetcher->cursor,
                     prefetcher->expected.length - prefetcher->cursor, prefetcher->held_elements, acquired,
                     horizon);
}

/* ---- Gathered copies ---- */

static bool is_always_whole(const sherd_engine *engine, int unit)
{
    return engine->plan.units[unit].homes[SHERD_ARRAY_WEIGHTS].whole;
}

/* Drops the idle units that are neither hinted nor within the horizon; without a horizon, all. */
static int evict(sherd_engine *engine, const struct sherd_horizon *horizon)
{
    struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    int kept = 0;
    for (int i = 0; i < prefetcher->idle_count; i++) {
        int unit = prefetcher->idle[i];
        struct sherd_unit_state *state = &engine->units[unit];
        if (state->holds == 0 && horizon && (state->hinted || sherd_horizon_find(horizon, unit))) {
            prefetcher->idle[kept++] = unit;
            continue;
        }
        state->hinted = false;
        if (state->holds == 0) {
            SHERD_TRY(sherd_fetch_await(engine, unit));
            sherd_fetch_drop(engine, unit);
        }
    }
    prefetcher->idle_count = kept;
    return 0;
}

/* Returns whether the unit is here or on its way. */
static bool request_if_room(sherd_engine *engine, int unit)
{
    struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    if (engine->units[unit].current)
        return true;
    if (!sherd_fetch_try(engine, unit))
        return false;
    if (!is_always_whole(engine, unit))
        prefetcher->idle[prefetcher->idle_count++] = unit;
    return true;
}

static void run_ahead(sherd_engine *engine, const struct sherd_horizon *horizon)
{
    for (int i = 0; i < horizon->count && horizon->units[i].prefetch; i++)
        if (!request_if_room(engine, horizon->units[i].unit))
            return;
}

int sherd_prefetch_acquire(sherd_engine *engine, int unit)
{
    struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    if (!engine->plan.gathers || engine->in_gather_scope)
        return 0;
    prefetcher->held_elements += is_always_whole(engine, unit) ? 0 : engine->plan.units[unit].layout.elements;
    follow(prefetcher, unit);
    struct sherd_horizon horizon;
    look_ahead(engine, unit, &horizon);
    SHERD_TRY(evict(engine, &horizon));
    if (!sherd_fetch_try(engine, unit)) {
        SHERD_TRY(evict(engine, NULL));
        SHERD_TRY(sherd_fetch_request(engine, unit));
    }
    run_ahead(engine, &horizon);
    return 0;
}

void sherd_prefetch_release(sherd_engine *engine, int unit)
{
    struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    if (is_always_whole(engine, unit) || engine->in_gather_scope)
        return;
    prefetcher->held_elements -= engine->plan.units[unit].layout.elements;
    struct sherd_horizon horizon;
    look_ahead(engine, SHERD_NO_UNIT, &horizon);
    const struct sherd_sighting *next_use = sherd_horizon_find(&horizon, unit);
    if (next_use && next_use->keep)
        prefetcher->idle[prefetcher->idle_count++] = unit;
    else
        sherd_fetch_drop(engine, unit);
    run_ahead(engine, &horizon);
}

void sherd_prefetch_hint(sherd_engine *engine, int unit)
{
    const struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    int64_t live = prefetcher->held_elements + engine->plan.units[unit].layout.elements;
    for (int i = 0; i < prefetcher->idle_count; i++)
        live += prefetcher->idle[i] == unit ? 0 : engine->plan.units[prefetcher->idle[i]].layout.elements;
    bool takes_room = !is_always_whole(engine, unit);
    if (engine->units[unit].holds > 0 || engine->in_gather_scope ||
        (takes_room && live > engine->settings.max_live_parameters))
        return;
    engine->units[unit].hinted = request_if_room(engine, unit) && takes_room;
}

int sherd_prefetch_flush(sherd_engine *engine)
{
    SHERD_WAIT_UNTIL(engine->group, engine->fetcher.completed == engine->fetcher.queued);
    return evict(engine, NULL);
}

int sherd_prefetch_end_micro_step(sherd_engine *engine)
{
    struct sherd_prefetcher *prefetcher = &engine->prefetcher;
    if (prefetcher->recorded.length > 0) {
        struct sherd_trace spare = {.units = prefetcher->expected.units};
        prefetcher->expected = prefetcher->recorded;
        prefetcher->recorded = spare;
        index_expected(prefetcher, engine->model.unit_count);
    }
    prefetcher->cursor = 0;
    prefetcher->has_gone_backward = false;
    return sherd_prefetch_flush(engine);
}
