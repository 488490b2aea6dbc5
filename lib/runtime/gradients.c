#include "lib/runtime/gradients.h"

#include <math.h>

#include "base/alloc.h"
#include "lib/runtime/single_terms.h"

int sherd_gradients_init(struct sherd_gradients *gradients, struct sherd_reduce_scatter *reduce,
                         struct sherd_all_gather *gather, struct sherd_second_sums *second_sums)
{
    *gradients = (struct sherd_gradients){reduce->context, reduce->adder, reduce,
                                          gather,          second_sums,   .deferring = gradients->deferring};
    int units = reduce->context->plan->unit_count;
    SHERD_TRY(SHERD_ALLOCATE(gradients->units, units));
    SHERD_TRY(SHERD_ALLOCATE(gradients->has_sum, units));
    SHERD_TRY(SHERD_ALLOCATE(gradients->term_weights, units));
    return SHERD_ALLOCATE(gradients->is_scattered, units);
}

void sherd_gradients_destroy(struct sherd_gradients *gradients)
{
    free(gradients->units);
    free(gradients->has_sum);
    free(gradients->term_weights);
    free(gradients->is_scattered);
}

static const struct sherd_unit_plan *plan_of(const struct sherd_gradients *gradients, int unit)
{
    return &gradients->context->plan->units[unit];
}

static int borrow(const struct sherd_gradients *gradients, int unit, enum sherd_layout layout,
                  struct sherd_view *buffer)
{
    *buffer = (struct sherd_view){.layout = layout};
    return sherd_reduce_scatter_lend(gradients->reduce, plan_of(gradients, unit)->layout.bytes[layout],
                                     &buffer->data);
}

static void give_back(const struct sherd_gradients *gradients, const char *buffer)
{
    sherd_pool_give(&gradients->reduce->storage->gradient_pool, buffer);
}

int sherd_gradients_lend(struct sherd_gradients *gradients, int unit, bool zeroed, char **buffer)
{
    int64_t bytes = plan_of(gradients, unit)->layout.bytes[SHERD_LAYOUT_GRADIENT];
    SHERD_TRY(sherd_reduce_scatter_lend(gradients->reduce, bytes, buffer));
    if (zeroed)
        gradients->adder->ops->zero(gradients->adder, *buffer, bytes);
    return 0;
}

static int widen_single_term(struct sherd_gradients *gradients, int unit)
{
    double weight = gradients->term_weights[unit];
    if (weight == 0)
        return 0;
    gradients->term_weights[unit] = 0;
    gradients->units[unit].outgrew_single_term = true;
    SHERD_TRY(sherd_reduce_scatter_drain(gradients->reduce));
    return sherd_widen_single_term(gradients->reduce->storage, plan_of(gradients, unit), weight);
}

/* The request comes without its freshness, and with a target only if that is a second sum. */
static int reduce(struct sherd_gradients *gradients, struct sherd_reduce_request request)
{
    int unit = request.unit;
    struct sherd_range *unsettled = &gradients->unsettled;
    SHERD_TRY(widen_single_term(gradients, unit));
    gradients->term_weights[unit] = request.is_single_term ? request.weight : 0;
    request.fresh =
        (struct sherd_freshness){!gradients->has_sum[unit], !gradients->units[unit].has_group_sum};
    if (request.target) {
        request.fresh.slice = !gradients->second_sums->units[unit].has_terms;
        gradients->second_sums->units[unit].has_terms = true;
    } else {
        request.target = plan_of(gradients, unit);
    }
    unsettled->first = unsettled->first < unsettled->end ? sherd_min(unsettled->first, unit) : unit;
    unsettled->end = sherd_max(unsettled->end, unit + 1);
    gradients->has_sum[unit] = true;
    gradients->is_scattered[unit] = !request.target->layout.is_local;
    gradients->units[unit].has_group_sum |= request.team == SHERD_TEAM_SHARDS;
    return sherd_reduce_scatter_queue(gradients->reduce, &request);
}

/* ---- Sums that wait ---- */

static struct sherd_view stored_sum(const struct sherd_gradients *gradients, int unit)
{
    return sherd_storage_view(gradients->reduce->storage, plan_of(gradients, unit), SHERD_ARRAY_SUM);
}

static void add_beside_own_slice(const struct sherd_gradients *gradients, struct sherd_addition *addition,
                                 struct sherd_range within)
{
    addition->source = SHERD_UNRECORDED;
    sherd_add_blocks(gradients->adder, addition,
                     (struct sherd_range){within.first, addition->unit->slice.first});
    sherd_add_blocks(gradients->adder, addition, (struct sherd_range){addition->unit->slice.end, within.end});
}

/* Other ranks' slices add up beside this rank's own if it keeps the whole sum, and otherwise in a loan. */
static int add_locally(struct sherd_gradients *gradients, int id, struct sherd_view gradient, double weight)
{
    struct sherd_unit_gradient *state = &gradients->units[id];
    const struct sherd_unit_plan *unit = plan_of(gradients, id);
    struct sherd_addition addition = {.unit = unit,
                                      .sum = {state->local_sum, 0, SHERD_LAYOUT_SUM},
                                      .term = {weight != 0 ? gradient.data : NULL, 0, gradient.layout},
                                      .weight = weight,
                                      .fresh = !state->local_sum};
    if (unit->homes[SHERD_ARRAY_SUM].whole)
        addition.sum = stored_sum(gradients, id);
    else if (addition.fresh)
        SHERD_TRY(borrow(gradients, id, SHERD_LAYOUT_SUM, &addition.sum));
    state->local_sum = addition.sum.data;
    state->local_weight = weight + (addition.fresh ? 0 : state->local_weight);
    gradients->local_weight = fmax(gradients->local_weight, state->local_weight);
    add_beside_own_slice(gradients, &addition, (struct sherd_range){0, unit->layout.blocks});
    return reduce(gradients, (struct sherd_reduce_request){
                                 .unit = id, .buffer = gradient, .weight = weight, .terms = SHERD_OWN_TERM});
}

static void drop_local_sum(struct sherd_gradients *gradients, int unit)
{
    if (gradients->units[unit].local_sum && !plan_of(gradients, unit)->homes[SHERD_ARRAY_SUM].whole)
        give_back(gradients, gradients->units[unit].local_sum);
    gradients->units[unit].local_sum = NULL;
}

/* Sends a copy of the other ranks' slices of a sum, so that it can start again at once. */
static int send_sum(struct sherd_gradients *gradients, int id, struct sherd_view sum, double weight,
                    enum sherd_team_id team)
{
    const struct sherd_unit_plan *unit = plan_of(gradients, id);
    double magnitude = weight > 0 ? sherd_magnitude(weight) : 1;
    struct sherd_addition copy = {.unit = unit, .term = sum, .weight = 1 / magnitude, .fresh = true};
    SHERD_TRY(borrow(gradients, id, SHERD_LAYOUT_SENT_SUM, &copy.sum));
    add_beside_own_slice(gradients, &copy,
                         team == SHERD_TEAM_REPLICAS ? unit->shard
                                                     : (struct sherd_range){0, unit->layout.blocks});
    return reduce(
        gradients,
        (struct sherd_reduce_request){
            .unit = id, .buffer = copy.sum, .weight = magnitude, .terms = SHERD_OTHERS_TERMS, .team = team});
}

static int send_local_sum(struct sherd_gradients *gradients, int unit)
{
    struct sherd_view sum = {gradients->units[unit].local_sum, 0, SHERD_LAYOUT_SUM};
    SHERD_TRY(send_sum(gradients, unit, sum, gradients->local_weight, SHERD_TEAM_ALL));
    drop_local_sum(gradients, unit);
    return 0;
}

/* ---- Hand-ins ---- */

/* This rank's own slice is rounded too, so that the result does not depend on who owns it. */
static int narrow_for_sending(const struct sherd_gradients *gradients, int unit, struct sherd_view *gradient)
{
    struct sherd_view narrow;
    SHERD_TRY(borrow(gradients, unit, SHERD_LAYOUT_SENT_GRADIENT, &narrow));
    gradients->adder->ops->convert(gradients->adder, &plan_of(gradients, unit)->layout, narrow, *gradient);
    give_back(gradients, gradient->data);
    *gradient = narrow;
    return 0;
}

int sherd_gradients_hand_in(struct sherd_gradients *gradients, struct sherd_hand_in hand_in)
{
    const struct sherd_plan *plan = gradients->context->plan;
    const struct sherd_unit_plan *unit = &plan->units[hand_in.unit];
    const struct sherd_unit_gradient *state = &gradients->units[hand_in.unit];
    struct sherd_view gradient = {hand_in.buffer, 0, SHERD_LAYOUT_GRADIENT};
    double weight = hand_in.weight * plan->sum_scale;
    if (!sherd_has_gradient(unit)) {
        give_back(gradients, hand_in.buffer);
        return 0;
    }
    bool alone = plan->ranks == 1 || unit->layout.is_local;
    bool defer = gradients->deferring || (plan->reduce_at_boundary && hand_in.is_early);
    if (!alone && (defer || state->local_sum)) {
        SHERD_TRY(add_locally(gradients, hand_in.unit, gradient, weight));
        return defer || unit->bundled_piece_bytes > 0 ? 0 : send_local_sum(gradients, hand_in.unit);
    }
    if (unit->layout.narrowed_for_sending)
        SHERD_TRY(narrow_for_sending(gradients, hand_in.unit, &gradient));
    bool in_group = !alone && plan->reduce_in_group && (hand_in.is_early || state->has_group_sum);
    bool is_single_term = unit->takes_single_term && !state->outgrew_single_term && weight != 0 &&
                          !hand_in.is_early && !hand_in.is_second && !gradients->has_sum[hand_in.unit];
    return reduce(gradients,
                  (struct sherd_reduce_request){
                      .unit = hand_in.unit,
                      .target = hand_in.is_second ? &gradients->second_sums->units[hand_in.unit].view : NULL,
                      .buffer = gradient,
                      .weight = weight,
                      .terms = alone ? SHERD_OWN_TERM : SHERD_ALL_TERMS,
                      .team = in_group ? SHERD_TEAM_SHARDS : SHERD_TEAM_ALL,
                      .is_single_term = is_single_term});
}

/* ---- Settling ---- */

int sherd_gradients_merge(struct sherd_gradients *gradients)
{
    struct sherd_second_sums *seconds = gradients->second_sums;
    if (!sherd_second_sums_have_terms(seconds))
        return 0;
    SHERD_TRY(sherd_reduce_scatter_drain(gradients->reduce));
    gradients->unsettled = (struct sherd_range){0, seconds->count};
    for (int unit = 0; unit < seconds->count; unit++)
        gradients->is_scattered[unit] |= seconds->units[unit].has_terms;
    return sherd_second_sums_merge(seconds, gradients->adder);
}

int sherd_gradients_settle(struct sherd_gradients *gradients)
{
    struct sherd_range units = gradients->unsettled;
    for (int unit = (int)units.first; unit < units.end; unit++)
        if (gradients->units[unit].local_sum)
            SHERD_TRY(send_local_sum(gradients, unit));
    SHERD_TRY(sherd_reduce_scatter_drain(gradients->reduce));
    for (int unit = (int)units.first; unit < units.end; unit++) {
        if (gradients->units[unit].has_group_sum)
            SHERD_TRY(send_sum(gradients, unit, stored_sum(gradients, unit), gradients->reduce->group_weight,
                               SHERD_TEAM_REPLICAS));
        gradients->units[unit].has_group_sum = false;
    }
    SHERD_TRY(sherd_reduce_scatter_drain(gradients->reduce));
    SHERD_TRY(sherd_storage_await_device(gradients->reduce->storage));
    gradients->unsettled = (struct sherd_range){0, 0};
    return gradients->context->plan->replicated
               ? sherd_all_gather_sums(gradients->gather, units, gradients->is_scattered)
               : 0;
}

int sherd_gradients_expose(struct sherd_gradients *gradients, int id, bool writing)
{
    const struct sherd_tensor *tensor = &gradients->context->model->tensors[id];
    SHERD_TRY(sherd_storage_quiesce(gradients->reduce->storage));
    for (int piece = 0; piece < tensor->piece_count; piece++) {
        struct sherd_reduce_request no_terms = {.unit = sherd_tensor_piece(tensor, piece).unit,
                                                .buffer.layout = SHERD_LAYOUT_GRADIENT};
        SHERD_TRY(widen_single_term(gradients, no_terms.unit));
        if (!gradients->has_sum[no_terms.unit]) {
            SHERD_TRY(sherd_reduce_scatter_lend(gradients->reduce, 0, &no_terms.buffer.data));
            SHERD_TRY(reduce(gradients, no_terms));
        }
        if (writing && sherd_second_sum_of(gradients->second_sums, no_terms.unit))
            SHERD_TRY(sherd_gradients_merge(gradients));
    }
    return sherd_gradients_settle(gradients);
}

int sherd_gradients_square(const struct sherd_gradients *gradients, const bool *trainable,
                           double local_divisor, struct sherd_squares *squares)
{
    const struct sherd_adder *adder = gradients->adder;
    *squares = (struct sherd_squares){.nonfinite_tensor = INT_MAX};
    if (adder->ops->tally && !gradients->context->model->has_local_tensors) {
        SHERD_TRY(adder->ops->tally(adder, gradients->has_sum, trainable, &squares->shared));
        if (isfinite(sherd_exact_value(&squares->shared)))
            return 0;
        squares->shared = (struct sherd_exact_sum){0};
    }
    SHERD_TRY(sherd_adder_download(adder));
    for (int id = 0; id < gradients->context->plan->unit_count; id++) {
        const struct sherd_unit_plan *unit = plan_of(gradients, id);
        for (struct sherd_block block = sherd_blocks(&unit->layout, unit->slice);
             gradients->has_sum[id] && sherd_next_block(&block);) {
            int tensor = block.member->tensor;
            if (!trainable[tensor])
                continue;
            double term = adder->squares[sherd_own_block(unit, block.index)];
            if (unit->layout.is_local)
                sherd_exact_add(&squares->local, term / local_divisor / local_divisor);
            else
                sherd_exact_add(&squares->shared, term);
            if (!isfinite(term) && tensor < squares->nonfinite_tensor)
                squares->nonfinite_tensor = tensor;
        }
    }
    return 0;
}

int sherd_gradients_reset(struct sherd_gradients *gradients)
{
    SHERD_TRY(sherd_reduce_scatter_drain(gradients->reduce));
    gradients->local_weight = gradients->reduce->group_weight = 0;
    for (int unit = 0; unit < gradients->context->plan->unit_count; unit++) {
        drop_local_sum(gradients, unit);
        gradients->term_weights[unit] = 0;
        gradients->has_sum[unit] = gradients->is_scattered[unit] = gradients->units[unit].has_group_sum =
            false;
    }
    sherd_second_sums_forget(gradients->second_sums);
    sherd_adder_forget_culprits(gradients->adder);
    return 0;
}
