/* Ending a micro-step and, at a boundary, deciding whether and how far to update. */
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "lib/call.h"
#include "lib/gpu/passes.h"
#include "mpi/collective.h"

enum { MOST_HOPELESS_SKIPS = 50 };

/* What the ranks pool at a boundary, in one round trip. */
struct totals {
    struct sherd_exact_sum squares, weight;
    struct sherd_exact_sum local_squares; /* of local tensors' means; each rank has its own divisor */
    int weighted_ranks;                   /* those whose weight is not 0 */
    int nonfinite_tensor, nonfinite_rank; /* the first such tensor, or INT_MAX */
    bool writing_checkpoint;              /* on any rank */
};

struct sherd_rates sherd_next_rates(const sherd_engine *engine, int group)
{
    const struct sherd_parameter_group *parameters = &engine->model.groups[group];
    struct sherd_rates rates =
        sherd_schedule_rates(&engine->settings, group, parameters->lr, engine->counters.updates);
    if (parameters->rate_is_callers)
        rates.lr = parameters->callers_rate;
    return rates;
}

bool sherd_at_boundary(const sherd_engine *engine)
{
    if (engine->boundary_mode != SHERD_BOUNDARY_COUNTED)
        return engine->boundary_mode == SHERD_BOUNDARY_FORCED;
    return !engine->settings.managed_accumulation ||
           engine->accumulation.micro_steps + 1 >= engine->settings.accumulation_steps;
}

void sherd_switch_phase(sherd_engine *engine, enum sherd_phase phase)
{
    struct sherd_timers *timers = &engine->timers;
    if (phase == timers->phase)
        return;
    double now = sherd_now();
    timers->phase_seconds[timers->phase] += now - timers->phase_started;
    timers->phase = phase;
    timers->phase_started = now;
}

static double divisor_for(const sherd_engine *engine, const struct totals *totals, int64_t micro_steps)
{
    bool over_ranks = engine->summation & SHERD_SUM_RANKS,
         over_steps = engine->summation & SHERD_SUM_MICRO_STEPS;
    double divisor = sherd_exact_value(&totals->weight);
    if (over_ranks && over_steps)
        divisor = divisor > 0;
    else if (over_ranks)
        divisor /= (double)sherd_max(totals->weighted_ranks, 1);
    else if (over_steps)
        divisor /= (double)micro_steps;
    /* Without counting, the config's number of passes all fall into one micro-step. */
    if (!engine->settings.managed_accumulation && !over_steps && micro_steps == 1)
        divisor *= (double)engine->settings.accumulation_steps;
    return divisor * engine->scaler.scale * engine->plan.sum_scale;
}

/* Without any weight a sum has only what was written to it, which counts as one sample. */
static double nonzero_divisor(const sherd_engine *engine, double divisor)
{
    return divisor > 0 ? divisor : engine->scaler.scale * engine->plan.sum_scale;
}

static double local_divisor(const sherd_engine *engine, const struct sherd_exact_sum *weight,
                            int64_t micro_steps)
{
    return nonzero_divisor(engine, divisor_for(engine, &(struct totals){.weight = *weight}, micro_steps));
}

static void merge_totals(void *into, const void *item)
{
    struct totals *a = into;
    const struct totals *b = item;
    sherd_exact_merge(&a->squares, &b->squares);
    sherd_exact_merge(&a->local_squares, &b->local_squares);
    sherd_exact_merge(&a->weight, &b->weight);
    a->weighted_ranks += b->weighted_ranks;
    a->writing_checkpoint |= b->writing_checkpoint;
    a->nonfinite_tensor = (int)sherd_min(a->nonfinite_tensor, b->nonfinite_tensor);
    a->nonfinite_rank = (int)sherd_min(a->nonfinite_rank, b->nonfinite_rank);
}

static int combine_totals(sherd_engine *engine, struct totals *totals)
{
    totals->weighted_ranks = sherd_exact_value(&totals->weight) > 0;
    return sherd_group_combine(engine->group, totals, 1, sizeof *totals, merge_totals);
}

int sherd_gradient_divisor(sherd_engine *engine, bool is_local, double *divisor)
{
    const struct sherd_accumulation *accumulation = &engine->accumulation;
    bool current_counts = accumulation->begun || accumulation->micro_steps == 0;
    struct totals totals = {.weight = accumulation->weights};
    sherd_exact_add(&totals.weight, current_counts ? accumulation->weight : 0);
    if (is_local) {
        *divisor = local_divisor(engine, &totals.weight, accumulation->micro_steps + current_counts);
        return 0;
    }
    SHERD_TRY(combine_totals(engine, &totals));
    *divisor =
        nonzero_divisor(engine, divisor_for(engine, &totals, accumulation->micro_steps + current_counts));
    return 0;
}

static void add_squares(const sherd_engine *engine, struct totals *totals)
{
    double divisor = local_divisor(engine, &totals->weight, engine->accumulation.micro_steps);
    for (int id = 0; id < engine->plan.unit_count; id++) {
        const struct sherd_unit_plan *unit = &engine->plan.units[id];
        if (!engine->units[id].has_sum)
            continue;
        for (struct sherd_block block = sherd_blocks(&unit->layout, unit->slice); sherd_next_block(&block);) {
            int tensor = block.member->tensor;
            if (!engine->tensors[tensor].trainable)
                continue;
            double squares = engine->reducer.squares[sherd_own_block(unit, block.index)];
            if (unit->layout.is_local)
                sherd_exact_add(&totals->local_squares, squares / divisor / divisor);
            else
                sherd_exact_add(&totals->squares, squares);
            if (!isfinite(squares) && tensor < totals->nonfinite_tensor)
                totals->nonfinite_tensor = tensor;
        }
    }
}

/* Where terms were summed on their way, the rank that saw the fault may not be the one that owns the slice.
 */
static int find_culprit(sherd_engine *engine, struct totals *totals)
{
    SHERD_TRY(sherd_gpu_pull_squares(engine));
    int seen = engine->tensors[totals->nonfinite_tensor].nonfinite_rank;
    struct totals blame = {.nonfinite_rank = seen < 0 ? SHERD_SEVERAL_RANKS : seen};
    SHERD_TRY(combine_totals(engine, &blame));
    totals->nonfinite_rank = blame.nonfinite_rank;
    return 0;
}

static int pool_totals(sherd_engine *engine, struct totals *totals)
{
    *totals = (struct totals){.weight = engine->accumulation.weights,
                              .nonfinite_tensor = INT_MAX,
                              .writing_checkpoint = engine->saver.writing};
    bool added;
    SHERD_TRY(sherd_gpu_add_squares(engine, &totals->squares, &added));
    if (!added)
        add_squares(engine, totals);
    SHERD_TRY(combine_totals(engine, totals));
    return totals->nonfinite_tensor == INT_MAX ? 0 : find_culprit(engine, totals);
}

static void describe_nonfinite(const sherd_engine *engine, const struct totals *totals, char *text,
                               size_t size)
{
    if (totals->nonfinite_tensor == INT_MAX) {
        snprintf(text, size, "the gradient's norm overflows");
        return;
    }
    const struct sherd_tensor *tensor = &engine->model.tensors[totals->nonfinite_tensor];
    char origin[32] = "a sum over ranks";
    if (totals->nonfinite_rank != SHERD_SEVERAL_RANKS)
        snprintf(origin, sizeof origin, "rank %d", totals->nonfinite_rank);
    if (tensor->pieces)
        snprintf(text, size, "the gradient of \"%s\" has Inf or NaN from %s", tensor->name, origin);
    else
        snprintf(text, size, "the gradient of \"%s\" in unit \"%s\" has Inf or NaN from %s", tensor->name,
                 engine->model.units[tensor->unit].name, origin);
}

/* Returns an error, which all ranks reach alike, if skipping has stopped being useful. */
static int skip_nonfinite(sherd_engine *engine, const struct totals *totals)
{
    struct sherd_counters *counters = &engine->counters;
    char cause[SHERD_MESSAGE_SIZE / 2];
    describe_nonfinite(engine, totals, cause, sizeof cause);
    if (sherd_loss_scaler_update(&engine->scaler, true)) {
        sherd_logf(&engine->logger, SHERD_LOG_NOTICE, "step %lld is skipped: %s; the loss scale is now %g",
                   (long long)counters->steps, cause, engine->scaler.scale);
        return 0;
    }
    if (engine->scaler.dynamic)
        return SHERD_FAIL(SHERD_ERR_NONFINITE, "%s even at the lowest loss scale, %g", cause,
                          engine->scaler.scale);
    if (++counters->hopeless_skips >= MOST_HOPELESS_SKIPS)
        return SHERD_FAIL(SHERD_ERR_NONFINITE, "%lld updates in a row were skipped; in the latest, %s",
                          (long long)counters->hopeless_skips, cause);
    sherd_logf(&engine->logger, SHERD_LOG_WARNING, "step %lld is skipped: %s", (long long)counters->steps,
               cause);
    return 0;
}

static int apply(sherd_engine *engine, double divisor)
{
    struct sherd_counters *counters = &engine->counters;
    double limit = engine->settings.clipping;
    double excess = limit > 0 ? fmax(1, (counters->grad_norm + 1e-6) / limit) : 1;
    const struct sherd_accumulation *own = &engine->accumulation;
    SHERD_TRY(sherd_update_start(engine, divisor * excess,
                                 local_divisor(engine, &own->weights, own->micro_steps) * excess));
    sherd_loss_scaler_update(&engine->scaler, false);
    counters->updates++;
    counters->hopeless_skips = 0;
    return 0;
}

static int start_accumulation(sherd_engine *engine)
{
    engine->accumulation = (struct sherd_accumulation){.weight = 1};
    return sherd_reduce_reset(engine);
}

static double norm_of(const struct totals *totals, double divisor)
{
    double norm = sqrt(sherd_exact_value(&totals->squares)) / divisor;
    double local_squares = sherd_exact_value(&totals->local_squares);
    return local_squares == 0 ? norm : sqrt(norm * norm + local_squares);
}

static int cross_boundary(sherd_engine *engine, int *verdict)
{
    struct sherd_counters *counters = &engine->counters;
    struct totals totals;
    SHERD_TRY(sherd_reduce_merge(engine));
    SHERD_TRY(sherd_reduce_settle(engine));
    SHERD_TRY(pool_totals(engine, &totals));
    if (!totals.writing_checkpoint)
        SHERD_TRY(sherd_save_conclude(engine));
    int64_t micro_steps = engine->accumulation.micro_steps;
    double divisor = divisor_for(engine, &totals, micro_steps);

    counters->steps++;
    counters->samples += micro_steps * engine->group->ranks * sherd_max(engine->settings.micro_batch_size, 1);
    counters->lr = sherd_next_rates(engine, 0).lr;
    counters->grad_norm = divisor > 0 ? norm_of(&totals, divisor) : 0;
    counters->applied = divisor > 0 && isfinite(counters->grad_norm);
    counters->skipped += !counters->applied;
    if (counters->applied)
        SHERD_TRY(apply(engine, divisor));
    else if (divisor > 0)
        *verdict = skip_nonfinite(engine, &totals);
    else if (!engine->was_idle)
        sherd_logf(&engine->logger, SHERD_LOG_NOTICE,
                   "step %lld is skipped, as are any like it that follow: every sample weight is 0",
                   (long long)counters->steps);
    engine->was_idle = !(divisor > 0);
    return start_accumulation(engine);
}

static void report(sherd_engine *engine)
{
    const struct sherd_optimizer_settings *optimizer = &engine->settings.optimizer;
    double *seconds = engine->timers.phase_seconds;
    struct sherd_rates next = sherd_next_rates(engine, 0);
    sherd_monitor_record(
        engine->monitor,
        &(struct sherd_report){.step = engine->counters.steps,
                               .skipped = engine->counters.skipped,
                               .samples = engine->counters.samples,
                               .lr = next.lr,
                               .momentum = optimizer->kind == SHERD_SGD ? optimizer->momentum : next.beta1,
                               .loss_scale = engine->scaler.scale,
                               .forward_seconds = seconds[SHERD_PHASE_FORWARD],
                               .backward_seconds = seconds[SHERD_PHASE_BACKWARD],
                               .reduce_seconds = engine->reducer.seconds,
                               .step_seconds = seconds[SHERD_PHASE_STEP]});
    for (int phase = 0; phase < SHERD_PHASES; phase++)
        seconds[phase] = 0;
    engine->reducer.seconds = 0;
}

static int step(sherd_engine *engine, int *verdict)
{
    struct sherd_accumulation *accumulation = &engine->accumulation;
    bool boundary = sherd_at_boundary(engine);
    sherd_switch_phase(engine, SHERD_PHASE_STEP);
    SHERD_TRY(sherd_reduce_end_micro_step(engine));
    SHERD_TRY(sherd_prefetch_end_micro_step(engine));
    bool only_flushes = engine->boundary_mode == SHERD_BOUNDARY_FORCED && !accumulation->begun &&
                        accumulation->micro_steps > 0;
    sherd_exact_add(&accumulation->weights, only_flushes ? 0 : accumulation->weight);
    accumulation->micro_steps += !only_flushes;
    accumulation->weight = 1;
    accumulation->begun = false;
    engine->micro_step_serial++;
    if (boundary)
        SHERD_TRY(cross_boundary(engine, verdict));
    sherd_switch_phase(engine, SHERD_PHASE_OTHER);
    if (boundary)
        report(engine);
    return 0;
}

int sherd_step(sherd_engine *engine)
{
    int verdict = 0;
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_STEP, 0, 0, sherd_check_nothing_held(engine, "sherd_step")));
    SHERD_TRY(sherd_call_end(engine, step(engine, &verdict)));
    return verdict;
}

static int clear_gradients(sherd_engine *engine)
{
    struct sherd_accumulation before = engine->accumulation;
    SHERD_TRY(start_accumulation(engine));
    engine->accumulation.scale_fetched = before.scale_fetched;
    engine->micro_step_serial++;
    return 0;
}

int sherd_clear_gradients(sherd_engine *engine)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_CLEAR_GRADIENTS, 0, 0, sherd_check_committed(engine)));
    return sherd_call_end(engine, clear_gradients(engine));
}
