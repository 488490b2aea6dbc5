#include "lib/reduce.h"

#include <math.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/parallel.h"
#include "lib/gpu/passes.h"

/* ---- Passes over blocks ---- */

void sherd_reduce_record(sherd_engine *engine, const struct sherd_unit_plan *unit,
                         const struct sherd_block *block, double squares, int source)
{
    struct sherd_tensor_state *tensor = &engine->tensors[block->member->tensor];
    engine->reducer.squares[sherd_own_block(unit, block->index)] = squares;
    if (!isfinite(squares) && tensor->nonfinite_rank < 0)
        tensor->nonfinite_rank = source;
}

static void add_blocks(void *context, struct sherd_range blocks)
{
    const struct sherd_addition *a = context;
    sherd_engine *engine = a->engine;
    for (struct sherd_block block = sherd_blocks(&a->unit->layout, blocks); sherd_next_block(&block);) {
        const struct sherd_member *member = block.member;
        void *sum = sherd_view_at(a->sum, member, block.first);
        if (!sum)
            continue;
        double squares = sherd_block_add(engine->kernels, sum, sherd_view_type(a->sum, member), a->fresh,
                                         sherd_view_at(a->term, member, block.first),
                                         sherd_view_type(a->term, member), a->weight, block.count);
        if (a->source >= 0)
            sherd_reduce_record(engine, a->unit, &block, squares, a->source);
    }
}

struct conversion {
    const struct sherd_kernels *kernels;
    const struct sherd_unit_layout *unit;
    struct sherd_view to, from;
};

static void convert_blocks(void *context, struct sherd_range blocks)
{
    const struct conversion *c = context;
    for (struct sherd_block block = sherd_blocks(c->unit, blocks); sherd_next_block(&block);) {
        void *to = sherd_view_at(c->to, block.member, block.first);
        if (to)
            sherd_convert(c->kernels, to, sherd_view_type(c->to, block.member),
                          sherd_view_at(c->from, block.member, block.first),
                          sherd_view_type(c->from, block.member), block.count);
    }
}

static void add(struct sherd_addition *addition, struct sherd_range blocks)
{
    if (addition->engine->plan.gpu.used)
        sherd_gpu_add(addition, blocks);
    else
        sherd_parallel_for(addition->engine->threads, blocks, add_blocks, addition);
}

static void add_others_slices(struct sherd_addition *addition)
{
    const struct sherd_unit_plan *unit = addition->unit;
    add(addition, (struct sherd_range){0, unit->slice.first});
    add(addition, (struct sherd_range){unit->slice.end, unit->layout.blocks});
}

/* ---- The oldest job ---- */

static struct sherd_reduce_job *job_number(struct sherd_reducer *reducer, int64_t number)
{
    return &reducer->jobs[number % SHERD_REDUCE_JOBS];
}

static struct sherd_range locate_chunk(void *context, int owner, int64_t chunk)
{
    sherd_engine *engine = context;
    const struct sherd_plan *plan = &engine->plan;
    const struct sherd_reduce_job *job = job_number(&engine->reducer, engine->reducer.completed);
    const struct sherd_unit_layout *unit = &plan->units[job->unit].layout;
    struct sherd_range slice = sherd_layout_slice(unit, owner, plan->ranks);
    return sherd_layout_bytes(
        unit, job->buffer.layout,
        sherd_grid_cell(plan->chunk_blocks, slice.first + chunk * plan->chunk_blocks, slice));
}

static void start_job(sherd_engine *engine, const struct sherd_reduce_job *job)
{
    struct sherd_reducer *reducer = &engine->reducer;
    const struct sherd_plan *plan = &engine->plan;
    const struct sherd_unit_plan *unit = &plan->units[job->unit];
    reducer->started = true;
    reducer->chunk_is_fresh = job->fresh;
    reducer->next_pushed = reducer->next_block = unit->slice.first;
    sherd_device_follow(engine->gpu.device, SHERD_QUEUE_COMPUTE, job->filled);
    sherd_device_follow(engine->gpu.device, SHERD_QUEUE_TO_DEVICE, engine->units[job->unit].summed);
    if (!job->exchanges)
        return;
    for (int rank = 0; rank < plan->ranks; rank++)
        reducer->exchange.pieces[rank] =
            sherd_grid_cells(plan->chunk_blocks, sherd_layout_slice(&unit->layout, rank, plan->ranks));
    sherd_exchange_relay_start(&reducer->relay, job->buffer.data, job->weight,
                               sherd_unit_tag(job->unit, SHERD_TRAFFIC_GRADIENTS), job->filled);
}

static void add_term(sherd_engine *engine, struct sherd_addition *addition, struct sherd_range chunk)
{
    addition->fresh = engine->reducer.chunk_is_fresh;
    engine->reducer.chunk_is_fresh = false;
    add(addition, chunk);
}

/* Adds the ranks' terms in order, as far as they have arrived, and returns whether that was all of them. */
static bool sum_chunk(sherd_engine *engine, const struct sherd_reduce_job *job, struct sherd_range chunk,
                      struct sherd_view sum)
{
    struct sherd_reducer *reducer = &engine->reducer;
    const struct sherd_unit_plan *unit = &engine->plan.units[job->unit];
    struct sherd_addition addition = {.engine = engine, .unit = unit, .sum = sum, .term = job->buffer};
    for (; reducer->next_rank < engine->plan.ranks; reducer->next_rank++) {
        bool own = reducer->next_rank == engine->plan.rank;
        if (!(own ? job->adds_own : job->exchanges))
            continue;
        addition.source = reducer->next_rank;
        addition.term.data = own ? job->buffer.data : sherd_exchange_relay_peek(&reducer->relay);
        if (!addition.term.data)
            return false;
        addition.term.start = own ? 0 : sherd_layout_bytes(&unit->layout, job->buffer.layout, chunk).first;
        addition.weight = own ? job->weight : reducer->exchange.labels[reducer->next_rank];
        if (addition.weight != 0)
            add_term(engine, &addition, chunk);
        if (!own)
            sherd_exchange_relay_consume(&reducer->relay);
    }
    if (reducer->chunk_is_fresh) {
        addition.term.data = NULL;
        add_term(engine, &addition, chunk);
    }
    reducer->next_rank = 0;
    reducer->chunk_is_fresh = job->fresh;
    return true;
}

static int sum_slice(sherd_engine *engine, const struct sherd_reduce_job *job, bool *summed)
{
    struct sherd_reducer *reducer = &engine->reducer;
    struct sherd_stream *stream = &engine->storage.streams[SHERD_STREAM_REDUCE];
    const struct sherd_plan *plan = &engine->plan;
    const struct sherd_unit_plan *unit = &plan->units[job->unit];
    const unsigned sum = SHERD_BIT(SHERD_ARRAY_SUM);
    while (reducer->next_block < unit->slice.end) {
        while (reducer->next_pushed < unit->slice.end && sherd_stream_has_room(stream)) {
            struct sherd_range ahead = sherd_plan_tile(plan, unit, reducer->next_pushed);
            sherd_storage_push_to(&engine->storage, stream, unit, ahead, job->fresh ? 0 : sum, sum,
                                  plan->gpu.used);
            reducer->next_pushed = ahead.end;
        }
        SHERD_TRY(sherd_stream_poll(stream));
        struct sherd_range tile = sherd_plan_tile(plan, unit, reducer->next_block);
        struct sherd_range chunk = sherd_grid_cell(plan->chunk_blocks, reducer->next_block, unit->slice);
        struct sherd_view views[SHERD_ARRAYS];
        if (!sherd_storage_front(stream, unit, tile, views) ||
            !sum_chunk(engine, job, chunk, views[SHERD_ARRAY_SUM]))
            return 0;
        reducer->next_block = chunk.end;
        if (chunk.end == tile.end || chunk.end == unit->slice.end)
            sherd_stream_pop(stream);
        if (job->exchanges)
            sherd_exchange_relay_advance(&reducer->relay);
    }
    SHERD_TRY(sherd_stream_poll(stream));
    *summed = sherd_stream_is_empty(stream);
    return 0;
}

static int advance_jobs(sherd_engine *engine)
{
    struct sherd_reducer *reducer = &engine->reducer;
    while (reducer->completed < reducer->queued) {
        struct sherd_reduce_job *job = job_number(reducer, reducer->completed);
        if (!reducer->started)
            start_job(engine, job);
        bool sent = !job->exchanges || sherd_exchange_relay_advance(&reducer->relay), summed = false;
        SHERD_TRY(sum_slice(engine, job, &summed));
        if (!summed || !(sent || sherd_exchange_relay_advance(&reducer->relay)))
            return 0;
        job->emptied = sherd_device_mark(engine->gpu.device, SHERD_QUEUE_COMPUTE);
        engine->units[job->unit].summed = sherd_device_latest_mark(engine->gpu.device, SHERD_QUEUE_TO_HOST);
        reducer->started = false;
        reducer->completed++;
        engine->group->activity++;
    }
    return 0;
}

int sherd_reduce_advance(sherd_engine *engine)
{
    if (engine->reducer.completed == engine->reducer.queued)
        return 0;
    double started = sherd_now();
    int status = advance_jobs(engine);
    engine->reducer.seconds += sherd_now() - started;
    return status;
}

/* ---- The queue ---- */

int sherd_reduce_init(sherd_engine *engine)
{
    const struct sherd_plan *plan = &engine->plan;
    struct sherd_reducer *reducer = &engine->reducer;
    SHERD_TRY(SHERD_ALLOCATE(reducer->squares, plan->own_blocks));
    SHERD_TRY(sherd_exchange_init(&reducer->exchange, engine->group, engine->storage.received.data,
                                  plan->receive_slots, plan->receive_slot_bytes, locate_chunk, engine));
    return sherd_exchange_relay_init(&reducer->relay, &reducer->exchange, &engine->storage);
}

void sherd_reduce_destroy(struct sherd_reducer *reducer)
{
    sherd_exchange_destroy(&reducer->exchange);
    sherd_exchange_relay_destroy(&reducer->relay);
    free(reducer->squares);
}

/* Waits for all but the latest `spared` jobs, and returns their buffers. */
static int return_buffers(sherd_engine *engine, int spared)
{
    struct sherd_reducer *reducer = &engine->reducer;
    SHERD_WAIT_UNTIL(engine->group, reducer->completed >= reducer->queued - spared);
    for (; reducer->returned < reducer->queued - spared; reducer->returned++) {
        const struct sherd_reduce_job *job = job_number(reducer, reducer->returned);
        sherd_pool_give(&engine->storage.gradient_pool, job->buffer.data);
        reducer->pool_is_free = job->emptied;
    }
    return 0;
}

static int borrow(sherd_engine *engine, int64_t bytes, char **buffer)
{
    /* One reduction may go on behind the caller, if it fits the config's bucket and leaves room. */
    struct sherd_reducer *reducer = &engine->reducer;
    int latest = job_number(reducer, reducer->queued + SHERD_REDUCE_JOBS - 1)->unit;
    SHERD_TRY(return_buffers(engine, engine->plan.units[latest].layout.elements <=
                                         engine->settings.reduce_bucket_size));
    *buffer = sherd_pool_try(&engine->storage.gradient_pool, bytes);
    if (!*buffer) {
        SHERD_TRY(return_buffers(engine, 0));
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

static int enqueue(sherd_engine *engine, struct sherd_reduce_job job)
{
    struct sherd_unit_state *state = &engine->units[job.unit];
    SHERD_TRY(return_buffers(engine, SHERD_REDUCE_JOBS - 1));
    job.fresh = !state->has_sum;
    job.filled = sherd_device_mark(engine->gpu.device, SHERD_QUEUE_CALLER);
    state->has_sum = state->sum_is_scattered = true;
    *job_number(&engine->reducer, engine->reducer.queued++) = job;
    return sherd_reduce_advance(engine);
}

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

static int add_locally(sherd_engine *engine, int id, struct sherd_view gradient, double weight)
{
    struct sherd_unit_state *state = &engine->units[id];
    bool fresh = !state->local_sum;
    if (fresh)
        SHERD_TRY(find_local_sum(engine, id, &state->local_sum));
    state->local_weight = fresh ? weight : fmax(state->local_weight, weight);
    struct sherd_addition addition = {.engine = engine,
                                      .unit = &engine->plan.units[id],
                                      .sum = {state->local_sum, 0, SHERD_LAYOUT_SUM},
                                      .term = {weight != 0 ? gradient.data : NULL, 0, gradient.layout},
                                      .weight = weight,
                                      .fresh = fresh,
                                      .source = -1};
    add_others_slices(&addition);
    return enqueue(engine, (struct sherd_reduce_job){
                               .unit = id, .buffer = gradient, .weight = weight, .adds_own = true});
}

/* Sends a copy, so that the local sum can start again at once. The sample weights' magnitude travels beside
   it, as an exact power of two, because they could take the sum out of the range of fp16 messages. */
static int reduce_local_sum(sherd_engine *engine, int id)
{
    const struct sherd_unit_state *state = &engine->units[id];
    double magnitude = state->local_weight > 0 ? ldexp(1, ilogb(state->local_weight)) : 1;
    struct sherd_addition copy = {.engine = engine,
                                  .unit = &engine->plan.units[id],
                                  .term = {state->local_sum, 0, SHERD_LAYOUT_SUM},
                                  .weight = 1 / magnitude,
                                  .fresh = true,
                                  .source = -1};
    SHERD_TRY(take_buffer(engine, id, SHERD_LAYOUT_SENT_SUM, &copy.sum));
    add_others_slices(&copy);
    drop_local_sum(engine, id);
    return enqueue(engine, (struct sherd_reduce_job){
                               .unit = id, .buffer = copy.sum, .weight = magnitude, .exchanges = true});
}

/* This rank's own slice is rounded too, so that the result does not depend on who owns it. */
static int narrow_for_sending(sherd_engine *engine, int id, struct sherd_view *gradient)
{
    const struct sherd_unit_layout *unit = &engine->plan.units[id].layout;
    if (!unit->narrowed_for_sending)
        return 0;
    struct conversion narrowing = {.kernels = engine->kernels, .unit = unit, .from = *gradient};
    SHERD_TRY(take_buffer(engine, id, SHERD_LAYOUT_SENT_GRADIENT, &narrowing.to));
    if (engine->plan.gpu.used)
        sherd_gpu_convert(engine, unit, narrowing.to, narrowing.from);
    else
        sherd_parallel_for(engine->threads, (struct sherd_range){0, unit->blocks}, convert_blocks,
                           &narrowing);
    sherd_pool_give(&engine->storage.gradient_pool, gradient->data);
    *gradient = narrowing.to;
    return 0;
}

int sherd_reduce_hand_in(sherd_engine *engine, int unit, char *buffer, double weight, bool defer)
{
    struct sherd_view gradient = {buffer, 0, SHERD_LAYOUT_GRADIENT};
    bool alone = engine->plan.ranks == 1;
    if (engine->plan.units[unit].layout.bytes[SHERD_LAYOUT_GRADIENT] == 0) {
        sherd_pool_give(&engine->storage.gradient_pool, buffer);
        return 0;
    }
    if (!alone && (defer || engine->units[unit].local_sum)) {
        SHERD_TRY(add_locally(engine, unit, gradient, weight));
        return defer ? 0 : reduce_local_sum(engine, unit);
    }
    SHERD_TRY(narrow_for_sending(engine, unit, &gradient));
    return enqueue(
        engine,
        (struct sherd_reduce_job){
            .unit = unit, .buffer = gradient, .weight = weight, .adds_own = true, .exchanges = !alone});
}

int sherd_reduce_materialise(sherd_engine *engine, int unit)
{
    if (engine->units[unit].has_sum)
        return 0;
    struct sherd_reduce_job no_terms = {.unit = unit, .buffer.layout = SHERD_LAYOUT_GRADIENT};
    SHERD_TRY(borrow(engine, 0, &no_terms.buffer.data));
    return enqueue(engine, no_terms);
}

int sherd_reduce_settle(sherd_engine *engine)
{
    for (int unit = 0; unit < engine->plan.unit_count; unit++)
        if (engine->units[unit].local_sum)
            SHERD_TRY(reduce_local_sum(engine, unit));
    SHERD_TRY(return_buffers(engine, 0));
    SHERD_TRY(sherd_gpu_settle(engine));
    return sherd_fetch_sums(engine);
}

int sherd_reduce_reset(sherd_engine *engine)
{
    SHERD_TRY(return_buffers(engine, 0));
    for (int unit = 0; unit < engine->plan.unit_count; unit++) {
        drop_local_sum(engine, unit);
        engine->units[unit].has_sum = engine->units[unit].sum_is_scattered = false;
    }
    for (int tensor = 0; tensor < engine->model.tensor_count; tensor++)
        engine->tensors[tensor].nonfinite_rank = -1;
    sherd_gpu_forget_culprits(engine);
    return 0;
}
