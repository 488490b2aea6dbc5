#include "lib/reduce.h"

#include <math.h>

#include "lib/gpu/passes.h"

/* ---- The queue ---- */

static int close_job(sherd_engine *engine)
{
    struct sherd_reducer *reducer = &engine->reducer;
    if (!reducer->has_open_job)
        return 0;
    struct sherd_reduce_job *job = sherd_reduce_job(reducer, reducer->queued);
    job->filled = sherd_device_mark(engine->gpu.device, SHERD_QUEUE_CALLER);
    job->stamp = sherd_board_stamp(engine->group, reducer->queued);
    if (job->shared) {
        sherd_board_mark(&engine->node.board, sherd_reduce_mark(reducer->queued, SHERD_SAMPLE_WEIGHT),
                         sherd_bits_of_real(job->weight));
        sherd_board_mark(&engine->node.board, sherd_reduce_mark(reducer->queued, SHERD_POSTED), job->stamp);
    }
    reducer->has_open_job = false;
    reducer->queued++;
    return sherd_reduce_advance(engine);
}

/* Waits for all but the latest `spared` queued jobs, and returns their buffers. */
static int return_buffers(sherd_engine *engine, int spared)
{
    struct sherd_reducer *reducer = &engine->reducer;
    SHERD_WAIT_UNTIL(engine->group, reducer->completed >= reducer->queued - spared);
    for (; reducer->returned < reducer->queued - spared; reducer->returned++) {
        const struct sherd_reduce_job *job = sherd_reduce_job(reducer, reducer->returned);
        for (int i = 0; i < job->part_count; i++)
            sherd_pool_give(&engine->storage.gradient_pool, job->parts[i].buffer);
        reducer->pool_is_free = job->emptied;
    }
    return 0;
}

static int empty_queue(sherd_engine *engine)
{
    SHERD_TRY(close_job(engine));
    return return_buffers(engine, 0);
}

static int borrow(sherd_engine *engine, int64_t bytes, char **buffer)
{
    /* One reduction may go on behind the caller, if it fits the config's bucket and leaves room. */
    struct sherd_reducer *reducer = &engine->reducer;
    int latest = sherd_reduce_job(reducer, reducer->queued + SHERD_REDUCE_JOBS - 1)->parts[0].unit;
    SHERD_TRY(return_buffers(engine, engine->plan.units[latest].layout.elements <=
                                         engine->settings.reduce_bucket_size));
    *buffer = sherd_pool_try(&engine->storage.gradient_pool, bytes);
    if (!*buffer) {
        SHERD_TRY(empty_queue(engine));
        SHERD_TRY(sherd_pool_take(&engine->storage.gradient_pool, bytes, buffer));
    }
    sherd_device_follow(engine->gpu.device, SHERD_QUEUE_CALLER, reducer->pool_is_free);
    return 0;
}

static int take_buffer(sherd_engine *engine, int unit, enum sherd_layout layout, struct sherd_view *buffer)
{
    *buffer = (struct sherd_view){.layout = layout};
    return borrow(engine, engine->plan.units[unit].layout.bytes[layout], &buffer->data);
}

int sherd_reduce_lend(sherd_engine *engine, int unit, char **buffer)
{
    struct sherd_view view;
    SHERD_TRY(take_buffer(engine, unit, SHERD_LAYOUT_GRADIENT, &view));
    *buffer = view.data;
    return 0;
}

enum terms { OWN_TERM = 1, OTHERS_TERMS = 2, ALL_TERMS = OWN_TERM | OTHERS_TERMS };

struct request {
    int unit;
    struct sherd_view buffer;
    double weight;
    enum terms terms;
    enum sherd_team_id team;
    bool apart; /* it goes to the second sum */
};

/* Weights need not be compared: a micro-step has one for its hand-ins, and a settlement one for each team. */
static bool can_join(const sherd_engine *engine, const struct sherd_reduce_job *job,
                     const struct request *request, bool shared)
{
    const struct sherd_unit_plan *unit = &engine->plan.units[request->unit];
    for (int i = 0; i < job->part_count; i++)
        if (job->parts[i].unit == request->unit)
            return false;
    return unit->bundled_piece_bytes > 0 && request->terms & OTHERS_TERMS && job->team == request->team &&
           job->layout == request->buffer.layout && job->adds_own == (request->terms == ALL_TERMS) &&
           job->shared == shared && job->part_count < SHERD_MOST_BUNDLED &&
           job->bytes + sherd_widest_bytes(&unit->layout) <= engine->plan.bundle_bytes &&
           job->piece_bytes + unit->bundled_piece_bytes <= engine->plan.bundle_piece_bytes;
}

static int open_job(sherd_engine *engine, const struct request *request, bool shared)
{
    struct sherd_reducer *reducer = &engine->reducer;
    SHERD_TRY(close_job(engine));
    SHERD_TRY(return_buffers(engine, SHERD_REDUCE_JOBS - 1));
    *sherd_reduce_job(reducer, reducer->queued) =
        (struct sherd_reduce_job){.team = request->team,
                                  .layout = request->buffer.layout,
                                  .weight = request->weight,
                                  .adds_own = request->terms & OWN_TERM,
                                  .exchanges = request->terms & OTHERS_TERMS,
                                  .shared = shared};
    reducer->has_open_job = true;
    return 0;
}

static void note_unsettled(struct sherd_reducer *reducer, int unit)
{
    struct sherd_range *units = &reducer->unsettled;
    units->first = units->first < units->end ? sherd_min(units->first, unit) : unit;
    units->end = sherd_max(units->end, unit + 1);
}

static int enqueue(sherd_engine *engine, struct request request)
{
    struct sherd_reducer *reducer = &engine->reducer;
    struct sherd_unit_state *state = &engine->units[request.unit];
    const struct sherd_unit_plan *unit = &engine->plan.units[request.unit];
    int64_t stride =
        sherd_pool_slot_of(&engine->storage.gradient_pool, request.buffer.data)->share.part_bytes;
    bool shared =
        request.terms & OTHERS_TERMS && stride > 0 && engine->node.routings[request.team] != SHERD_APART;
    if (!reducer->has_open_job ||
        !can_join(engine, sherd_reduce_job(reducer, reducer->queued), &request, shared))
        SHERD_TRY(open_job(engine, &request, shared));

    struct sherd_reduce_job *job = sherd_reduce_job(reducer, reducer->queued);
    struct sherd_reduce_part *part = &job->parts[job->part_count++];
    *part = (struct sherd_reduce_part){
        request.unit, unit, request.buffer.data, stride, !state->has_sum, !state->has_group_sum};
    if (request.apart) {
        struct sherd_second_sum *second = &engine->second_sums[request.unit];
        part->plan = &second->view;
        part->slice_is_fresh = !second->has_terms;
        second->has_terms = true;
    }
    job->bytes += sherd_widest_bytes(&unit->layout);
    job->piece_bytes += unit->bundled_piece_bytes;
    note_unsettled(reducer, request.unit);
    state->has_sum = true;
    state->sum_is_scattered = !unit->layout.is_local;
    state->has_group_sum |= request.team == SHERD_TEAM_SHARDS;
    return job->exchanges && unit->bundled_piece_bytes > 0 ? 0 : close_job(engine);
}

/* ---- Sums that wait ---- */

/* Where other ranks' slices add up: beside this rank's own if it keeps the whole sum, else in a loan. */
static int find_local_sum(sherd_engine *engine, int id, char **local)
{
    const struct sherd_unit_plan *unit = &engine->plan.units[id];
    if (!unit->homes[SHERD_ARRAY_SUM].whole)
        return borrow(engine, unit->layout.bytes[SHERD_LAYOUT_SUM], local);
    *local = sherd_storage_view(&engine->storage, unit, SHERD_ARRAY_SUM).data;
    return 0;
}

static void drop_local_sum(sherd_engine *engine, int id)
{
    struct sherd_unit_state *state = &engine->units[id];
    if (state->local_sum && !engine->plan.units[id].homes[SHERD_ARRAY_SUM].whole)
        sherd_pool_give(&engine->storage.gradient_pool, state->local_sum);
    state->local_sum = NULL;
}

static void add_beside_own_slice(struct sherd_addition *addition, struct sherd_range within)
{
    addition->source = SHERD_UNRECORDED;
    sherd_add_blocks(addition, (struct sherd_range){within.first, addition->unit->slice.first});
    sherd_add_blocks(addition, (struct sherd_range){addition->unit->slice.end, within.end});
}

static int add_locally(sherd_engine *engine, int id, struct sherd_view gradient, double weight)
{
    struct sherd_unit_state *state = &engine->units[id];
    const struct sherd_unit_plan *unit = &engine->plan.units[id];
    bool fresh = !state->local_sum;
    if (fresh)
        SHERD_TRY(find_local_sum(engine, id, &state->local_sum));
    state->local_weight = weight + (fresh ? 0 : state->local_weight);
    engine->reducer.local_weight = fmax(engine->reducer.local_weight, state->local_weight);
    struct sherd_addition addition = {.engine = engine,
                                      .unit = unit,
                                      .sum = {state->local_sum, 0, SHERD_LAYOUT_SUM},
                                      .term = {weight != 0 ? gradient.data : NULL, 0, gradient.layout},
                                      .weight = weight,
                                      .fresh = fresh};
    add_beside_own_slice(&addition, (struct sherd_range){0, unit->layout.blocks});
    return enqueue(engine, (struct request){id, gradient, weight, OWN_TERM, SHERD_TEAM_ALL, false});
}

/* Sends a copy of the other ranks' slices of a sum, so that it can start again at once. */
static int send_sum(sherd_engine *engine, int id, struct sherd_view sum, double weight,
                    enum sherd_team_id team)
{
    const struct sherd_unit_plan *unit = &engine->plan.units[id];
    double magnitude = weight > 0 ? sherd_magnitude(weight) : 1;
    struct sherd_addition copy = {
        .engine = engine, .unit = unit, .term = sum, .weight = 1 / magnitude, .fresh = true};
    SHERD_TRY(take_buffer(engine, id, SHERD_LAYOUT_SENT_SUM, &copy.sum));
    add_beside_own_slice(&copy, team == SHERD_TEAM_REPLICAS ? unit->shard
                                                            : (struct sherd_range){0, unit->layout.blocks});
    return enqueue(engine, (struct request){id, copy.sum, magnitude, OTHERS_TERMS, team, false});
}

static int send_local_sum(sherd_engine *engine, int id)
{
    struct sherd_view sum = {engine->units[id].local_sum, 0, SHERD_LAYOUT_SUM};
    SHERD_TRY(send_sum(engine, id, sum, engine->reducer.local_weight, SHERD_TEAM_ALL));
    drop_local_sum(engine, id);
    return 0;
}

static int send_group_sum(sherd_engine *engine, int id)
{
    struct sherd_view sum = sherd_storage_view(&engine->storage, &engine->plan.units[id], SHERD_ARRAY_SUM);
    SHERD_TRY(send_sum(engine, id, sum, engine->reducer.group_weight, SHERD_TEAM_REPLICAS));
    engine->units[id].has_group_sum = false;
    return 0;
}

/* ---- Hand-ins ---- */

/* This rank's own slice is rounded too, so that the result does not depend on who owns it. */
static int narrow_for_sending(sherd_engine *engine, int id, struct sherd_view *gradient)
{
    const struct sherd_unit_layout *unit = &engine->plan.units[id].layout;
    struct sherd_view narrow;
    if (!unit->narrowed_for_sending)
        return 0;
    SHERD_TRY(take_buffer(engine, id, SHERD_LAYOUT_SENT_GRADIENT, &narrow));
    sherd_convert_unit(engine, unit, narrow, *gradient);
    sherd_pool_give(&engine->storage.gradient_pool, gradient->data);
    *gradient = narrow;
    return 0;
}

int sherd_reduce_hand_in(sherd_engine *engine, int unit, char *buffer, bool apart)
{
    const struct sherd_plan *plan = &engine->plan;
    const struct sherd_unit_state *state = &engine->units[unit];
    struct sherd_view gradient = {buffer, 0, SHERD_LAYOUT_GRADIENT};
    double weight = engine->accumulation.weight * plan->sum_scale;
    bool alone = plan->ranks == 1 || plan->units[unit].layout.is_local, early = !sherd_at_boundary(engine);
    if (!sherd_has_gradient(&plan->units[unit])) {
        sherd_pool_give(&engine->storage.gradient_pool, buffer);
        return 0;
    }
    bool defer = engine->deferring || (plan->reduce_at_boundary && early);
    if (!alone && (defer || state->local_sum)) {
        SHERD_TRY(add_locally(engine, unit, gradient, weight));
        return defer || plan->units[unit].bundled_piece_bytes > 0 ? 0 : send_local_sum(engine, unit);
    }
    SHERD_TRY(narrow_for_sending(engine, unit, &gradient));
    bool in_group = !alone && plan->reduce_in_group && (early || state->has_group_sum);
    return enqueue(engine, (struct request){unit, gradient, weight, alone ? OWN_TERM : ALL_TERMS,
                                            in_group ? SHERD_TEAM_SHARDS : SHERD_TEAM_ALL, apart});
}

int sherd_reduce_end_micro_step(sherd_engine *engine)
{
    return close_job(engine);
}

int sherd_reduce_materialise(sherd_engine *engine, int unit)
{
    struct request no_terms = {.unit = unit, .buffer.layout = SHERD_LAYOUT_GRADIENT, .team = SHERD_TEAM_ALL};
    if (engine->units[unit].has_sum)
        return 0;
    SHERD_TRY(borrow(engine, 0, &no_terms.buffer.data));
    return enqueue(engine, no_terms);
}

int sherd_reduce_merge(sherd_engine *engine)
{
    if (!sherd_second_sums_have_terms(engine))
        return 0;
    SHERD_TRY(empty_queue(engine));
    engine->reducer.unsettled = (struct sherd_range){0, engine->plan.unit_count};
    return sherd_second_sums_merge(engine);
}

int sherd_reduce_settle(sherd_engine *engine)
{
    struct sherd_range units = engine->reducer.unsettled;
    for (int unit = (int)units.first; unit < units.end; unit++)
        if (engine->units[unit].local_sum)
            SHERD_TRY(send_local_sum(engine, unit));
    SHERD_TRY(empty_queue(engine));
    for (int unit = (int)units.first; unit < units.end; unit++)
        if (engine->units[unit].has_group_sum)
            SHERD_TRY(send_group_sum(engine, unit));
    SHERD_TRY(empty_queue(engine));
    SHERD_TRY(sherd_gpu_settle(engine));
    engine->reducer.unsettled = (struct sherd_range){0, 0};
    return sherd_fetch_sums(engine, units);
}

int sherd_reduce_reset(sherd_engine *engine)
{
    SHERD_TRY(empty_queue(engine));
    engine->reducer.local_weight = engine->reducer.group_weight = 0;
    for (int unit = 0; unit < engine->plan.unit_count; unit++) {
        struct sherd_unit_state *state = &engine->units[unit];
        drop_local_sum(engine, unit);
        state->has_sum = state->has_group_sum = state->sum_is_scattered = false;
    }
    for (int tensor = 0; tensor < engine->model.tensor_count; tensor++)
        engine->tensors[tensor].nonfinite_rank = -1;
    sherd_second_sums_forget(engine);
    sherd_gpu_forget_culprits(engine);
    return 0;
}
