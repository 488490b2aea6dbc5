#include "lib/update.h"

#include <time.h>

#include "base/alloc.h"
#include "base/parallel.h"
#include "lib/gpu/passes.h"
#include "lib/optimizer.h"
#include "mpi/collective.h"

/* How often the worker looks whether a save has let go of the next unit. */
enum { HELD_BACK_NANOSECONDS = 500000 };

static struct sherd_stream *stream_of(sherd_engine *engine)
{
    return &engine->storage.streams[SHERD_STREAM_UPDATE];
}

static bool uses_lamb(const sherd_engine *engine)
{
    return engine->plan.update_passes > 1;
}

/* ---- One tile ---- */

struct tile {
    sherd_engine *engine;
    const struct sherd_unit_plan *unit;
    struct sherd_view views[SHERD_ARRAYS];
};

/* One block of a tensor, all in the type of its optimizer state. */
struct operands {
    int type;
    void *weights, *states[SHERD_MAX_STATES];
    const void *sum;
};

static void measure_block(const struct tile *tile, const struct sherd_block *block, const struct operands *x,
                          const struct sherd_update *update)
{
    const struct sherd_arithmetic *arithmetic = sherd_arithmetic(tile->engine->kernels, x->type);
    double *norms = &tile->engine->updater.block_norms[2 * sherd_own_block(tile->unit, block->index)];
    struct sherd_block_buffer direction;
    arithmetic->lamb_measure(update, x->weights, x->sum, x->states, &direction, block->count);
    norms[0] = arithmetic->squares(x->weights, block->count);
    norms[1] = arithmetic->squares(&direction, block->count);
}

static void call_rule(sherd_engine *engine, const struct sherd_block *block, const struct operands *x)
{
    int tensor = block->member->tensor;
    const struct sherd_tensor_state *state = &engine->tensors[tensor];
    struct sherd_block_buffer gradient;
    if (engine->updater.rule_status)
        return;
    sherd_arithmetic(engine->kernels, x->type)
        ->divide(&gradient, x->sum, state->update.divisor, block->count);
    engine->updater.rule_tensor = tensor;
    engine->updater.rule_status = engine->model.rule(
        engine->model.rule_context, tensor, block->first, block->count, x->type, x->weights, &gradient,
        x->states, state->update.step, state->update.coupled_decay, state->updates);
}

static void update_block(const struct tile *tile, const struct sherd_block *block)
{
    sherd_engine *engine = tile->engine;
    const struct sherd_member *member = block->member;
    const struct sherd_update *update = &engine->tensors[member->tensor].update;
    void *working = sherd_view_at(tile->views[SHERD_ARRAY_WEIGHTS], member, block->first);
    void *master = sherd_view_at(tile->views[SHERD_ARRAY_MASTER], member, block->first);

    struct sherd_block_buffer widened;
    struct operands x = {.type = member->types[SHERD_LAYOUT_STATE], .weights = master ? master : working};
    x.sum = sherd_block_as(engine->kernels, x.type,
                           sherd_view_at(tile->views[SHERD_ARRAY_SUM], member, block->first),
                           member->types[SHERD_LAYOUT_SUM], block->count, &widened);
    for (int array = SHERD_ARRAY_STATE; array < engine->plan.array_count; array++)
        x.states[array - SHERD_ARRAY_STATE] = sherd_view_at(tile->views[array], member, block->first);

    if (engine->updater.measuring) {
        measure_block(tile, block, &x, update);
        return;
    }
    if (engine->model.rule)
        call_rule(engine, block, &x);
    else
        sherd_arithmetic(engine->kernels, x.type)->update(update, x.weights, x.sum, x.states, block->count);
    if (update->is_bounded)
        sherd_arithmetic(engine->kernels, x.type)->bound(update, x.weights, block->count);
    if (master)
        sherd_convert(engine->kernels, working, member->types[SHERD_LAYOUT_WEIGHTS], master, x.type,
                      block->count);
}

static void update_blocks(void *context, struct sherd_range blocks)
{
    const struct tile *tile = context;
    for (struct sherd_block block = sherd_blocks(&tile->unit->layout, blocks); sherd_next_block(&block);)
        if (tile->engine->tensors[block.member->tensor].updating)
            update_block(tile, &block);
}

/* ---- The pass ---- */

static struct sherd_range tile_at(const sherd_engine *engine, const struct sherd_unit_plan *unit,
                                  int64_t block)
{
    return unit->updated_at_once ? unit->shard : sherd_plan_tile(&engine->plan, unit, block);
}

static int64_t tile_count(const sherd_engine *engine, const struct sherd_unit_plan *unit)
{
    int64_t tiles = sherd_grid_cells(engine->plan.tile_blocks, unit->shard);
    return unit->updated_at_once ? tiles > 0 : tiles;
}

/* Moves the cursor to the next unit with blocks left, and returns that; or -1 at the end. */
static int seek(const sherd_engine *engine, struct sherd_update_cursor *cursor)
{
    const struct sherd_updater *updater = &engine->updater;
    for (; cursor->position < updater->unit_count; cursor->position++, cursor->block = 0) {
        int unit = updater->order[cursor->position];
        cursor->block = sherd_max(cursor->block, engine->plan.units[unit].shard.first);
        if (cursor->block < engine->plan.units[unit].shard.end)
            return unit;
    }
    return -1;
}

/* The unit of the next tile to read, or -1 if there is none or it has to wait. */
static int next_to_push(sherd_engine *engine)
{
    int unit = sherd_stream_has_room(stream_of(engine)) ? seek(engine, &engine->updater.pushed) : -1;
    return unit >= 0 && !engine->units[unit].being_saved ? unit : -1;
}

static void push_tiles(sherd_engine *engine)
{
    struct sherd_updater *updater = &engine->updater;
    const unsigned weights = SHERD_BIT(SHERD_ARRAY_WEIGHTS) | SHERD_BIT(SHERD_ARRAY_MASTER);
    bool applying_lamb = uses_lamb(engine) && !updater->measuring;
    unsigned writes = updater->measuring ? SHERD_ALL_STATES
                      : applying_lamb    ? weights
                                         : weights | SHERD_ALL_STATES;
    unsigned unread = applying_lamb ? SHERD_BIT(SHERD_ARRAY_SUM) : 0;

    for (int id; (id = next_to_push(engine)) >= 0;) {
        const struct sherd_unit_plan *unit = &engine->plan.units[id];
        struct sherd_range tile = tile_at(engine, unit, updater->pushed.block);
        sherd_storage_push_to(&engine->storage, stream_of(engine), unit, tile,
                              engine->units[id].update_reads & ~unread, writes, unit->updated_on_gpu);
        updater->pushed.block = tile.end;
    }
}

/* Updates the oldest tile, and returns false if there is none or it has not been read yet. */
static bool compute_tile(sherd_engine *engine)
{
    struct sherd_updater *updater = &engine->updater;
    int id = seek(engine, &updater->computed);
    if (id < 0)
        return false;
    struct tile tile = {.engine = engine, .unit = &engine->plan.units[id]};
    struct sherd_range blocks = tile_at(engine, tile.unit, updater->computed.block);
    if (!sherd_storage_front(stream_of(engine), tile.unit, blocks, tile.views))
        return false;
    if (tile.unit->updated_on_gpu)
        sherd_gpu_update(engine, id, tile.views, blocks);
    else
        sherd_parallel_for(engine->model.rule ? 1 : engine->threads, blocks, update_blocks, &tile);
    sherd_stream_pop(stream_of(engine));
    updater->computed.block = blocks.end;
    return true;
}

static int turn(sherd_engine *engine, bool *computed, bool *finished)
{
    struct sherd_updater *updater = &engine->updater;
    struct sherd_stream *stream = stream_of(engine);
    SHERD_TRY(sherd_stream_poll(stream));
    push_tiles(engine);
    SHERD_TRY(sherd_stream_poll(stream));
    *computed = compute_tile(engine);
    if (updater->rule_status)
        return SHERD_FAIL(SHERD_ERR_CALLBACK, "the update rule returned %d for tensor \"%s\"",
                          updater->rule_status, engine->model.tensors[updater->rule_tensor].name);
    if (*computed)
        SHERD_TRY(sherd_stream_poll(stream));
    *finished = seek(engine, &updater->computed) < 0 && sherd_stream_is_empty(stream);
    return 0;
}

static int work_in_background(void *context, bool *finished)
{
    sherd_engine *engine = context;
    struct sherd_stream *stream = stream_of(engine);
    bool computed;
    SHERD_TRY(turn(engine, &computed, finished));
    if (computed || *finished || next_to_push(engine) >= 0)
        return 0;
    if (sherd_stream_is_empty(stream))
        nanosleep(&(struct timespec){.tv_nsec = HELD_BACK_NANOSECONDS}, NULL);
    else
        sherd_stream_sleep(stream);
    return 0;
}

int sherd_update_advance(sherd_engine *engine)
{
    struct sherd_updater *updater = &engine->updater;
    if (!updater->running)
        return sherd_stream_poll(stream_of(engine));
    if (updater->worker)
        return sherd_worker_poll(updater->worker, &updater->running);
    bool computed = true, finished = false;
    for (int i = 0; i < stream_of(engine)->slot_count && computed && !finished; i++)
        SHERD_TRY(turn(engine, &computed, &finished));
    updater->running = !finished;
    return 0;
}

static void start_pass(sherd_engine *engine, bool measuring)
{
    struct sherd_updater *updater = &engine->updater;
    int64_t ticket = stream_of(engine)->pushed;
    for (int i = 0; i < updater->unit_count; i++) {
        int unit = updater->order[i];
        ticket += tile_count(engine, &engine->plan.units[unit]);
        engine->units[unit].update_ticket = ticket;
    }
    updater->pushed = updater->computed = (struct sherd_update_cursor){0};
    updater->measuring = measuring;
    updater->running = true;
    if (updater->worker)
        sherd_worker_start(updater->worker);
}

bool sherd_update_has_passed(const sherd_engine *engine, int unit)
{
    return engine->storage.streams[SHERD_STREAM_UPDATE].retired >= engine->units[unit].update_ticket;
}

static int await_pass(sherd_engine *engine)
{
    SHERD_WAIT_UNTIL(engine->group, !engine->updater.running);
    return 0;
}

int sherd_update_finish(sherd_engine *engine)
{
    SHERD_TRY(await_pass(engine));
    return sherd_gpu_settle(engine);
}

/* ---- Starting an update ---- */

static void prepare_tensor(sherd_engine *engine, int id, double divisor)
{
    const struct sherd_tensor *tensor = &engine->model.tensors[id];
    struct sherd_tensor_state *state = &engine->tensors[id];
    state->updating = state->trainable;
    if (!state->updating)
        return;
    state->updates++;
    struct sherd_rates rates = sherd_next_rates(engine, tensor->group);
    double decay = tensor->flags & SHERD_NO_DECAY ? 0 : engine->model.groups[tensor->group].weight_decay;
    if (engine->model.rule)
        state->update = (struct sherd_update){.step = rates.lr, .coupled_decay = decay};
    else
        state->update = sherd_optimizer_update(&engine->settings.optimizer, rates, decay, state->updates);
    state->update.divisor = divisor;
    state->update.is_bounded = sherd_is_bounded(tensor);
    state->update.lower = tensor->lower;
    state->update.upper = tensor->upper;
}

/* Returns whether anything in the unit changes. */
static bool prepare_unit(sherd_engine *engine, int id)
{
    const struct sherd_unit_layout *layout = &engine->plan.units[id].layout;
    bool changes = false, all_from_master = true;
    for (const struct sherd_member *member = layout->members; member < layout->members + layout->member_count;
         member++) {
        bool updating = engine->tensors[member->tensor].updating;
        changes |= updating && sherd_has_gradient(&engine->plan.units[id]);
        all_from_master &= updating && member->types[SHERD_LAYOUT_MASTER] != SHERD_ABSENT;
    }
    struct sherd_unit_state *state = &engine->units[id];
    state->update_reads = SHERD_ALL_ARRAYS & ~(state->has_sum ? 0 : SHERD_BIT(SHERD_ARRAY_SUM)) &
                          ~(all_from_master ? SHERD_BIT(SHERD_ARRAY_WEIGHTS) : 0);
    return changes;
}

/* Lamb scales each tensor's step by a ratio of norms over the whole tensor, wherever its parts are. */
static int measure_trust(sherd_engine *engine)
{
    struct sherd_updater *updater = &engine->updater;
    start_pass(engine, true);
    SHERD_TRY(await_pass(engine));
    SHERD_TRY(sherd_gpu_pull_lamb_norms(engine));

    struct sherd_exact_sum *norms = updater->tensor_norms;
    int64_t tensors = engine->model.tensor_count;
    for (int64_t i = 0; i < 2 * tensors; i++)
        norms[i] = (struct sherd_exact_sum){0};
    for (int i = 0; i < updater->unit_count; i++) {
        const struct sherd_unit_plan *unit = &engine->plan.units[updater->order[i]];
        for (struct sherd_block block = sherd_blocks(&unit->layout, unit->slice); sherd_next_block(&block);)
            for (int64_t k = 0; k < 2; k++)
                sherd_exact_add(&norms[2 * (int64_t)block.member->tensor + k],
                                updater->block_norms[2 * sherd_own_block(unit, block.index) + k]);
    }
    SHERD_TRY(sherd_group_sum(engine->group, norms, 2 * tensors));
    for (int64_t i = 0; i < tensors; i++)
        engine->tensors[i].update.step *=
            sherd_lamb_trust(&engine->settings.optimizer, sherd_exact_value(&norms[2 * i]),
                             sherd_exact_value(&norms[2 * i + 1]));
    return 0;
}

int sherd_update_start(sherd_engine *engine, double divisor, double local_divisor)
{
    struct sherd_updater *updater = &engine->updater;
    SHERD_TRY(await_pass(engine));
    for (int i = 0; i < engine->model.tensor_count; i++)
        prepare_tensor(engine, i, engine->model.tensors[i].is_local ? local_divisor : divisor);
    updater->unit_count = 0;
    for (int i = 0; i < engine->plan.unit_count; i++) {
        int unit = engine->use_order[i];
        if (prepare_unit(engine, unit)) {
            updater->order[updater->unit_count++] = unit;
            sherd_fetch_invalidate(engine, unit);
        }
    }
    if (uses_lamb(engine))
        SHERD_TRY(measure_trust(engine));
    start_pass(engine, false);
    return engine->plan.updates_behind ? sherd_update_advance(engine) : await_pass(engine);
}

int sherd_update_init(sherd_engine *engine)
{
    struct sherd_updater *updater = &engine->updater;
    SHERD_TRY(SHERD_ALLOCATE(updater->order, engine->plan.unit_count));
    if (uses_lamb(engine)) {
        SHERD_TRY(SHERD_ALLOCATE(updater->block_norms, 2 * engine->plan.own_blocks));
        SHERD_TRY(SHERD_ALLOCATE(updater->tensor_norms, 2 * (int64_t)engine->model.tensor_count));
    }
    if (engine->site.threads_allowed && engine->plan.updates_behind)
        return sherd_worker_create(work_in_background, engine, &updater->worker);
    return 0;
}

void sherd_update_destroy(struct sherd_updater *updater)
{
    sherd_worker_free(updater->worker);
    free(updater->order);
    free(updater->block_norms);
    free(updater->tensor_norms);
    *updater = (struct sherd_updater){0};
}
