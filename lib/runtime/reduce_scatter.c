#include "lib/runtime/reduce_scatter.h"

#include <math.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "lib/plan/levels.h"
#include "lib/runtime/single_terms.h"

int sherd_reduce_scatter_init(struct sherd_reduce_scatter *reduce, struct sherd_storage *storage,
                              const struct sherd_adder *adder, struct sherd_transport *transport)
{
    *reduce = (struct sherd_reduce_scatter){
        .context = storage->context, .storage = storage, .adder = adder, .transport = transport};
    return SHERD_ALLOCATE(reduce->units, storage->plan->unit_count);
}

void sherd_reduce_scatter_destroy(struct sherd_reduce_scatter *reduce)
{
    free(reduce->units);
}

static struct sherd_reduce_job *job_number(struct sherd_reduce_scatter *reduce, int64_t number)
{
    return &reduce->jobs[number % SHERD_REDUCE_JOBS];
}

static struct sherd_range own_slice(const struct sherd_reduce_scatter *reduce,
                                    const struct sherd_reduction *what, int part)
{
    return sherd_own_slice(reduce->context->plan->partition, &what->parts[part].plan->layout, what->team);
}

/* ---- One chunk ---- */

/* By part: the blocks, and where they are summed. */
struct chunk {
    struct sherd_range blocks[SHERD_MOST_BUNDLED];
    struct sherd_view sums[SHERD_MOST_BUNDLED];
};

/* Without a term, zeros. */
static void add_term(struct sherd_reduce_scatter *reduce, const struct sherd_reduce_job *job,
                     const struct chunk *chunk, const struct sherd_term *term)
{
    for (int part = 0; part < job->what.part_count; part++) {
        struct sherd_addition addition = {.unit = job->what.parts[part].plan,
                                          .sum = chunk->sums[part],
                                          .term = term ? term->views[part]
                                                       : (struct sherd_view){.layout = job->what.layout},
                                          .weight = term ? sherd_term_factor(term) : 1,
                                          .fresh = reduce->chunk_is_untouched && job->fresh[part].slice,
                                          .source = term ? term->source : SHERD_SEVERAL_RANKS};
        struct sherd_range blocks = chunk->blocks[part], slice = addition.unit->slice;
        sherd_add_blocks(reduce->adder, &addition, sherd_intersect(blocks, slice));
        addition.fresh = reduce->chunk_is_untouched && job->fresh[part].rest;
        sherd_add_blocks(reduce->adder, &addition,
                         (struct sherd_range){blocks.first, sherd_min(blocks.end, slice.first)});
        sherd_add_blocks(reduce->adder, &addition,
                         (struct sherd_range){sherd_max(blocks.first, slice.end), blocks.end});
    }
    reduce->chunk_is_untouched = false;
}

static bool is_fresh(const struct sherd_reduce_job *job, bool everywhere)
{
    bool has_rest = job->what.team == SHERD_TEAM_SHARDS, any = false, all = true;
    for (const struct sherd_freshness *fresh = job->fresh; fresh < job->fresh + job->what.part_count;
         fresh++) {
        any |= fresh->slice || (has_rest && fresh->rest);
        all &= fresh->slice && (!has_rest || fresh->rest);
    }
    return everywhere ? all : any;
}

static bool peek(const struct sherd_reduce_scatter *reduce, const struct sherd_reduce_job *job,
                 const struct chunk *chunk, struct sherd_term *term)
{
    if (job->via)
        return job->via->peek(job->via, &job->what, reduce->next_term, chunk->blocks, term);
    term->source = reduce->context->plan->rank;
    term->is_own = true;
    term->weight = job->what.weight;
    term->is_weighted = false;
    term->views[0] = (struct sherd_view){job->what.parts[0].buffer, 0, job->what.layout};
    return true;
}

/* Adds the terms in order, as far as they have arrived, and returns whether that was all of them. */
static bool sum_chunk(struct sherd_reduce_scatter *reduce, const struct sherd_reduce_job *job,
                      const struct chunk *chunk)
{
    for (struct sherd_term term; reduce->next_term < reduce->term_count; reduce->next_term++) {
        if (!peek(reduce, job, chunk, &term))
            return false;
        reduce->chunk_weight = term.weight + (reduce->next_term > 0 ? reduce->chunk_weight : 0);
        if (term.weight != 0 && (job->adds_own || !term.is_own))
            add_term(reduce, job, chunk, &term);
        SHERD_TELL(job->via, consume, reduce->next_term);
    }
    if (reduce->chunk_is_untouched && is_fresh(job, false))
        add_term(reduce, job, chunk, NULL);
    reduce->next_term = 0;
    reduce->chunk_is_untouched = true;
    return true;
}

/* ---- One job ---- */

static int sum_unit(struct sherd_reduce_scatter *reduce, const struct sherd_reduce_job *job, bool *summed)
{
    struct sherd_stream *stream = &reduce->storage->streams[SHERD_STREAM_REDUCE];
    const struct sherd_plan *plan = reduce->context->plan;
    const struct sherd_unit_plan *unit = job->what.parts[0].plan;
    const struct sherd_range slice = own_slice(reduce, &job->what, 0);
    const unsigned sum = SHERD_BIT(SHERD_ARRAY_SUM);
    for (struct chunk chunk; reduce->next_block < slice.end;) {
        while (reduce->next_pushed < slice.end && sherd_stream_has_room(stream)) {
            struct sherd_range ahead =
                sherd_reduction_cell(unit, plan->tile_blocks, reduce->next_pushed, slice);
            sherd_storage_push_to(reduce->storage, stream, unit, ahead, is_fresh(job, true) ? 0 : sum, sum,
                                  plan->gpu.used);
            reduce->next_pushed = ahead.end;
        }
        SHERD_TRY(sherd_stream_poll(stream));
        struct sherd_range tile = sherd_reduction_cell(unit, plan->tile_blocks, reduce->next_block, slice);
        struct sherd_view views[SHERD_ARRAYS];
        if (!sherd_storage_front(stream, unit, tile, views))
            return 0;
        chunk.blocks[0] = sherd_reduction_cell(unit, plan->chunk_blocks, reduce->next_block, slice);
        chunk.sums[0] = views[SHERD_ARRAY_SUM];
        if (!sum_chunk(reduce, job, &chunk))
            return 0;
        reduce->next_block = chunk.blocks[0].end;
        if (reduce->next_block == tile.end)
            sherd_stream_pop(stream);
        (void)SHERD_ASK(job->via, advance_reduction, &job->what);
    }
    SHERD_TRY(sherd_stream_poll(stream));
    *summed = sherd_stream_is_empty(stream);
    return 0;
}

/* A bundle is one chunk, in memory. */
static bool sum_bundle(struct sherd_reduce_scatter *reduce, const struct sherd_reduce_job *job)
{
    struct chunk chunk;
    int64_t blocks = 0;
    for (int part = 0; part < job->what.part_count; part++) {
        chunk.blocks[part] = own_slice(reduce, &job->what, part);
        chunk.sums[part] = sherd_storage_view(reduce->storage, job->what.parts[part].plan, SHERD_ARRAY_SUM);
        blocks += sherd_range_size(chunk.blocks[part]);
    }
    if (reduce->next_block < blocks && sum_chunk(reduce, job, &chunk))
        reduce->next_block = blocks;
    return reduce->next_block == blocks;
}

static bool start(struct sherd_reduce_scatter *reduce, struct sherd_reduce_job *job)
{
    job->started = sherd_timeline_now(reduce->context->timeline);
    reduce->term_count = job->via ? job->via->start_reduction(job->via, &job->what) : 1;
    if (reduce->term_count == 0)
        return false;
    reduce->chunk_is_untouched = true;
    reduce->chunk_weight = 0;
    reduce->next_pushed = reduce->next_block =
        job->what.part_count > 1 ? 0 : own_slice(reduce, &job->what, 0).first;
    sherd_device_follow(reduce->context->device, SHERD_QUEUE_COMPUTE, job->what.filled);
    sherd_device_follow(reduce->context->device, SHERD_QUEUE_TO_DEVICE,
                        reduce->units[job->what.parts[0].unit].summed);
    return true;
}

static void finish(struct sherd_reduce_scatter *reduce, struct sherd_reduce_job *job)
{
    /* A rank whose slice is empty has seen no weights, but it has nothing to scale either. */
    for (int part = 0; job->what.team == SHERD_TEAM_SHARDS && part < job->what.part_count; part++) {
        double *weight = &reduce->units[job->what.parts[part].unit].group_weight;
        *weight = reduce->chunk_weight + (job->fresh[part].rest ? 0 : *weight);
        reduce->group_weight = fmax(reduce->group_weight, *weight);
    }
    SHERD_TELL(job->via, end_reduction, &job->what);
    job->emptied = sherd_device_record(reduce->context->device, SHERD_QUEUE_COMPUTE);
    reduce->units[job->what.parts[0].unit].summed =
        sherd_device_latest_event(reduce->context->device, SHERD_QUEUE_TO_HOST);
    reduce->term_count = 0;
}

static int sum_jobs(struct sherd_reduce_scatter *reduce)
{
    for (; reduce->summed < reduce->queued; reduce->summed++, reduce->context->group->activity++) {
        struct sherd_reduce_job *job = job_number(reduce, reduce->summed);
        if (reduce->term_count == 0 && !start(reduce, job))
            return 0;
        bool sent = SHERD_ASK(job->via, advance_reduction, &job->what), summed = job->is_single_term;
        if (job->is_single_term)
            sherd_store_single_term(reduce->adder, job->what.parts[0].plan, job->what.parts[0].buffer,
                                    job->what.weight);
        else if (job->what.part_count > 1)
            summed = sum_bundle(reduce, job);
        else
            SHERD_TRY(sum_unit(reduce, job, &summed));
        if (!summed || !(sent || SHERD_ASK(job->via, advance_reduction, &job->what)))
            return 0;
        finish(reduce, job);
    }
    return 0;
}

int sherd_reduce_scatter_advance(struct sherd_reduce_scatter *reduce)
{
    if (sherd_reduce_scatter_is_idle(reduce))
        return 0;
    double started = sherd_now();
    int status = sum_jobs(reduce);
    for (; reduce->completed < reduce->summed; reduce->completed++, reduce->context->group->activity++) {
        const struct sherd_reduce_job *job = job_number(reduce, reduce->completed);
        if (!SHERD_ASK(job->via, is_reduced, &job->what))
            break;
        if (job->via)
            sherd_timeline_end(reduce->context->timeline, SHERD_TRACK_REDUCE_SCATTER, "reduce-scatter",
                               reduce->context->model->units[job->what.parts[0].unit].name, job->started);
    }
    reduce->seconds += sherd_now() - started;
    return status;
}

/* ---- The queue ---- */

int sherd_reduce_scatter_flush(struct sherd_reduce_scatter *reduce)
{
    if (!reduce->has_open_job)
        return 0;
    struct sherd_reduce_job *job = job_number(reduce, reduce->queued++);
    reduce->has_open_job = false;
    job->what.filled = sherd_device_record(reduce->context->device, SHERD_QUEUE_CALLER);
    SHERD_TELL(job->via, announce_reduction, &job->what);
    return sherd_reduce_scatter_advance(reduce);
}

/* Waits for all but the latest `spared` queued jobs, and returns their buffers. */
static int return_buffers(struct sherd_reduce_scatter *reduce, int spared)
{
    SHERD_WAIT_UNTIL(reduce->context->group, reduce->completed >= reduce->queued - spared);
    for (; reduce->returned < reduce->queued - spared; reduce->returned++) {
        const struct sherd_reduce_job *job = job_number(reduce, reduce->returned);
        for (int part = 0; part < job->what.part_count; part++)
            sherd_pool_give(&reduce->storage->gradient_pool, job->what.parts[part].buffer);
        reduce->pool_is_free = job->emptied;
    }
    return 0;
}

int sherd_reduce_scatter_drain(struct sherd_reduce_scatter *reduce)
{
    SHERD_TRY(sherd_reduce_scatter_flush(reduce));
    return return_buffers(reduce, 0);
}

int sherd_reduce_scatter_lend(struct sherd_reduce_scatter *reduce, int64_t bytes, char **buffer)
{
    const struct sherd_context *context = reduce->context;
    SHERD_WAIT_UNTIL(context->group, !sherd_update_has_gradient_pool(reduce->storage));

    /* One reduction may go on behind the caller, if it fits the config's bucket and leaves room. */
    int latest = job_number(reduce, reduce->queued + SHERD_REDUCE_JOBS - 1)->what.parts[0].unit;
    SHERD_TRY(return_buffers(reduce, context->plan->units[latest].layout.elements <=
                                         context->settings->reduce_bucket_size));
    *buffer = sherd_pool_try(&reduce->storage->gradient_pool, bytes);
    if (!*buffer) {
        SHERD_TRY(sherd_reduce_scatter_drain(reduce));
        SHERD_TRY(sherd_pool_take(&reduce->storage->gradient_pool, bytes, buffer));
    }
    sherd_device_follow(context->device, SHERD_QUEUE_CALLER, reduce->pool_is_free);
    return 0;
}

/* Weights need not be compared: a micro-step has one for its hand-ins, and a settlement one for each team. */
static bool can_join(const struct sherd_plan *plan, const struct sherd_reduce_job *job,
                     const struct sherd_reduce_request *request, const struct sherd_transport *via)
{
    const struct sherd_unit_plan *unit = &plan->units[request->unit];
    for (int part = 0; part < job->what.part_count; part++)
        if (job->what.parts[part].unit == request->unit)
            return false;
    return unit->bundled_piece_bytes > 0 && job->via == via && job->what.team == request->team &&
           job->what.layout == request->buffer.layout &&
           job->adds_own == (request->terms == SHERD_ALL_TERMS) &&
           job->what.part_count < SHERD_MOST_BUNDLED &&
           job->bytes + sherd_widest_bytes(&unit->layout) <= plan->bundle_bytes &&
           job->piece_bytes + unit->bundled_piece_bytes <= plan->bundle_piece_bytes;
}

int sherd_reduce_scatter_queue(struct sherd_reduce_scatter *reduce,
                               const struct sherd_reduce_request *request)
{
    const struct sherd_plan *plan = reduce->context->plan;
    const struct sherd_unit_plan *unit = &plan->units[request->unit];
    struct sherd_transport *via = NULL;
    if (request->terms & SHERD_OTHERS_TERMS)
        via = sherd_transport_for(reduce->transport, request->team,
                                  sherd_pool_slot_of(&reduce->storage->gradient_pool, request->buffer.data));
    if (!reduce->has_open_job || !can_join(plan, job_number(reduce, reduce->queued), request, via)) {
        SHERD_TRY(sherd_reduce_scatter_flush(reduce));
        SHERD_TRY(return_buffers(reduce, SHERD_REDUCE_JOBS - 1));
        *job_number(reduce, reduce->queued) = (struct sherd_reduce_job){
            .what = {.team = request->team,
                     .in_levels = sherd_goes_in_levels(plan, &unit->layout, request->team),
                     .layout = request->buffer.layout,
                     .weight = request->weight,
                     .number = reduce->queued},
            .via = via,
            .adds_own = request->terms & SHERD_OWN_TERM,
            .is_single_term = request->is_single_term};
        reduce->has_open_job = true;
    }
    struct sherd_reduce_job *job = job_number(reduce, reduce->queued);
    job->fresh[job->what.part_count] = request->fresh;
    job->what.parts[job->what.part_count++] =
        (struct sherd_reduction_part){request->unit, request->target, request->buffer.data};
    job->bytes += sherd_widest_bytes(&unit->layout);
    job->piece_bytes += unit->bundled_piece_bytes;
    return via && unit->bundled_piece_bytes > 0 ? 0 : sherd_reduce_scatter_flush(reduce);
}
