/* What a launch means, in terms of the CPU's kernels. */
#include <math.h>
#include <string.h>

#include "base/arith.h"
#include "base/fp_env.h"
#include "kernels/kernels.h"
#include "kernels/launch.h"
#include "test/device/strict.h"

struct block {
    const struct sherd_kernels *kernels;
    const struct sherd_launch *launch;
    const struct sherd_strip *strip;
    int64_t index, count;
};

static void *on_device(void *data, int64_t offset, int64_t bytes)
{
    void *found = strict_translate((char *)data + offset, bytes);
    if (found == (char *)data + offset)
        strict_violation("a kernel is given an address that is not on the device");
    return found;
}

static void *elements(const struct block *block, void *array, int type)
{
    bool in_rows = block->launch->pass != SHERD_PASS_TALLY;
    if (in_rows && (uintptr_t)array % 16 != 0)
        strict_violation("a kernel's array is not aligned");
    int64_t size = sherd_type_size(type);
    int64_t count = sherd_round_up(block->count, in_rows ? SHERD_STRIP_PADDING : 1);
    return array ? on_device(array, block->index * SHERD_BLOCK * size, count * size) : NULL;
}

static void *target_of(const struct block *block)
{
    return elements(block, block->strip->target.data, block->strip->target.type);
}

static void *source_of(const struct block *block)
{
    return elements(block, block->strip->source.data, block->strip->source.type);
}

static double *squares_of(const struct block *block, int64_t per_block)
{
    int64_t bytes = per_block * (int64_t)sizeof(double);
    return on_device(block->strip->squares, block->index * bytes, bytes);
}

static void add(const struct block *block)
{
    const struct sherd_strip *strip = block->strip;
    double squares =
        sherd_block_add(block->kernels, target_of(block), strip->target.type, block->launch->fresh,
                        source_of(block), strip->source.type, block->launch->weight, block->count);
    if (!strip->squares)
        return;
    *squares_of(block, 1) = squares;
    int *culprit = on_device(strip->culprit, 0, sizeof *culprit);
    if (!isfinite(squares) && *culprit == 0)
        *culprit = block->launch->suspect;
}

static void convert(const struct block *block)
{
    sherd_convert(block->kernels, target_of(block), block->strip->target.type, source_of(block),
                  block->strip->source.type, block->count);
}

static void update(const struct block *block)
{
    const struct sherd_strip *strip = block->strip;
    int real = block->launch->real;
    const struct sherd_arithmetic *arithmetic = sherd_arithmetic(block->kernels, real);
    struct sherd_block_buffer widened, direction;
    void *states[SHERD_RULE_STATES];
    for (int i = 0; i < SHERD_RULE_STATES; i++)
        states[i] = elements(block, strip->states[i], real);
    void *weights = elements(block, strip->master ? strip->master : strip->target.data, real);
    const void *sum =
        sherd_block_as(block->kernels, real, source_of(block), strip->source.type, block->count, &widened);
    if (block->launch->pass == SHERD_PASS_MEASURE) {
        arithmetic->lamb_measure(&strip->update, weights, sum, states, &direction, block->count);
        squares_of(block, 2)[0] = arithmetic->squares(weights, block->count);
        squares_of(block, 2)[1] = arithmetic->squares(&direction, block->count);
        return;
    }
    arithmetic->update(&strip->update, weights, sum, states, block->count);
    if (strip->update.is_bounded)
        arithmetic->bound(&strip->update, weights, block->count);
    if (strip->master)
        sherd_convert(block->kernels, target_of(block), strip->target.type, weights, real, block->count);
}

static void tally(const struct block *block)
{
    struct sherd_tally *total = on_device(block->strip->target.data, 0, sizeof *total);
    const double *values = source_of(block);
    for (int64_t i = 0; values && i < block->count; i++) {
        uint64_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        for (int limb = 0; limb < SHERD_TALLY_LIMBS; limb++)
            total->sums[sherd_tally_exponent(bits)][limb] += sherd_tally_limb(bits, limb);
    }
}

void strict_run(const struct sherd_launch *launch)
{
    static void (*const passes[])(const struct block *) = {[SHERD_PASS_ADD] = add,
                                                           [SHERD_PASS_CONVERT] = convert,
                                                           [SHERD_PASS_UPDATE] = update,
                                                           [SHERD_PASS_MEASURE] = update,
                                                           [SHERD_PASS_TALLY] = tally};
    struct block block = {.launch = launch};
    fenv_t hosts;
    sherd_fp_enter(&hosts);
    sherd_kernels_select(NULL, &block.kernels);
    for (block.strip = launch->strips; block.strip < launch->strips + launch->strip_count; block.strip++) {
        for (block.index = 0; block.index * SHERD_BLOCK < block.strip->count; block.index++) {
            block.count = sherd_min(SHERD_BLOCK, block.strip->count - block.index * SHERD_BLOCK);
            passes[launch->pass](&block);
        }
    }
    sherd_fp_leave(&hosts);
}
