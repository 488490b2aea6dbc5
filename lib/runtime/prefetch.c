#include "lib/runtime/prefetch.h"

#include "base/alloc.h"
#include "lib/plan/prefetch_window.h"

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

int sherd_prefetch_init(struct sherd_prefetcher *prefetcher, struct sherd_all_gather *gather)
{
    const struct sherd_model *model = gather->context->model;
    *prefetcher = (struct sherd_prefetcher){.context = gather->context, .gather = gather};
    SHERD_TRY(SHERD_ALLOCATE(prefetcher->units, model->unit_count));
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
    free(prefetcher->units);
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
    int64_t end = sherd_min(expected->length, prefetcher->cursor + SHERD_PREFETCH_WINDOW);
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

static void look_ahead(const struct sherd_prefetcher *prefetcher, int acquired,
                       struct sherd_prefetch_window *window)
{
    sherd_look_ahead(prefetcher->context->plan, prefetcher->expected.units + prefetcher->cursor,
                     prefetcher->expected.length - prefetcher->cursor, prefetcher->held_elements, acquired,
                     window);
}

/* ---- Gathered copies ---- */

static bool is_always_whole(const struct sherd_prefetcher *prefetcher, int unit)
{
    return prefetcher->context->plan->units[unit].homes[SHERD_ARRAY_WEIGHTS].whole;
}

static int64_t elements_of(const struct sherd_prefetcher *prefetcher, int unit)
{
    return prefetcher->context->plan->units[unit].layout.elements;
}

/* Drops the idle units that are neither hinted nor within the window; without a window, all. */
static int evict(struct sherd_prefetcher *prefetcher, const struct sherd_prefetch_window *window)
{
    int kept = 0;
    for (int i = 0; i < prefetcher->idle_count; i++) {
        int unit = prefetcher->idle[i];
        struct sherd_prefetched_unit *state = &prefetcher->units[unit];
        if (!state->is_held && window && (state->is_hinted || sherd_prefetch_window_find(window, unit))) {
            prefetcher->idle[kept++] = unit;
            continue;
        }
        state->is_hinted = false;
        if (!state->is_held) {
            SHERD_TRY(sherd_all_gather_await(prefetcher->gather, unit));
            sherd_all_gather_drop(prefetcher->gather, unit);
        }
    }
    prefetcher->idle_count = kept;
    return 0;
}

/* Returns whether the unit is here or on its way. */
static bool request_if_room(struct sherd_prefetcher *prefetcher, int unit)
{
    if (prefetcher->gather->units[unit].current)
        return true;
    if (!sherd_all_gather_try(prefetcher->gather, unit))
        return false;
    if (!is_always_whole(prefetcher, unit))
        prefetcher->idle[prefetcher->idle_count++] = unit;
    return true;
}

static void run_ahead(struct sherd_prefetcher *prefetcher, const struct sherd_prefetch_window *window)
{
    for (int i = 0; i < window->count && window->units[i].prefetch; i++)
        if (!request_if_room(prefetcher, window->units[i].unit))
            return;
}

int sherd_prefetch_acquire(struct sherd_prefetcher *prefetcher, int unit)
{
    prefetcher->units[unit].is_held = true;
    if (!prefetcher->context->plan->gathers)
        return 0;
    prefetcher->held_elements += is_always_whole(prefetcher, unit) ? 0 : elements_of(prefetcher, unit);
    follow(prefetcher, unit);
    struct sherd_prefetch_window window;
    look_ahead(prefetcher, unit, &window);
    SHERD_TRY(evict(prefetcher, &window));
    if (!sherd_all_gather_try(prefetcher->gather, unit)) {
        SHERD_TRY(evict(prefetcher, NULL));
        SHERD_TRY(sherd_all_gather_request(prefetcher->gather, unit));
    }
    run_ahead(prefetcher, &window);
    return 0;
}

void sherd_prefetch_release(struct sherd_prefetcher *prefetcher, int unit)
{
    prefetcher->units[unit].is_held = false;
    if (is_always_whole(prefetcher, unit))
        return;
    prefetcher->held_elements -= elements_of(prefetcher, unit);
    struct sherd_prefetch_window window;
    look_ahead(prefetcher, SHERD_NO_UNIT, &window);
    const struct sherd_sighting *next_use = sherd_prefetch_window_find(&window, unit);
    if (next_use && next_use->keep)
        prefetcher->idle[prefetcher->idle_count++] = unit;
    else
        sherd_all_gather_drop(prefetcher->gather, unit);
    run_ahead(prefetcher, &window);
}

void sherd_prefetch_hint(struct sherd_prefetcher *prefetcher, int unit)
{
    int64_t live = prefetcher->held_elements + elements_of(prefetcher, unit);
    for (int i = 0; i < prefetcher->idle_count; i++)
        live += prefetcher->idle[i] == unit ? 0 : elements_of(prefetcher, prefetcher->idle[i]);
    bool takes_room = !is_always_whole(prefetcher, unit);
    if (prefetcher->units[unit].is_held ||
        (takes_room && live > prefetcher->context->settings->max_live_parameters))
        return;
    prefetcher->units[unit].is_hinted = request_if_room(prefetcher, unit) && takes_room;
}

int sherd_prefetch_flush(struct sherd_prefetcher *prefetcher)
{
    SHERD_WAIT_UNTIL(prefetcher->context->group, sherd_all_gather_is_idle(prefetcher->gather));
    return evict(prefetcher, NULL);
}

int sherd_prefetch_end_micro_step(struct sherd_prefetcher *prefetcher)
{
    if (prefetcher->recorded.length > 0) {
        struct sherd_trace spare = {.units = prefetcher->expected.units};
        prefetcher->expected = prefetcher->recorded;
        prefetcher->recorded = spare;
        index_expected(prefetcher, prefetcher->context->model->unit_count);
    }
    prefetcher->cursor = 0;
    prefetcher->has_gone_backward = false;
    return sherd_prefetch_flush(prefetcher);
}
