#include "lib/runtime/acquire.h"

#include "base/alloc.h"
#include "mpi/collective.h"

int sherd_acquirer_init(struct sherd_acquirer *acquirer, struct sherd_prefetcher *prefetcher,
                        struct sherd_gradients *gradients, struct sherd_accumulation *accumulation)
{
    const struct sherd_plan *plan = prefetcher->context->plan;
    *acquirer =
        (struct sherd_acquirer){prefetcher->context, prefetcher, gradients, .accumulation = accumulation};
    SHERD_TRY(SHERD_ALLOCATE(acquirer->units, plan->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(acquirer->use_order, plan->unit_count));
    for (int unit = 0; unit < plan->unit_count; unit++)
        acquirer->units[unit].use_position = acquirer->use_order[unit] = unit;
    return SHERD_ALLOCATE(acquirer->edited, plan->member_count);
}

void sherd_acquirer_destroy(struct sherd_acquirer *acquirer)
{
    free(acquirer->units);
    free(acquirer->use_order);
    free(acquirer->edited);
}

/* ---- One unit ---- */

int sherd_hand_ins_so_far(const struct sherd_acquirer *acquirer, int unit)
{
    return acquirer->units[unit].handed_in == acquirer->accumulation->serial ? acquirer->units[unit].hand_ins
                                                                             : 0;
}

int sherd_acquired_pieces(const struct sherd_acquirer *acquirer, const struct sherd_tensor *tensor,
                          int *piece)
{
    int count = 0;
    for (int i = 0; acquirer->open_acquires > 0 && i < tensor->piece_count; i++) {
        if (acquirer->units[sherd_tensor_piece(tensor, i).unit].acquires > 0) {
            *piece = i;
            count++;
        }
    }
    return count;
}

static bool needs_second_sum(const struct sherd_acquirer *acquirer, int unit)
{
    return acquirer->context->settings->reproducible && sherd_hand_ins_so_far(acquirer, unit) > 0;
}

/* Moves a unit's first use to the front part of the order, which the next update follows. */
static void note_use(struct sherd_acquirer *acquirer, int unit)
{
    int position = acquirer->units[unit].use_position, front = acquirer->accumulation->units_used;
    if (position < front)
        return;
    int displaced = acquirer->use_order[front];
    acquirer->use_order[position] = displaced;
    acquirer->units[displaced].use_position = position;
    acquirer->use_order[front] = unit;
    acquirer->units[unit].use_position = acquirer->accumulation->units_used++;
}

static int await_weights(const struct sherd_acquirer *acquirer, int unit)
{
    SHERD_TRY(sherd_all_gather_await(acquirer->prefetcher->gather, unit));
    sherd_all_gather_hand_over(acquirer->prefetcher->gather, unit);
    return 0;
}

int sherd_acquire_unit(struct sherd_acquirer *acquirer, int unit, int use)
{
    struct sherd_held_unit *held = &acquirer->units[unit];
    bool is_backward = use != SHERD_FORWARD;
    if (is_backward && needs_second_sum(acquirer, unit))
        SHERD_TRY(sherd_second_sums_allocate(acquirer->gradients->second_sums, unit));
    note_use(acquirer, unit);
    acquirer->open_acquires++;
    if (held->acquires++ == 0 && !acquirer->in_scope)
        SHERD_TRY(sherd_prefetch_acquire(acquirer->prefetcher, unit));
    acquirer->prefetcher->has_gone_backward |= is_backward;
    if (is_backward && !held->backward_depth) {
        SHERD_TRY(sherd_gradients_lend(acquirer->gradients, unit, !(use & SHERD_OVERWRITE), &held->gradient));
        held->backward_depth = held->acquires;
    }
    return await_weights(acquirer, unit);
}

int sherd_release_unit(struct sherd_acquirer *acquirer, int unit)
{
    struct sherd_held_unit *held = &acquirer->units[unit];
    struct sherd_accumulation *accumulation = acquirer->accumulation;
    bool hands_in = held->acquires == held->backward_depth;
    sherd_device_record(acquirer->context->device, SHERD_QUEUE_CALLER);
    acquirer->open_acquires--;
    if (--held->acquires == 0 && !acquirer->in_scope)
        sherd_prefetch_release(acquirer->prefetcher, unit);
    if (!hands_in)
        return 0;

    struct sherd_hand_in hand_in = {unit, held->gradient, accumulation->weight,
                                    !sherd_at_boundary(accumulation), needs_second_sum(acquirer, unit)};
    held->gradient = NULL;
    held->backward_depth = 0;
    held->hand_ins = sherd_hand_ins_so_far(acquirer, unit) > 0 ? 2 : 1;
    held->handed_in = accumulation->serial;
    accumulation->begun = true;
    return sherd_gradients_hand_in(acquirer->gradients, hand_in);
}

/* ---- Scopes ---- */

int sherd_open_scope(struct sherd_acquirer *acquirer, int editor)
{
    struct sherd_all_gather *gather = acquirer->prefetcher->gather;
    const struct sherd_plan *plan = acquirer->context->plan;
    SHERD_TRY(sherd_prefetch_flush(acquirer->prefetcher));
    acquirer->in_scope = true;
    acquirer->editor = editor;
    for (int unit = 0; editor != SHERD_NO_EDITOR && unit < plan->unit_count; unit++)
        SHERD_TRY(sherd_storage_await_save(gather->storage, unit));
    for (int unit = 0; unit < plan->unit_count; unit++)
        SHERD_TRY(sherd_all_gather_request(gather, unit));
    for (int unit = 0; unit < plan->unit_count; unit++)
        SHERD_TRY(await_weights(acquirer, unit));
    /* Until they are here, neighbours may still read what the editor is about to change. */
    return editor != SHERD_NO_EDITOR && plan->sharing.used ? sherd_group_barrier(acquirer->context->group)
                                                           : 0;
}

/* Writes take their values from host memory. */
static int write_edit(const struct sherd_accessor *accessor, const struct sherd_access *edit,
                      const char *weights)
{
    struct sherd_device *device = accessor->context->device;
    if (!device)
        return sherd_access_write(accessor, edit, weights);
    int64_t bytes = sherd_range_size(edit->range) * sherd_type_size(edit->type);
    char *copy;
    SHERD_TRY(SHERD_ALLOCATE(copy, bytes));
    sherd_device_copy(device, SHERD_QUEUE_CALLER, copy, weights, bytes);
    sherd_device_await(device, sherd_device_record(device, SHERD_QUEUE_CALLER));
    int status = sherd_device_status(device);
    if (!status)
        status = sherd_access_write(accessor, edit, copy);
    free(copy);
    return status;
}

int sherd_close_scope(struct sherd_acquirer *acquirer, const struct sherd_accessor *accessor)
{
    struct sherd_all_gather *gather = acquirer->prefetcher->gather;
    const struct sherd_plan *plan = acquirer->context->plan;
    sherd_device_record(acquirer->context->device, SHERD_QUEUE_CALLER);
    for (int i = 0; acquirer->editor != SHERD_NO_EDITOR && i < plan->member_count; i++) {
        const struct sherd_member *member = &plan->members[i];
        struct sherd_access edit = {
            .tensor = member->tensor,
            .array = SHERD_ARRAY_WEIGHTS,
            .range = {member->origin, member->origin + (acquirer->edited[i] ? member->count : 0)},
            .type = member->types[SHERD_LAYOUT_WEIGHTS],
            .is_edit = true};
        SHERD_TRY(write_edit(accessor, &edit,
                             gather->units[member->unit].weights + member->offsets[SHERD_LAYOUT_WEIGHTS]));
        acquirer->edited[i] = false;
    }
    acquirer->in_scope = false;
    for (int unit = plan->unit_count - 1; unit >= 0; unit--)
        sherd_all_gather_drop(gather, unit);
    sherd_pool_trim(&gather->storage->weights_pool);
    sherd_pool_trim(&gather->storage->local_pool);
    return 0;
}
