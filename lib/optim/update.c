#include "lib/optim/update.h"

#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "mpi/collective.h"

/* How often the worker looks whether a save has let go of the next unit. */
enum { HELD_BACK_NANOSECONDS = 500000 };

static struct sherd_stream *stream_of(const struct sherd_updater *updater)
{
    return &updater->storage->streams[SHERD_STREAM_UPDATE];
}

/* ---- A pass ---- */

static struct sherd_range tile_at(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                                  int64_t block)
{
    return unit->updated_at_once ? unit->shard : sherd_plan_tile(plan, unit, block);
}

/* Moves the cursor to the next unit with blocks left, and returns that; or -1 at the end. */
static int seek(const struct sherd_updater *updater, struct sherd_update_cursor *cursor)
{
    for (; cursor->position < updater->unit_count; cursor->position++, cursor->block = 0) {
        int unit = updater->order[cursor->position].id;
        struct sherd_range shard = updater->context->plan->units[unit].shard;
        cursor->block = sherd_max(cursor->block, shard.first);
        if (cursor->block < shard.end)
            return unit;
    }
    return -1;
}

/* The unit of the next tile to read, or -1 if there is none or it has to wait. */
static int next_to_push(struct sherd_updater *updater)
{
    int unit = sherd_stream_has_room(stream_of(updater)) ? seek(updater, &updater->pushed) : -1;
    return unit >= 0 && !updater->storage->guards[unit].being_saved ? unit : -1;
}

static void push_tiles(struct sherd_updater *updater)
{
    const struct sherd_plan *plan = updater->context->plan;
    const unsigned weights = SHERD_BIT(SHERD_ARRAY_WEIGHTS) | SHERD_BIT(SHERD_ARRAY_MASTER);
    bool is_second_pass = plan->update_passes > 1 && !updater->measuring;
    unsigned writes = (updater->measuring ? 0 : weights) | (is_second_pass ? 0 : SHERD_ALL_STATES);
    unsigned unread = is_second_pass ? SHERD_BIT(SHERD_ARRAY_SUM) : 0;
    for (int id; (id = next_to_push(updater)) >= 0;) {
        const struct sherd_unit_plan *unit = &plan->units[id];
        struct sherd_range tile = tile_at(plan, unit, updater->pushed.block);
        sherd_storage_push_to(updater->storage, stream_of(updater), unit, tile,
                              updater->order[updater->pushed.position].reads & ~unread, writes,
                              unit->updated_on_gpu);
        updater->pushed.block = tile.end;
    }
}

/* Updates the oldest tile, unless there is none or it has not been read yet. */
static int compute_tile(struct sherd_updater *updater, bool *computed)
{
    int id = seek(updater, &updater->computed);
    *computed = false;
    if (id < 0)
        return 0;
    struct sherd_tile tile = {updater->storage, updater->tensors, &updater->context->plan->units[id],
                              .norms = updater->measuring ? updater->block_norms : NULL};
    tile.blocks = tile_at(updater->context->plan, tile.unit, updater->computed.block);
    *computed = sherd_storage_front(stream_of(updater), tile.unit, tile.blocks, tile.views);
    if (!*computed)
        return 0;
    if (tile.unit->updated_on_gpu) {
        sherd_update_on_gpu(&tile);
        updater->storage->guards[id].written =
            sherd_device_record(updater->context->device, SHERD_QUEUE_COMPUTE);
    } else {
        SHERD_TRY(sherd_update_on_host(&tile));
    }
    sherd_stream_pop(stream_of(updater));
    updater->computed.block = tile.blocks.end;
    return sherd_stream_poll(stream_of(updater));
}

static int turn(struct sherd_updater *updater, bool *computed, bool *finished)
{
    SHERD_TRY(sherd_stream_poll(stream_of(updater)));
    push_tiles(updater);
    SHERD_TRY(sherd_stream_poll(stream_of(updater)));
    SHERD_TRY(compute_tile(updater, computed));
    *finished = seek(updater, &updater->computed) < 0 && sherd_stream_is_empty(stream_of(updater));
    return 0;
}

static int work_in_background(void *context, bool *finished)
{
    struct sherd_updater *updater = context;
    bool computed;
    SHERD_TRY(turn(updater, &computed, finished));
    if (computed || *finished || next_to_push(updater) >= 0)
        return 0;
    if (sherd_stream_is_empty(stream_of(updater)))
        nanosleep(&(struct timespec){.tv_nsec = HELD_BACK_NANOSECONDS}, NULL);
    else
        sherd_stream_sleep(stream_of(updater));
    return 0;
}

int sherd_update_advance(struct sherd_updater *updater)
{
    bool *running = &updater->storage->is_updating;
    if (!*running)
        return sherd_stream_poll(stream_of(updater));
    if (updater->worker)
        return sherd_worker_poll(updater->worker, running);
    bool computed = true, finished = false;
    for (int i = 0; i < stream_of(updater)->slot_count && computed && !finished; i++)
        SHERD_TRY(turn(updater, &computed, &finished));
    *running = !finished;
    return 0;
}

static void start_pass(struct sherd_updater *updater, bool measuring)
{
    const struct sherd_plan *plan = updater->context->plan;
    int64_t ticket = stream_of(updater)->pushed;
    for (int i = 0; i < updater->unit_count; i++) {
        const struct sherd_unit_plan *unit = &plan->units[updater->order[i].id];
        int64_t tiles = sherd_grid_cells(plan->tile_blocks, unit->shard);
        updater->storage->guards[updater->order[i].id].ticket = ticket +=
            unit->updated_at_once ? tiles > 0 : tiles;
    }
    updater->pushed = updater->computed = (struct sherd_update_cursor){0};
    updater->measuring = measuring;
    updater->storage->is_updating = true;
    if (updater->worker)
        sherd_worker_start(updater->worker);
}

static int await_pass(const struct sherd_updater *updater)
{
    SHERD_WAIT_UNTIL(updater->context->group, !updater->storage->is_updating);
    return 0;
}

/* ---- Starting an update ---- */

static struct sherd_update coefficients_for(const struct sherd_context *context,
                                            const struct sherd_training_state *state, int id, double divisor)
{
    const struct sherd_tensor *tensor = &context->model->tensors[id];
    struct sherd_rates rates = sherd_next_rates(state, context->settings, context->model, tensor->group);
    double decay = tensor->flags & SHERD_NO_DECAY ? 0 : context->model->groups[tensor->group].weight_decay;
    struct sherd_update update = {.step = rates.lr, .coupled_decay = decay};
    if (!context->model->rule)
        update = sherd_optimizer_update(&context->settings->optimizer, rates, decay, state->updates[id]);
    update.divisor = divisor;
    update.is_bounded = sherd_is_bounded(tensor);
    update.lower = tensor->lower;
    update.upper = tensor->upper;
    return update;
}

static void list_unit(struct sherd_updater *updater, int id, bool has_sum)
{
    const struct sherd_unit_plan *unit = &updater->context->plan->units[id];
    bool changes = false, all_from_master = true;
    for (int i = 0; i < unit->layout.member_count; i++) {
        const struct sherd_member *member = &unit->layout.members[i];
        changes |= updater->tensors[member->tensor].is_updated && sherd_has_gradient(unit);
        all_from_master &=
            updater->tensors[member->tensor].is_updated && member->types[SHERD_LAYOUT_MASTER] != SHERD_ABSENT;
    }
    unsigned unread =
        (has_sum ? 0 : SHERD_BIT(SHERD_ARRAY_SUM)) | (all_from_master ? SHERD_BIT(SHERD_ARRAY_WEIGHTS) : 0);
    if (changes)
        updater->order[updater->unit_count++] = (struct sherd_changed_unit){id, SHERD_ALL_ARRAYS & ~unread};
}

/* Scales each tensor's step by a function of norms over the whole tensor, wherever its parts are. */
static int measure_trust(struct sherd_updater *updater)
{
    const struct sherd_context *context = updater->context;
    const struct sherd_optimizer_settings *optimizer = &context->settings->optimizer;
    start_pass(updater, true);
    SHERD_TRY(await_pass(updater));
    SHERD_TRY(sherd_download_norms(updater->storage, updater->block_norms));

    struct sherd_exact_sum *norms = updater->tensor_norms;
    int64_t tensors = context->model->tensor_count;
    memset(norms, 0, 2 * (size_t)tensors * sizeof *norms);
    for (int i = 0; i < updater->unit_count; i++) {
        const struct sherd_unit_plan *unit = &context->plan->units[updater->order[i].id];
        for (struct sherd_block block = sherd_blocks(&unit->layout, unit->slice); sherd_next_block(&block);)
            for (int64_t k = 0; k < 2; k++)
                sherd_exact_add(&norms[2 * (int64_t)block.member->tensor + k],
                                updater->block_norms[2 * sherd_own_block(unit, block.index) + k]);
    }
    SHERD_TRY(sherd_group_sum(context->group, norms, 2 * tensors));
    for (int64_t i = 0; i < tensors; i++)
        updater->tensors[i].coefficients.step *= sherd_optimizer_kinds[optimizer->kind].trust(
            optimizer->parameters, sherd_exact_value(&norms[2 * i]), sherd_exact_value(&norms[2 * i + 1]));
    return 0;
}

int sherd_update_start(struct sherd_updater *updater, struct sherd_training_state *state,
                       const struct sherd_update_request *request)
{
    const struct sherd_context *context = updater->context;
    SHERD_TRY(await_pass(updater));
    for (int i = 0; i < context->model->tensor_count; i++) {
        double divisor = context->model->tensors[i].is_local ? request->local_divisor : request->divisor;
        state->updates[i] += state->trainable[i];
        updater->tensors[i] = (struct sherd_tensor_update){state->trainable[i], .number = state->updates[i]};
        if (state->trainable[i])
            updater->tensors[i].coefficients = coefficients_for(context, state, i, divisor);
    }
    updater->unit_count = 0;
    for (int i = 0; i < context->plan->unit_count; i++)
        list_unit(updater, request->order[i], request->has_sum[request->order[i]]);
    if (context->plan->update_passes > 1)
        SHERD_TRY(measure_trust(updater));
    start_pass(updater, false);
    return context->plan->updates_behind ? sherd_update_advance(updater) : await_pass(updater);
}

int sherd_update_init(struct sherd_updater *updater, struct sherd_storage *storage)
{
    const struct sherd_context *context = storage->context;
    *updater = (struct sherd_updater){.context = context, .storage = storage};
    SHERD_TRY(SHERD_ALLOCATE(updater->tensors, context->model->tensor_count));
    SHERD_TRY(SHERD_ALLOCATE(updater->order, context->plan->unit_count));
    if (context->plan->update_passes > 1) {
        SHERD_TRY(SHERD_ALLOCATE(updater->block_norms, 2 * context->plan->own_blocks));
        SHERD_TRY(SHERD_ALLOCATE(updater->tensor_norms, 2 * (int64_t)context->model->tensor_count));
    }
    if (context->may_start_threads && context->plan->updates_behind)
        return sherd_worker_create(work_in_background, updater, &updater->worker);
    return 0;
}

void sherd_update_destroy(struct sherd_updater *updater)
{
    sherd_worker_free(updater->worker);
    free(updater->tensors);
    free(updater->order);
    free(updater->block_norms);
    free(updater->tensor_norms);
}
