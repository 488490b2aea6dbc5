/* Carries out the queued reductions, one at a time: sends this node's terms to the other nodes' owners, and
   sums this rank's slice out of its neighbours' buffers and the other nodes' messages. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/parallel.h"
#include "lib/engine.h"

/* The oldest job that has not been summed. */
struct task {
    sherd_engine *engine;
    struct sherd_reduce_job *job;
    const struct sherd_team *team;
    const struct sherd_reduce_part *parts_end;
};

static struct task current_task(sherd_engine *engine)
{
    struct sherd_reduce_job *job = sherd_reduce_job(&engine->reducer, engine->reducer.summed);
    return (struct task){engine, job, sherd_node_team(&engine->node, job->team, job->shared),
                         job->parts + job->part_count};
}

static struct sherd_range slice_of(const struct task *task, const struct sherd_reduce_part *part, int member)
{
    return sherd_member_slice(task->engine->plan.partition, &part->plan->layout, task->job->team, member);
}

static bool is_bundle(const struct task *task)
{
    return task->job->part_count > 1;
}

/* ---- Neighbours' terms ---- */

static struct sherd_view neighbours_term(const struct task *task, const struct sherd_reduce_part *part,
                                         int neighbour)
{
    int distance = task->job->shared ? neighbour - task->engine->node.neighbours.index : 0;
    return (struct sherd_view){part->buffer + distance * part->stride, 0, task->job->layout};
}

static double neighbours_weight(const struct task *task, int neighbour)
{
    if (!task->job->shared)
        return task->job->weight;
    const sherd_engine *engine = task->engine;
    return sherd_real_from_bits(sherd_board_read(
        &engine->node.board, neighbour, sherd_reduce_mark(engine->reducer.summed, SHERD_SAMPLE_WEIGHT)));
}

/* ---- What is sent ---- */

static enum sherd_layout sent_layout(const struct task *task, bool by_node)
{
    return by_node ? SHERD_LAYOUT_SENT_SUM : task->job->layout;
}

static bool is_packed(const struct task *task)
{
    return task->team->client_count > 0 && (task->team->relays || is_bundle(task));
}

static double node_weight(const struct task *task)
{
    double weight = 0;
    for (int neighbour = 0; neighbour < task->team->neighbours; neighbour++)
        weight += neighbours_weight(task, neighbour);
    return weight;
}

struct node_sum {
    const struct task *task;
    const struct sherd_reduce_part *part;
    const struct sherd_source *neighbours;
    struct sherd_view to;
    double magnitude;
};

static void sum_node_block(const struct node_sum *sum, const struct sherd_block *block)
{
    sherd_engine *engine = sum->task->engine;
    const struct sherd_member *member = block->member;
    _Atomic int *culprit = &engine->tensors[member->tensor].nonfinite_rank;
    int type = member->types[SHERD_LAYOUT_SUM];
    struct sherd_block_buffer total;
    bool fresh = true;
    for (int i = 0; i < sum->task->team->neighbours; i++) {
        struct sherd_view term = neighbours_term(sum->task, sum->part, i);
        double weight = neighbours_weight(sum->task, i);
        if (weight == 0)
            continue;
        double squares =
            sherd_block_add(engine->kernels, &total, type, fresh, sherd_view_at(term, member, block->first),
                            sherd_view_type(term, member), weight / sum->magnitude, block->count);
        if (!isfinite(squares) && (*culprit < 0 || *culprit == SHERD_SEVERAL_RANKS))
            *culprit = sum->task->job->team == SHERD_TEAM_REPLICAS
                           ? SHERD_SEVERAL_RANKS
                           : sherd_team_rank(sum->task->team, sum->neighbours[i].member);
        fresh = false;
    }
    sherd_convert(engine->kernels, sherd_view_at(sum->to, member, block->first),
                  sherd_view_type(sum->to, member), &total, type, block->count);
}

static void sum_node_blocks(void *context, struct sherd_range blocks)
{
    const struct node_sum *sum = context;
    for (struct sherd_block block = sherd_blocks(&sum->part->plan->layout, blocks); sherd_next_block(&block);)
        if (block.member->types[SHERD_LAYOUT_SUM] != SHERD_ABSENT)
            sum_node_block(sum, &block);
}

/* Lays the clients' slices side by side: this rank's own terms, or the node's sums over `label`. */
static void pack(const struct task *task, double label)
{
    sherd_engine *engine = task->engine;
    const struct sherd_team *team = task->team;
    struct node_sum sum = {.task = task, .neighbours = team->sources, .magnitude = label};
    while (sum.neighbours->neighbour < 0)
        sum.neighbours++;
    int64_t used = 0;
    for (const int *client = team->clients; client < team->clients + team->client_count; client++) {
        engine->reducer.outgoing[*client].first = used;
        for (sum.part = task->job->parts; sum.part < task->parts_end; sum.part++) {
            struct sherd_range blocks = slice_of(task, sum.part, *client);
            enum sherd_layout layout = sent_layout(task, team->relays);
            struct sherd_range bytes = sherd_layout_bytes(&sum.part->plan->layout, layout, blocks);
            sum.to = (struct sherd_view){engine->storage.outgoing.data + used, bytes.first, layout};
            if (!team->relays)
                memcpy(sum.to.data, sum.part->buffer + bytes.first, (size_t)sherd_range_size(bytes));
            else if (label != 0)
                sherd_parallel_for(engine->threads, blocks, sum_node_blocks, &sum);
            used += sherd_range_size(bytes);
        }
        engine->reducer.outgoing[*client].end = used;
    }
}

/* A bundle has one piece for each owner, and a single unit one for each chunk. */
static int64_t count_pieces(const struct task *task, int owner)
{
    int64_t chunks = 0;
    for (const struct sherd_reduce_part *part = task->job->parts; part < task->parts_end; part++)
        chunks += sherd_grid_cells(task->engine->plan.chunk_blocks, slice_of(task, part, owner));
    return is_bundle(task) ? chunks > 0 : chunks;
}

static struct sherd_range locate_piece(void *context, int owner, int64_t piece)
{
    struct task task = current_task(context);
    struct sherd_range packed = task.engine->reducer.outgoing[owner];
    if (is_bundle(&task))
        return packed;
    const struct sherd_unit_layout *unit = &task.job->parts->plan->layout;
    enum sherd_layout layout = sent_layout(&task, task.team->relays);
    int64_t chunk_blocks = task.engine->plan.chunk_blocks;
    struct sherd_range slice = slice_of(&task, task.job->parts, owner);
    struct sherd_range bytes = sherd_layout_bytes(
        unit, layout, sherd_grid_cell(chunk_blocks, slice.first + piece * chunk_blocks, slice));
    int64_t shift = is_packed(&task) ? packed.first - sherd_layout_bytes(unit, layout, slice).first : 0;
    return (struct sherd_range){bytes.first + shift, bytes.end + shift};
}

static void start_exchange(const struct task *task)
{
    sherd_engine *engine = task->engine;
    struct sherd_exchange *exchange = &engine->reducer.exchange;
    const struct sherd_team *team = exchange->team = task->team;
    const struct sherd_reduce_job *job = task->job;
    exchange->pieces[team->own] = count_pieces(task, team->own);
    for (const int *client = team->clients; client < team->clients + team->client_count; client++)
        exchange->pieces[*client] = count_pieces(task, *client);
    double label = team->relays ? sherd_magnitude(node_weight(task)) : job->weight;
    if (is_packed(task))
        pack(task, label);
    sherd_exchange_relay_start(&engine->reducer.relay,
                               is_packed(task) ? engine->storage.outgoing.data : job->parts[0].buffer, label,
                               sherd_unit_tag(job->parts[0].unit, SHERD_TRAFFIC_GRADIENTS), job->filled);
}

/* ---- What is summed ---- */

static void add_to_shard(struct sherd_addition *addition, const struct sherd_reduce_part *part,
                         struct sherd_range blocks)
{
    bool first_term = addition->engine->reducer.chunk_is_untouched;
    struct sherd_range slice = addition->unit->slice;
    addition->fresh = first_term && part->slice_is_fresh;
    sherd_add_blocks(addition, sherd_intersect(blocks, slice));
    addition->fresh = first_term && part->rest_is_fresh;
    sherd_add_blocks(addition, (struct sherd_range){blocks.first, sherd_min(blocks.end, slice.first)});
    sherd_add_blocks(addition, (struct sherd_range){sherd_max(blocks.first, slice.end), blocks.end});
}

/* A single unit's chunk, and the tile that it is summed in. A bundle is summed at once, in memory. */
struct chunk {
    struct sherd_range blocks;
    struct sherd_view sum;
};

/* Adds a neighbour's term, or one that has come in `message`; without a source, zeros. */
static void add_term(const struct task *task, struct chunk chunk, const struct sherd_source *source,
                     char *message, double weight)
{
    sherd_engine *engine = task->engine;
    struct sherd_addition addition = {.engine = engine,
                                      .sum = chunk.sum,
                                      .term.layout = task->job->layout,
                                      .weight = weight,
                                      .source = SHERD_SEVERAL_RANKS};
    if (source && !source->is_node && task->job->team != SHERD_TEAM_REPLICAS)
        addition.source = sherd_team_rank(task->team, source->member);
    for (const struct sherd_reduce_part *part = task->job->parts; part < task->parts_end; part++) {
        addition.unit = part->plan;
        if (is_bundle(task)) {
            chunk.blocks = slice_of(task, part, task->team->own);
            addition.sum = sherd_storage_view(&engine->storage, addition.unit, SHERD_ARRAY_SUM);
        }
        if (source && message) {
            enum sherd_layout layout = sent_layout(task, source->is_node);
            struct sherd_range bytes = sherd_layout_bytes(&addition.unit->layout, layout, chunk.blocks);
            addition.term = (struct sherd_view){message, bytes.first, layout};
            message += sherd_range_size(bytes);
        } else if (source) {
            addition.term = neighbours_term(task, part, source->neighbour);
        }
        add_to_shard(&addition, part, chunk.blocks);
    }
    engine->reducer.chunk_is_untouched = false;
}

static bool is_fresh(const struct task *task, bool everywhere)
{
    bool has_rest = task->job->team == SHERD_TEAM_SHARDS, any = false, all = true;
    for (const struct sherd_reduce_part *part = task->job->parts; part < task->parts_end; part++) {
        any |= part->slice_is_fresh || (has_rest && part->rest_is_fresh);
        all &= part->slice_is_fresh && (!has_rest || part->rest_is_fresh);
    }
    return everywhere ? all : any;
}

/* Adds the terms in order, as far as they have arrived, and returns whether that was all of them. */
static bool sum_chunk(const struct task *task, struct chunk chunk)
{
    struct sherd_reducer *reducer = &task->engine->reducer;
    const struct sherd_team *team = task->team;
    for (; reducer->next_source < team->source_count; reducer->next_source++) {
        const struct sherd_source *source = &team->sources[reducer->next_source];
        if (!(source->member == team->own ? task->job->adds_own : task->job->exchanges))
            continue;
        char *message = source->neighbour < 0 ? sherd_exchange_relay_peek(&reducer->relay) : NULL;
        if (source->neighbour < 0 && !message)
            return false;
        double weight =
            message ? reducer->exchange.labels[source->member] : neighbours_weight(task, source->neighbour);
        if (weight != 0)
            add_term(task, chunk, source, message, weight);
        if (message)
            sherd_exchange_relay_consume(&reducer->relay);
    }
    if (reducer->chunk_is_untouched && is_fresh(task, false))
        add_term(task, chunk, NULL, NULL, 1);
    reducer->next_source = 0;
    reducer->chunk_is_untouched = true;
    return true;
}

static int sum_unit(const struct task *task, bool *summed)
{
    sherd_engine *engine = task->engine;
    struct sherd_reducer *reducer = &engine->reducer;
    struct sherd_stream *stream = &engine->storage.streams[SHERD_STREAM_REDUCE];
    const struct sherd_plan *plan = &engine->plan;
    const struct sherd_unit_plan *unit = task->job->parts->plan;
    const struct sherd_range slice = slice_of(task, task->job->parts, task->team->own);
    const unsigned sum = SHERD_BIT(SHERD_ARRAY_SUM);
    while (reducer->next_block < slice.end) {
        while (reducer->next_pushed < slice.end && sherd_stream_has_room(stream)) {
            struct sherd_range ahead = sherd_plan_tile(plan, unit, reducer->next_pushed);
            sherd_storage_push_to(&engine->storage, stream, unit, ahead, is_fresh(task, true) ? 0 : sum, sum,
                                  plan->gpu.used);
            reducer->next_pushed = ahead.end;
        }
        SHERD_TRY(sherd_stream_poll(stream));
        struct sherd_range tile = sherd_plan_tile(plan, unit, reducer->next_block);
        struct sherd_range chunk = sherd_grid_cell(plan->chunk_blocks, reducer->next_block, slice);
        struct sherd_view views[SHERD_ARRAYS];
        if (!sherd_storage_front(stream, unit, tile, views) ||
            !sum_chunk(task, (struct chunk){chunk, views[SHERD_ARRAY_SUM]}))
            return 0;
        reducer->next_block = chunk.end;
        if (chunk.end == tile.end || chunk.end == slice.end)
            sherd_stream_pop(stream);
        if (task->job->exchanges)
            sherd_exchange_relay_advance(&reducer->relay);
    }
    SHERD_TRY(sherd_stream_poll(stream));
    *summed = sherd_stream_is_empty(stream);
    return 0;
}

static bool sum_bundle(const struct task *task)
{
    struct sherd_reducer *reducer = &task->engine->reducer;
    if (reducer->next_block < reducer->exchange.pieces[task->team->own])
        reducer->next_block += sum_chunk(task, (struct chunk){0});
    return reducer->next_block == reducer->exchange.pieces[task->team->own];
}

/* ---- From job to job ---- */

static bool neighbours_have(sherd_engine *engine, int64_t number, enum sherd_reduce_mark mark)
{
    const struct sherd_reduce_job *job = sherd_reduce_job(&engine->reducer, number);
    return !job->shared ||
           sherd_board_all_marked(&engine->node.board, sherd_reduce_mark(number, mark), job->stamp);
}

static void start(const struct task *task)
{
    sherd_engine *engine = task->engine;
    struct sherd_reducer *reducer = &engine->reducer;
    const struct sherd_reduce_job *job = task->job;
    reducer->started = reducer->chunk_is_untouched = true;
    reducer->next_pushed = reducer->next_block =
        is_bundle(task) ? 0 : slice_of(task, job->parts, task->team->own).first;
    sherd_device_follow(engine->gpu.device, SHERD_QUEUE_COMPUTE, job->filled);
    sherd_device_follow(engine->gpu.device, SHERD_QUEUE_TO_DEVICE, engine->units[job->parts[0].unit].summed);
    if (job->exchanges)
        start_exchange(task);
}

/* A rank whose slice is empty has seen no labels, but it has nothing to scale either. */
static void count_group_weight(const struct task *task)
{
    struct sherd_reducer *reducer = &task->engine->reducer;
    double weight = 0;
    for (const struct sherd_source *source = task->team->sources;
         source < task->team->sources + task->team->source_count; source++)
        weight += source->neighbour < 0 ? reducer->exchange.labels[source->member]
                                        : neighbours_weight(task, source->neighbour);
    for (const struct sherd_reduce_part *part = task->job->parts;
         reducer->exchange.pieces[task->team->own] > 0 && part < task->parts_end; part++) {
        struct sherd_unit_state *state = &task->engine->units[part->unit];
        state->group_weight = weight + (part->rest_is_fresh ? 0 : state->group_weight);
        reducer->group_weight = fmax(reducer->group_weight, state->group_weight);
    }
}

static void finish(const struct task *task)
{
    sherd_engine *engine = task->engine;
    struct sherd_reducer *reducer = &engine->reducer;
    if (task->job->team == SHERD_TEAM_SHARDS)
        count_group_weight(task);
    if (task->job->shared)
        sherd_board_mark(&engine->node.board, sherd_reduce_mark(reducer->summed, SHERD_SUMMED),
                         task->job->stamp);
    task->job->emptied = sherd_device_mark(engine->gpu.device, SHERD_QUEUE_COMPUTE);
    engine->units[task->job->parts[0].unit].summed =
        sherd_device_latest_mark(engine->gpu.device, SHERD_QUEUE_TO_HOST);
    reducer->started = false;
    reducer->summed++;
    engine->group->activity++;
}

static int advance_sums(sherd_engine *engine)
{
    struct sherd_reducer *reducer = &engine->reducer;
    while (reducer->summed < reducer->queued &&
           (reducer->started || neighbours_have(engine, reducer->summed, SHERD_POSTED))) {
        struct task task = current_task(engine);
        if (!reducer->started)
            start(&task);
        bool sent = !task.job->exchanges || sherd_exchange_relay_advance(&reducer->relay), summed = false;
        if (is_bundle(&task))
            summed = sum_bundle(&task);
        else
            SHERD_TRY(sum_unit(&task, &summed));
        if (!summed || !(sent || sherd_exchange_relay_advance(&reducer->relay)))
            return 0;
        finish(&task);
    }
    return 0;
}

int sherd_reduce_advance(sherd_engine *engine)
{
    struct sherd_reducer *reducer = &engine->reducer;
    if (reducer->completed == reducer->queued)
        return 0;
    double started = sherd_now();
    int status = advance_sums(engine);
    for (; reducer->completed < reducer->summed && neighbours_have(engine, reducer->completed, SHERD_SUMMED);
         reducer->completed++)
        engine->group->activity++;
    reducer->seconds += sherd_now() - started;
    return status;
}

int sherd_reduce_init(sherd_engine *engine)
{
    const struct sherd_plan *plan = &engine->plan;
    struct sherd_reducer *reducer = &engine->reducer;
    SHERD_TRY(SHERD_ALLOCATE(reducer->squares, plan->own_blocks));
    SHERD_TRY(SHERD_ALLOCATE(reducer->outgoing, plan->ranks));
    SHERD_TRY(sherd_exchange_init(&reducer->exchange, engine->group, engine->storage.received.data,
                                  plan->receive_slots, plan->receive_slot_bytes, locate_piece, engine));
    return sherd_exchange_relay_init(&reducer->relay, &reducer->exchange, &engine->storage);
}

void sherd_reduce_destroy(struct sherd_reducer *reducer)
{
    sherd_exchange_destroy(&reducer->exchange);
    sherd_exchange_relay_destroy(&reducer->relay);
    free(reducer->outgoing);
    free(reducer->squares);
}
