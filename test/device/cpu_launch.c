#include "test/device/cpu_launch.h"

#include <math.h>
#include <string.h>

#include "base/arith.h"
#include "base/types.h"
#include "kernels/kernels.h"

struct block {
    const struct sherd_kernels *kernels;
    const struct sherd_launch *launch;
    const struct sherd_strip *strip;
    int64_t index, count;
};

static void *elements(const struct block *block, void *array, int type)
{
    return array ? (char *)array + block->index * SHERD_BLOCK * sherd_type_size(type) : NULL;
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
    return block->strip->squares + block->index * per_block;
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
    if (!isfinite(squares) && *strip->culprit == 0)
        *strip->culprit = block->launch->suspect;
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
    struct sherd_tally *total = block->strip->target.data;
    const double *values = source_of(block);
    for (int64_t i = 0; values && i < block->count; i++) {
        uint64_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        for (int limb = 0; limb < SHERD_TALLY_LIMBS; limb++)
            total->sums[sherd_tally_exponent(bits)][limb] += sherd_tally_limb(bits, limb);
    }
}

void launch_on_cpu(const struct sherd_launch *launch)
{
    static void (*const passes[])(const struct block *) = {[SHERD_PASS_ADD] = add,
                                                           [SHERD_PASS_CONVERT] = convert,
                                                           [SHERD_PASS_UPDATE] = update,
                                                           [SHERD_PASS_MEASURE] = update,
                                                           [SHERD_PASS_TALLY] = tally};
    struct block block = {.launch = launch};
    sherd_kernels_select(NULL, &block.kernels);
    for (block.strip = launch->strips; block.strip < launch->strips + launch->strip_count; block.strip++) {
        for (block.index = 0; block.index * SHERD_BLOCK < block.strip->count; block.index++) {
            block.count = sherd_min(SHERD_BLOCK, block.strip->count - block.index * SHERD_BLOCK);
            passes[launch->pass](&block);
        }
    }
}
