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

static void add(const struct block *block)
{
    const struct sherd_strip *strip = block->strip;
    struct sherd_block_buffer unkept;
    double squares = sherd_block_add(block->kernels, strip->target.data ? target_of(block) : &unkept,
                                     strip->target.type, block->launch->fresh, source_of(block),
                                     strip->source.type, block->launch->weight, block->count);
    if (!strip->squares)
        return;
    strip->squares[block->index] = squares;
    if (!isfinite(squares) && *strip->culprit == 0)
        *strip->culprit = block->launch->suspect;
}

static void convert(const struct block *block)
{
    sherd_convert(block->kernels, target_of(block), block->strip->target.type, source_of(block),
                  block->strip->source.type, block->count);
}

/* The CPU's kernels take a whole strip. */
static void update(const struct block *block)
{
    const struct sherd_arithmetic *arithmetic = sherd_arithmetic(block->kernels, block->launch->real);
    if (block->index == 0)
        (block->launch->pass == SHERD_PASS_MEASURE ? arithmetic->measure : arithmetic->update)(block->strip);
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

static void fill(const struct block *block)
{
    double values[SHERD_BLOCK];
    sherd_block_draw(block->kernels, values, block->launch->distribution,
                     block->strip->first + block->index * SHERD_BLOCK, block->count);
    sherd_convert(block->kernels, target_of(block), block->strip->target.type, values, SHERD_F64,
                  block->count);
}

void launch_on_cpu(const struct sherd_launch *launch)
{
    static void (*const passes[])(const struct block *) = {
        [SHERD_PASS_ADD] = add,        [SHERD_PASS_CONVERT] = convert, [SHERD_PASS_UPDATE] = update,
        [SHERD_PASS_MEASURE] = update, [SHERD_PASS_TALLY] = tally,     [SHERD_PASS_FILL] = fill};
    struct block block = {.launch = launch};
    sherd_kernels_select(NULL, &block.kernels);
    for (block.strip = launch->strips; block.strip < launch->strips + launch->strip_count; block.strip++) {
        for (block.index = 0; block.index * SHERD_BLOCK < block.strip->count; block.index++) {
            block.count = sherd_min(SHERD_BLOCK, block.strip->count - block.index * SHERD_BLOCK);
            passes[launch->pass](&block);
        }
    }
}
