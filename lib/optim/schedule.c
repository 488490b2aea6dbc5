#include "lib/optim/schedule.h"

#include <float.h>
#include <math.h>

#include "base/status.h"

#include "base/arith.h"

/* OneCycle replaces beta2 as well when it drives beta1. */
static const double one_cycle_beta2 = 0.99;

static int check_count(const struct sherd_bounds *bounds, int groups)
{
    if (bounds->per_group && bounds->count != groups)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "%s lists %d value(s), but there are %d parameter group(s)",
                          bounds->key, bounds->count, groups);
    return 0;
}

int sherd_schedule_check_groups(const struct sherd_settings *settings, int groups)
{
    SHERD_TRY(check_count(&settings->schedule.min_lr, groups));
    SHERD_TRY(check_count(&settings->schedule.max_lr, groups));
    SHERD_TRY(check_count(&settings->schedule.min_momentum, groups));
    return check_count(&settings->schedule.max_momentum, groups);
}

static double bound(const struct sherd_bounds *bounds, int group)
{
    return bounds->values[bounds->per_group ? group : 0];
}

static double between(double low, double high, double share)
{
    return low + (high - low) * share;
}

/* The warm-up schedules lag by one update: their `position` is -1 at the first. */

static double warmup_length(const struct sherd_schedule_settings *schedule)
{
    return (double)sherd_max(schedule->warmup_steps, 2);
}

static double decay_length(const struct sherd_schedule_settings *schedule)
{
    return fmax(schedule->total_steps - warmup_length(schedule), 1);
}

static double ramp(const struct sherd_schedule_settings *schedule, double position)
{
    double length = warmup_length(schedule);
    return schedule->linear_warmup ? position / length : log(position + 1) / log(length);
}

/* How far WarmupLR and WarmupDecayLR are from the lower bound to the upper. */
static double warmup_share(const struct sherd_schedule_settings *schedule, double position)
{
    if (position < 0)
        return 0;
    if (position < warmup_length(schedule))
        return ramp(schedule, position);
    if (schedule->kind == SHERD_WARMUP)
        return 1;
    return fmax((schedule->total_steps - position) / decay_length(schedule), 0);
}

static double cosine_ratio(const struct sherd_schedule_settings *schedule, double position)
{
    if (position < 0)
        return 0;
    if (position < warmup_length(schedule))
        return between(schedule->warmup_min_ratio, 1, ramp(schedule, position));
    double progress = fmin((position - warmup_length(schedule) + 1) / decay_length(schedule), 1);
    return between(schedule->cos_min_ratio, 1, (1 + cos(M_PI * progress)) / 2);
}

static double range_test_factor(const struct sherd_schedule_settings *schedule, double updates)
{
    double intervals = updates / (double)schedule->range_step_size;
    return 1 + schedule->range_step_rate * (schedule->range_staircase ? floor(intervals) : intervals);
}

/* The height of a slope `length` updates long at `distance` from its foot, from 0 to 1. */
static double slope(double distance, double length, int64_t stairs)
{
    if (stairs == 0)
        return distance / length;
    return floor(distance * (double)stairs / length) / (double)stairs;
}

static void one_cycle(const struct sherd_schedule_settings *schedule, int group, double updates,
                      struct sherd_rates *rates)
{
    double peak = schedule->first_step_size;
    double end = peak + schedule->second_step_size;
    double height = 0;
    double decay = 0;
    if (updates <= peak)
        height = slope(updates, schedule->first_step_size, schedule->first_stair_count);
    else if (updates <= end)
        height = slope(end - updates, schedule->second_step_size, schedule->second_stair_count);
    else if (schedule->decay_step_size > 0)
        decay = (updates - end) / (double)schedule->decay_step_size;

    rates->lr = between(bound(&schedule->min_lr, group), bound(&schedule->max_lr, group), height) /
                (1 + schedule->decay_lr_rate * decay);
    if (!schedule->cycle_momentum)
        return;
    double low = bound(&schedule->min_momentum, group);
    double high = bound(&schedule->max_momentum, group);
    double beta1 = between(high, low, height) * (1 + schedule->decay_momentum_rate * decay);
    /* Left alone it would pass 1, where the moments diverge. The limit stays below 1 in fp32 too. */
    rates->beta1 = updates == 0 ? low : fmin(beta1, 1 - (double)FLT_EPSILON);
    rates->beta2 = one_cycle_beta2;
}

struct sherd_rates sherd_schedule_rates(const struct sherd_settings *settings, int group, double group_lr,
                                        int64_t updates_applied)
{
    const struct sherd_schedule_settings *schedule = &settings->schedule;
    struct sherd_rates rates = {group_lr, settings->optimizer.beta1, settings->optimizer.beta2};
    double updates = (double)updates_applied + (double)schedule->head_start;
    switch (schedule->kind) {
    case SHERD_CONSTANT_RATE:
        break;
    case SHERD_WARMUP:
    case SHERD_WARMUP_DECAY:
        rates.lr = between(bound(&schedule->min_lr, group),
                           schedule->max_lr.count ? bound(&schedule->max_lr, group) : group_lr,
                           warmup_share(schedule, updates - 1));
        break;
    case SHERD_WARMUP_COSINE:
        rates.lr = group_lr * cosine_ratio(schedule, updates - 1);
        break;
    case SHERD_RANGE_TEST:
        rates.lr = bound(&schedule->min_lr, group) * range_test_factor(schedule, updates);
        break;
    case SHERD_ONE_CYCLE:
        one_cycle(schedule, group, updates, &rates);
        break;
    }
    return rates;
}
