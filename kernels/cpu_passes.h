/* The update of a strip on a CPU. The including file defines REAL_TYPE, and what kernels/formulas.h needs.

   It goes a short row at a time, so that conversions cost no pass of their own and all arrays stream from
   memory together. An array of type `real` is worked on where it is. */
#ifndef SHERD_KERNELS_CPU_PASSES_H
#define SHERD_KERNELS_CPU_PASSES_H

#include "base/arith.h"
#include "kernels/arithmetic.h"
#include "kernels/half.h"
#include "kernels/streaming.h"

/* Inlined, the loops over a full row have a constant length. */
#define ROW_FUNCTION static inline __attribute__((always_inline))

#define FOR_EACH(i) SHERD_SIMD for (int i = 0; i < here.count; i++) // NOLINT(bugprone-macro-parentheses)

enum { WIDTH = 256 };

/* A tensor that is updated in fp64 has neither a master nor states in bf16. */
enum { HAS_HALVES = sizeof(real) == sizeof(float) };

_Static_assert(WIDTH % SHERD_LANES == 0 && SHERD_BLOCK % WIDTH == 0, "rows keep to the lanes and the blocks");

/* ---- Rows ---- */

struct row {
    _Alignas(64) real at[WIDTH];
};

struct place {
    const struct sherd_strip *strip;
    int64_t first; /* in the strip */
    int count;
};

// NOLINTBEGIN(bugprone-branch-clone): clang-tidy 14 does not look inside OpenMP loops

/* The array's own elements, or a copy in `room`. */
ROW_FUNCTION real *load(struct sherd_operand from, struct place here, struct row *room)
{
    const uint16_t *halves = from.data;
    const float *singles = from.data;
    if (from.data && from.type == REAL_TYPE)
        return (real *)from.data + here.first;
    if (!from.data) {
        FOR_EACH (i)
            room->at[i] = 0;
    } else if (from.type == SHERD_BF16) {
        FOR_EACH (i)
            room->at[i] = widen_bf16(halves[here.first + i]);
    } else if (from.type == SHERD_F16) {
        FOR_EACH (i)
            room->at[i] = widen_f16(halves[here.first + i]);
    } else {
        FOR_EACH (i)
            room->at[i] = singles[here.first + i];
    }
    return room->at;
}

ROW_FUNCTION const real *load_sums(struct place here, struct row *room)
{
    const real *values = load(here.strip->source, here, room);
    if (here.strip->term_weight == 0)
        return values;
    FOR_EACH (i)
        room->at[i] = weighted_sum(0, (real)here.strip->term_weight, values[i]);
    return room->at;
}

ROW_FUNCTION real *load_state(int state, bool advances, struct place here, struct row *room)
{
    real *values = load(sherd_strip_state(here.strip, state), here, room);
    if (advances && here.strip->update.flushes_states) {
        FOR_EACH (i)
            values[i] = flushed(values[i], LEAST_STATE);
    }
    return values;
}

ROW_FUNCTION void draw_if_needed(struct place here, uint32_t *draws)
{
    if (!HAS_HALVES || (here.strip->master_type != SHERD_BF16 && here.strip->state_type != SHERD_BF16))
        return;
    uint32_t counter = sherd_strip_counter(here.strip) + (uint32_t)here.first;
    FOR_EACH (i)
        draws[i] = random_draw(counter + (uint32_t)i);
}

/* Puts back what `load` has copied of a field. */
ROW_FUNCTION void keep(struct sherd_operand to, int field, struct place here, const real *values,
                       const uint32_t *draws)
{
    if (!HAS_HALVES || to.type == REAL_TYPE)
        return;
    uint16_t *halves = (uint16_t *)to.data + here.first;
    FOR_EACH (i)
        halves[i] = round_to_bf16_at_random((float)values[i], draws[i], field);
}

ROW_FUNCTION void store_working(struct place here, const real *weights)
{
    const struct sherd_strip *strip = here.strip;
    uint16_t *working = (uint16_t *)strip->target.data + here.first;
    size_t bytes = (size_t)here.count * sizeof *working;
    if (strip->master_type == SHERD_BF16) {
        FOR_EACH (i)
            working[i] = ((const uint16_t *)strip->master)[here.first + i];
    } else if (strip->target.type == SHERD_F16) {
        FOR_EACH (i)
            working[i] = round_to_f16((float)weights[i]);
    } else {
        /* The other two are bound by their arithmetic, and gain nothing from streaming. */
        _Alignas(64) uint16_t room[WIDTH];
        uint16_t *halves = strip->update.bypasses_cache && can_stream(working, bytes) ? room : working;
        FOR_EACH (i)
            halves[i] = round_to_bf16((float)weights[i]);
        if (halves == room)
            stream(working, room, bytes);
    }
}

// NOLINTEND(bugprone-branch-clone)

/* ---- The update ---- */

/* A rule does not touch the states that it lacks, so any array can stand in for them. */
ROW_FUNCTION void update_row(const struct coefficients *c, enum sherd_rule rule, int state_count,
                             struct place here)
{
    const struct sherd_strip *strip = here.strip;
    const bool advances = rule != SHERD_RULE_LAMB; /* whose first pass has done that */
    struct row rooms[2 + SHERD_RULE_STATES];
    real *weights = load(sherd_strip_weights(strip), here, &rooms[0]);
    const real *sums = advances ? load_sums(here, &rooms[1]) : weights;
    real *m = state_count > 0 ? load_state(0, advances, here, &rooms[2]) : weights;
    real *v = state_count > 1 ? load_state(1, advances, here, &rooms[3]) : weights;
    real *w = state_count > 2 ? load_state(2, advances, here, &rooms[4]) : weights;

    FOR_EACH (i)
        weights[i] = apply_rule(rule, c, weights[i], sums[i], &m[i], &v[i], &w[i]);
    if (strip->update.is_bounded)
        bound(&strip->update, weights, here.count);

    _Alignas(64) uint32_t draws[WIDTH];
    draw_if_needed(here, draws);
    for (int k = 0; advances && k < state_count; k++)
        keep(sherd_strip_state(strip, k), 1 + k, here, rooms[2 + k].at, draws);
    keep(sherd_strip_weights(strip), 0, here, weights, draws);
    if (HAS_HALVES && strip->master)
        store_working(here, weights);
}

/* The strip comes as a copy, which no store can be taken to change. */
#define RULE(name, states, ...)                                                                              \
    static void update_##name(struct sherd_strip strip)                                                      \
    {                                                                                                        \
        const struct coefficients c = round_coefficients(&strip.update);                                     \
        int64_t first = 0;                                                                                   \
        for (; first + WIDTH <= strip.count; first += WIDTH)                                                 \
            update_row(&c, SHERD_RULE_##name, states, (struct place){&strip, first, WIDTH});                 \
        update_row(&c, SHERD_RULE_##name, states,                                                            \
                   (struct place){&strip, first, (int)(strip.count - first)});                               \
    }
#include "kernels/rules.def"
#undef RULE

static void update(const struct sherd_strip *strip)
{
    static void (*const rules[])(struct sherd_strip) = {
#define RULE(name, ...) update_##name,
#include "kernels/rules.def"
#undef RULE
    };
    rules[strip->update.rule](*strip);
    if (strip->update.bypasses_cache)
        end_streaming();
}

/* ---- Lamb's first pass ---- */

ROW_FUNCTION void measure_row(const struct coefficients *c, struct place here, double lanes[2][SHERD_LANES])
{
    const struct sherd_strip *strip = here.strip;
    struct row rooms[4], direction;
    const real *weights = load(sherd_strip_weights(strip), here, &rooms[0]);
    const real *sums = load_sums(here, &rooms[1]);
    real *m = load_state(0, true, here, &rooms[2]);
    real *v = load_state(1, true, here, &rooms[3]);
    FOR_EACH (i)
        advance_lamb(c, sums[i], &m[i], &v[i]);

    _Alignas(64) uint32_t draws[WIDTH];
    draw_if_needed(here, draws);
    keep(sherd_strip_state(strip, 0), 1, here, m, draws);
    keep(sherd_strip_state(strip, 1), 2, here, v, draws);
    m = load_state(0, false, here, &rooms[2]);
    v = load_state(1, false, here, &rooms[3]);
    FOR_EACH (i)
        direction.at[i] = lamb_direction(c, m[i], v[i], weights[i]);
    add_squares(weights, lanes[0], here.count);
    add_squares(direction.at, lanes[1], here.count);
}

static void measure(const struct sherd_strip *strip)
{
    const struct coefficients c = round_coefficients(&strip->update);
    for (int64_t block = 0; block < sherd_strip_blocks(strip); block++) {
        _Alignas(64) double lanes[2][SHERD_LANES] = {0};
        int64_t first = block * SHERD_BLOCK, end = sherd_min(first + SHERD_BLOCK, strip->count);
        for (; first + WIDTH <= end; first += WIDTH)
            measure_row(&c, (struct place){strip, first, WIDTH}, lanes);
        measure_row(&c, (struct place){strip, first, (int)(end - first)}, lanes);
        strip->squares[2 * block] = fold_lanes(lanes[0]);
        strip->squares[2 * block + 1] = fold_lanes(lanes[1]);
    }
}

#endif
