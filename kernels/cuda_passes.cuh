/* The passes of kernels/launch.h. The including file defines what kernels/formulas.h needs.

   Each thread takes a row of consecutive elements, so that even 16-bit arrays move 16 bytes at a time. The
   last row of a strip reaches into its padding, which only the sums of squares have to leave out. */
#ifndef SHERD_KERNELS_CUDA_PASSES_CUH
#define SHERD_KERNELS_CUDA_PASSES_CUH

#include "kernels/cuda.h"
#include "kernels/formulas.h"
#include "kernels/half.h"
#include "kernels/random.h"
#include "sherd_base.h"

/* A __grid_constant__ argument is read where it is, not copied for each thread. */
#define KERNEL(name)                                                                                         \
    static __global__ void __launch_bounds__(THREADS) name(const sherd_launch __grid_constant__ launch)

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FOR_EACH(i) _Pragma("unroll") for (int i = 0; i < WIDTH; i++)

constexpr int WIDTH = SHERD_STRIP_PADDING, THREADS = SHERD_BLOCK / WIDTH;

static_assert(sizeof(sherd_launch) <= 4096, "a kernel's arguments have 4 KiB");
static_assert(SHERD_LANES == 32, "a warp folds the lanes");

/* ---- Rows ---- */

template <typename T> struct alignas(16) row_of {
    T at[WIDTH];
};

typedef row_of<real> row;

struct place {
    const sherd_strip &strip;
    int64_t block, first; /* in the strip: the thread block's block, and the thread's first element */
};

SHERD_FORMULA place find_place(const sherd_launch &launch)
{
    int strip = 0;
    int64_t block = blockIdx.x;
    for (; block >= sherd_strip_blocks(&launch.strips[strip]); strip++)
        block -= sherd_strip_blocks(&launch.strips[strip]);
    return {launch.strips[strip], block, (block * THREADS + threadIdx.x) * WIDTH};
}

SHERD_FORMULA bool is_inside(const place &here, int element = 0)
{
    return here.first + element < here.strip.count;
}

template <typename T> SHERD_FORMULA row_of<T> &row_in(void *array, const place &here)
{
    return static_cast<row_of<T> *>(array)[here.first / WIDTH];
}

template <typename T, typename Widen> SHERD_FORMULA row load_as(void *array, const place &here, Widen widen)
{
    const row_of<T> stored = row_in<T>(array, here);
    row values;
    FOR_EACH (i)
        values.at[i] = static_cast<real>(widen(stored.at[i]));
    return values;
}

SHERD_FORMULA row load(sherd_operand from, const place &here)
{
    if (!from.data)
        return {};
    if (from.type == SHERD_BF16)
        return load_as<uint16_t>(from.data, here, [](uint16_t half) { return widen_bf16(half); });
    if (from.type == SHERD_F16)
        return load_as<uint16_t>(from.data, here, [](uint16_t half) { return widen_f16(half); });
    if (from.type == SHERD_F32)
        return load_as<float>(from.data, here, [](float value) { return value; });
    return load_as<double>(from.data, here, [](double value) { return value; });
}

template <typename T, typename Round>
SHERD_FORMULA void store_as(void *array, const place &here, const row &values, Round round)
{
    row_of<T> stored;
    FOR_EACH (i)
        stored.at[i] = round(static_cast<float>(values.at[i]));
    row_in<T>(array, here) = stored;
}

/* Returns what was stored. */
SHERD_FORMULA row store(sherd_operand to, const place &here, row values)
{
    if (to.type == SHERD_BF16) {
        store_as<uint16_t>(to.data, here, values, [](float value) { return round_to_bf16(value); });
        FOR_EACH (i)
            values.at[i] = widen_bf16(round_to_bf16(static_cast<float>(values.at[i])));
    } else if (to.type == SHERD_F16) {
        store_as<uint16_t>(to.data, here, values, [](float value) { return round_to_f16(value); });
        FOR_EACH (i)
            values.at[i] = widen_f16(round_to_f16(static_cast<float>(values.at[i])));
    } else if (to.type == SHERD_F32) {
        store_as<float>(to.data, here, values, [](float value) { return value; });
        FOR_EACH (i)
            values.at[i] = static_cast<float>(values.at[i]);
    } else {
        row_in<real>(to.data, here) = values;
    }
    return values;
}

/* The block's sum of squares in the order of kernels/rules.h, in thread 0. All threads call it. */
SHERD_FORMULA double sum_squares(row values, const place &here)
{
    __shared__ row rows[THREADS];
    FOR_EACH (i)
        values.at[i] = is_inside(here, i) ? values.at[i] : 0;
    rows[threadIdx.x] = values;
    __syncthreads();
    double lane = 0;
    if (threadIdx.x >= SHERD_LANES)
        return lane;
#pragma unroll
    for (int turn = 0; turn < THREADS * WIDTH / SHERD_LANES; turn++) {
        unsigned element = turn * SHERD_LANES + threadIdx.x;
        double value = rows[element / WIDTH].at[element % WIDTH];
        lane += value * value;
    }
    for (int width = SHERD_LANES / 2; width > 0; width /= 2)
        lane += __shfl_down_sync(~0U, lane, width);
    return lane;
}

/* ---- Gradients ---- */

KERNEL(add)
{
    const place here = find_place(launch);
    const sherd_strip &strip = here.strip;
    row sum = {};
    if (is_inside(here)) {
        const row term = load(strip.source, here), old = launch.fresh ? row{} : load(strip.target, here);
        FOR_EACH (i)
            sum.at[i] = weighted_sum(old.at[i], static_cast<real>(launch.weight), term.at[i]);
        if (strip.target.data)
            sum = store(strip.target, here, sum);
    }
    if (!strip.squares)
        return;
    double squares = sum_squares(sum, here);
    if (threadIdx.x > 0)
        return;
    strip.squares[here.block] = squares;
    if (!isfinite(squares))
        atomicCAS(strip.culprit, 0, launch.suspect);
}

KERNEL(convert)
{
    const place here = find_place(launch);
    if (is_inside(here))
        store(here.strip.target, here, load(here.strip.source, here));
}

KERNEL(tally)
{
    constexpr int SUMS = SHERD_TALLY_EXPONENTS * SHERD_TALLY_LIMBS;
    __shared__ uint32_t sums[SUMS];
    const place here = find_place(launch);
    for (unsigned i = threadIdx.x; i < SUMS; i += THREADS)
        sums[i] = 0;
    __syncthreads();
    for (int i = 0; i < WIDTH && is_inside(here, i); i++) {
        uint64_t bits = static_cast<const uint64_t *>(here.strip.source.data)[here.first + i];
        for (int limb = 0; limb < SHERD_TALLY_LIMBS; limb++)
            atomicAdd(&sums[sherd_tally_exponent(bits) * SHERD_TALLY_LIMBS + limb],
                      sherd_tally_limb(bits, limb));
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < SUMS; i += THREADS)
        if (sums[i])
            atomicAdd(static_cast<unsigned long long *>(here.strip.target.data) + i, sums[i]);
}

/* ---- The update ---- */

SHERD_FORMULA row load_sum(const place &here)
{
    row sum = load(here.strip.source, here);
    if (here.strip.term_weight != 0)
        FOR_EACH (i)
            sum.at[i] = weighted_sum(0, static_cast<real>(here.strip.term_weight), sum.at[i]);
    return sum;
}

/* A field is the weights or a state. */
SHERD_FORMULA row load_field(sherd_operand from, const place &here)
{
    if (from.type == SHERD_BF16)
        return load_as<uint16_t>(from.data, here, [](uint16_t half) { return widen_bf16(half); });
    return row_in<real>(from.data, here);
}

SHERD_FORMULA row flush_if_asked(row state, const place &here)
{
    if (here.strip.update.flushes_states)
        FOR_EACH (i)
            state.at[i] = flushed(state.at[i], LEAST_STATE);
    return state;
}

/* Returns what was stored. */
SHERD_FORMULA row store_field(sherd_operand to, int field, const place &here, row values)
{
    if (to.type != SHERD_BF16)
        return row_in<real>(to.data, here) = values;
    uint32_t counter = sherd_strip_counter(&here.strip) + static_cast<uint32_t>(here.first);
    row_of<uint16_t> stored;
    FOR_EACH (i) {
        stored.at[i] =
            round_to_bf16_at_random(static_cast<float>(values.at[i]), random_draw(counter++), field);
        values.at[i] = widen_bf16(stored.at[i]);
    }
    row_in<uint16_t>(to.data, here) = stored;
    return values;
}

template <sherd_rule rule, int STATES> KERNEL(update)
{
    const place here = find_place(launch);
    const sherd_strip &strip = here.strip;
    if (!is_inside(here))
        return;
    row weights = load_field(sherd_strip_weights(&strip), here), states[SHERD_RULE_STATES];
    for (int k = 0; k < STATES; k++)
        states[k] = load_field(sherd_strip_state(&strip, k), here);
    const row sum = rule == SHERD_RULE_LAMB ? row{} : load_sum(here);
    for (int k = 0; k < STATES && rule != SHERD_RULE_LAMB; k++)
        states[k] = flush_if_asked(states[k], here);

    const coefficients c = round_coefficients(&strip.update);
    FOR_EACH (i)
        weights.at[i] = apply_rule(rule, &c, weights.at[i], sum.at[i], &states[0].at[i], &states[1].at[i],
                                   &states[2].at[i]);

    if (strip.update.is_bounded)
        FOR_EACH (i)
            weights.at[i] = bounded(weights.at[i], static_cast<real>(strip.update.lower),
                                    static_cast<real>(strip.update.upper));

    for (int k = 0; k < STATES && rule != SHERD_RULE_LAMB; k++)
        store_field(sherd_strip_state(&strip, k), 1 + k, here, states[k]);
    weights = store_field(sherd_strip_weights(&strip), 0, here, weights);
    if (strip.master)
        store(strip.target, here, weights);
}

KERNEL(measure)
{
    const place here = find_place(launch);
    const sherd_strip &strip = here.strip;
    row weights = {}, direction = {};
    if (is_inside(here)) {
        weights = load_field(sherd_strip_weights(&strip), here);
        row m = load_field(sherd_strip_state(&strip, 0), here);
        row v = load_field(sherd_strip_state(&strip, 1), here);
        const row sum = load_sum(here);
        m = flush_if_asked(m, here);
        v = flush_if_asked(v, here);
        const coefficients c = round_coefficients(&strip.update);
        FOR_EACH (i)
            advance_lamb(&c, sum.at[i], &m.at[i], &v.at[i]);
        m = store_field(sherd_strip_state(&strip, 0), 1, here, m);
        v = store_field(sherd_strip_state(&strip, 1), 2, here, v);
        FOR_EACH (i)
            direction.at[i] = lamb_direction(&c, m.at[i], v.at[i], weights.at[i]);
    }
    double weight_squares = sum_squares(weights, here);
    __syncthreads();
    double direction_squares = sum_squares(direction, here);
    if (threadIdx.x == 0) {
        strip.squares[2 * here.block] = weight_squares;
        strip.squares[2 * here.block + 1] = direction_squares;
    }
}

/* ---- First values ---- */

KERNEL(fill)
{
    const place here = find_place(launch);
    const sherd_distribution &from = launch.distribution;
    if (!is_inside(here))
        return;
    row values;
    FOR_EACH (i) {
        int64_t index = here.strip.first + here.first + i;
        double drawn = from.kind == SHERD_DRAW_NORMAL    ? random_normal(from.key, index)
                       : from.kind == SHERD_DRAW_UNIFORM ? random_uniform(from.key, index)
                                                         : 1;
        values.at[i] = static_cast<real>(from.scale * drawn);
    }
    store(here.strip.target, here, values);
}

/* ---- Launching ---- */

/* With one thread block for each block of the strips. */
static cudaError_t launch_pass(const sherd_launch *launch, cudaStream_t stream)
{
    typedef decltype(&add) kernel;
    /* In the order of their enums. All strips have the same rule. */
    const kernel updates[] = {
#define RULE(name, states, ...) update<SHERD_RULE_##name, states>,
#include "kernels/rules.def"
#undef RULE
    };
    const kernel passes[] = {add, convert, updates[launch->strips[0].update.rule], measure, tally, fill};
    int64_t blocks = 0;
    for (int i = 0; i < launch->strip_count; i++)
        blocks += (launch->strips[i].count + SHERD_BLOCK - 1) / SHERD_BLOCK;
    void *arguments[] = {const_cast<sherd_launch *>(launch)};
    return cudaLaunchKernel(passes[launch->pass], static_cast<unsigned>(blocks), THREADS, arguments, 0,
                            stream);
}

#endif
