/* Holding units: acquire and release, and scopes that hold everything. */
#include <stdlib.h>
#include <string.h>

#include "base/parallel.h"
#include "lib/access.h"
#include "lib/call.h"

enum { ZEROING_GRAIN = 16384 };

/* ---- Acquire and release ---- */

static bool is_backward(int use)
{
    return (use & ~SHERD_OVERWRITE) == SHERD_BACKWARD;
}

/* In this micro-step. */
static int hand_ins_so_far(const sherd_engine *engine, int unit)
{
    return engine->units[unit].handed_in == engine->micro_step_serial ? engine->units[unit].hand_ins : 0;
}

static bool needs_second_sum(const sherd_engine *engine, int unit)
{
    return engine->settings.reproducible && hand_ins_so_far(engine, unit) > 0;
}

static int check_acquire(const sherd_engine *engine, int unit, int use)
{
    SHERD_TRY(sherd_check_unit(engine, unit));
    if (use != SHERD_FORWARD && !is_backward(use))
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "the use is %d, not SHERD_FORWARD or SHERD_BACKWARD", use);
    const struct sherd_unit *described = &engine->model.units[unit];
    if (is_backward(use) && engine->settings.reproducible &&
        hand_ins_so_far(engine, unit) > described->has_pieces)
        return SHERD_FAIL(
            SHERD_ERR_STATE,
            "sherd.reproducible allows one hand-in per unit and micro-step, or two with a piece of a split "
            "tensor, and unit \"%s\" has had %s; hold the unit across its uses",
            described->name, described->has_pieces ? "both" : "it");
    return 0;
}

/* Moves a unit's first use to the front part of the order, which the next update follows. */
static void note_use(sherd_engine *engine, int unit)
{
    int position = engine->units[unit].use_position, front = engine->accumulation.units_used;
    if (position < front)
        return;
    int displaced = engine->use_order[front];
    engine->use_order[position] = displaced;
    engine->units[displaced].use_position = position;
    engine->use_order[front] = unit;
    engine->units[unit].use_position = engine->accumulation.units_used++;
}

struct zeroing {
    char *data;
    int64_t bytes;
};

static void zero_grains(void *context, struct sherd_range grains)
{
    const struct zeroing *z = context;
    int64_t first = grains.first * ZEROING_GRAIN;
    memset(z->data + first, 0, (size_t)(sherd_min(grains.end * ZEROING_GRAIN, z->bytes) - first));
}

static int open_gradient(sherd_engine *engine, int unit, bool zeroed)
{
    struct sherd_unit_state *state = &engine->units[unit];
    SHERD_TRY(sherd_reduce_lend(engine, unit, &state->gradient));
    state->backward_hold = state->holds;
    struct zeroing zeroing = {state->gradient,
                              zeroed ? engine->plan.units[unit].layout.bytes[SHERD_LAYOUT_GRADIENT] : 0};
    if (engine->plan.gpu.used)
        sherd_device_zero(engine->gpu.device, SHERD_QUEUE_CALLER, zeroing.data, zeroing.bytes);
    else
        sherd_parallel_for(engine->threads,
                           (struct sherd_range){0, sherd_ceil_div(zeroing.bytes, ZEROING_GRAIN)}, zero_grains,
                           &zeroing);
    return 0;
}

static int await_weights(sherd_engine *engine, int unit)
{
    SHERD_TRY(sherd_fetch_await(engine, unit));
    sherd_gpu_hand_over(engine, unit);
    return 0;
}

static int acquire(sherd_engine *engine, int unit, int use)
{
    struct sherd_unit_state *state = &engine->units[unit];
    if (is_backward(use) || engine->timers.phase == SHERD_PHASE_OTHER)
        sherd_switch_phase(engine, is_backward(use) ? SHERD_PHASE_BACKWARD : SHERD_PHASE_FORWARD);
    if (is_backward(use) && needs_second_sum(engine, unit))
        SHERD_TRY(sherd_second_sum_allocate(engine, unit));
    note_use(engine, unit);
    engine->open_acquires++;
    if (state->holds++ == 0)
        SHERD_TRY(sherd_prefetch_acquire(engine, unit));
    engine->prefetcher.has_gone_backward |= is_backward(use);
    if (is_backward(use) && !state->backward_hold)
        SHERD_TRY(open_gradient(engine, unit, !(use & SHERD_OVERWRITE)));
    return await_weights(engine, unit);
}

int sherd_acquire(sherd_engine *engine, int unit, int use)
{
    enum sherd_operation operation = is_backward(use) ? SHERD_OP_ACQUIRE_BACKWARD : SHERD_OP_ACQUIRE_FORWARD;
    SHERD_TRY(sherd_call_begin(engine, operation, unit, 0, check_acquire(engine, unit, use)));
    return sherd_call_end(engine, acquire(engine, unit, use));
}

static int check_release(const sherd_engine *engine, int unit)
{
    SHERD_TRY(sherd_check_unit(engine, unit));
    const struct sherd_unit_state *state = &engine->units[unit];
    const char *name = engine->model.units[unit].name;
    if (state->holds == 0)
        return SHERD_FAIL(SHERD_ERR_STATE, "unit \"%s\" is released without having been acquired", name);
    if (state->holds == state->backward_hold && engine->scaler.dynamic &&
        !engine->accumulation.scale_fetched && engine->accumulation.weight != 0)
        return SHERD_FAIL(
            SHERD_ERR_STATE,
            "the gradient of unit \"%s\" cannot be scaled: sherd_loss_scale has not been called since "
            "the latest boundary",
            name);
    return 0;
}

static int release(sherd_engine *engine, int unit)
{
    struct sherd_unit_state *state = &engine->units[unit];
    bool hands_in = state->holds == state->backward_hold;
    sherd_device_mark(engine->gpu.device, SHERD_QUEUE_CALLER);
    engine->open_acquires--;
    if (--state->holds == 0)
        sherd_prefetch_release(engine, unit);
    if (!hands_in)
        return 0;

    char *gradient = state->gradient;
    bool apart = needs_second_sum(engine, unit);
    state->gradient = NULL;
    state->backward_hold = 0;
    state->hand_ins = hand_ins_so_far(engine, unit) > 0 ? 2 : 1;
    state->handed_in = engine->micro_step_serial;
    engine->accumulation.begun = true;
    return sherd_reduce_hand_in(engine, unit, gradient, apart);
}

int sherd_release(sherd_engine *engine, int unit)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_RELEASE, unit, 0, check_release(engine, unit)));
    return sherd_call_end(engine, release(engine, unit));
}

int sherd_prefetch(sherd_engine *engine, int unit)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_PREFETCH, unit, 0, sherd_check_unit(engine, unit)));
    sherd_prefetch_hint(engine, unit);
    return sherd_call_end(engine, 0);
}

/* ---- Scopes ---- */

static int check_begin_gather(const sherd_engine *engine, int editor)
{
    SHERD_TRY(sherd_check_nothing_held(engine, "sherd_begin_gather"));
    return editor == SHERD_NO_EDITOR ? 0 : sherd_check_id("rank", editor, engine->group->ranks);
}

static int begin_gather(sherd_engine *engine, int editor)
{
    SHERD_TRY(sherd_prefetch_flush(engine));
    engine->in_gather_scope = true;
    engine->editor = editor;
    for (int unit = 0; editor != SHERD_NO_EDITOR && unit < engine->model.unit_count; unit++)
        SHERD_TRY(sherd_save_await_unit(engine, unit));
    for (int unit = 0; unit < engine->model.unit_count; unit++)
        SHERD_TRY(sherd_fetch_request(engine, unit));
    for (int unit = 0; unit < engine->model.unit_count; unit++)
        SHERD_TRY(await_weights(engine, unit));
    return editor == SHERD_NO_EDITOR ? 0 : sherd_node_meet(engine);
}

int sherd_begin_gather(sherd_engine *engine, int editor)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_BEGIN_GATHER, 0, (uint64_t)editor,
                               check_begin_gather(engine, editor)));
    return sherd_call_end(engine, begin_gather(engine, editor));
}

static int check_end_gather(const sherd_engine *engine)
{
    SHERD_TRY(sherd_check_committed(engine));
    if (!engine->in_gather_scope)
        return SHERD_FAIL(SHERD_ERR_STATE, "sherd_end_gather is called without sherd_begin_gather");
    return engine->open_acquires
               ? SHERD_FAIL(SHERD_ERR_STATE, "sherd_end_gather cannot be called while a unit is acquired")
               : 0;
}

static int write_edit(sherd_engine *engine, const struct sherd_access *edit, const void *weights)
{
    if (!engine->plan.gpu.used)
        return sherd_access_write(engine, edit, weights);
    void *copy = NULL;
    int status = sherd_gpu_download(engine, weights,
                                    sherd_range_size(edit->range) * sherd_type_size(edit->type), &copy);
    if (!status)
        status = sherd_access_write(engine, edit, copy);
    free(copy);
    return status;
}

static int publish_edits(sherd_engine *engine)
{
    for (int i = 0; i < engine->plan.member_count; i++) {
        const struct sherd_member *member = &engine->plan.members[i];
        struct sherd_access edit = {
            .tensor = member->tensor,
            .array = SHERD_ARRAY_WEIGHTS,
            .range = {member->origin, member->origin + (engine->edited[i] ? member->count : 0)},
            .type = member->types[SHERD_LAYOUT_WEIGHTS],
            .is_edit = true};
        SHERD_TRY(write_edit(engine, &edit,
                             engine->units[member->unit].weights + member->offsets[SHERD_LAYOUT_WEIGHTS]));
        engine->edited[i] = false;
    }
    return 0;
}

static int end_gather(sherd_engine *engine)
{
    sherd_device_mark(engine->gpu.device, SHERD_QUEUE_CALLER);
    if (engine->editor != SHERD_NO_EDITOR)
        SHERD_TRY(publish_edits(engine));
    engine->in_gather_scope = false;
    for (int unit = engine->model.unit_count - 1; unit >= 0; unit--)
        sherd_fetch_drop(engine, unit);
    sherd_pool_trim(&engine->storage.weights_pool);
    sherd_pool_trim(&engine->storage.local_pool);
    return 0;
}

int sherd_end_gather(sherd_engine *engine)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_END_GATHER, 0, 0, check_end_gather(engine)));
    return sherd_call_end(engine, end_gather(engine));
}
