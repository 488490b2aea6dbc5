/* One launch of a kernel on a GPU: a pass over strips of tensors, with the bits that kernels.h would give. */
#ifndef SHERD_KERNELS_LAUNCH_H
#define SHERD_KERNELS_LAUNCH_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/strip.h"

enum sherd_pass {
    SHERD_PASS_ADD,     /* sherd_block_add of `source` to `target`; a fresh one may lack data */
    SHERD_PASS_CONVERT, /* `source` to `target` */
    SHERD_PASS_UPDATE,  /* as kernels/strip.h says */
    SHERD_PASS_MEASURE, /* Lamb's first pass over the same */
    SHERD_PASS_TALLY,   /* of the non-negative doubles in `source`, into the tally at `target` */
    SHERD_PASS_FILL     /* sherd_block_draw from the launch's `distribution`, converted to `target` */
};

/* Except in a tally, a strip's arrays are aligned to 16 bytes, and padded to a multiple of this many elements
   with values that mean nothing and may change. */
enum { SHERD_STRIP_PADDING = 8 };

enum { SHERD_LAUNCH_STRIPS = 16 };

struct sherd_launch {
    enum sherd_pass pass;
    int real; /* the arithmetic's type, SHERD_F32 or SHERD_F64 */
    double weight;
    bool fresh;
    int suspect;
    struct sherd_distribution distribution;
    int strip_count;
    struct sherd_strip strips[SHERD_LAUNCH_STRIPS];
};

/* An exact sum that threads can add to in any order: for each exponent field of a double, the sums of the
   significands' limbs, lowest first. A block's worth of limbs adds up within 32 bits. */
enum { SHERD_TALLY_EXPONENTS = 2048, SHERD_TALLY_LIMBS = 3, SHERD_TALLY_LIMB_BITS = 18 };

struct sherd_tally {
    uint64_t sums[SHERD_TALLY_EXPONENTS][SHERD_TALLY_LIMBS];
};

SHERD_FORMULA int sherd_tally_exponent(uint64_t bits)
{
    return (int)(bits >> 52) % SHERD_TALLY_EXPONENTS;
}

SHERD_FORMULA uint32_t sherd_tally_limb(uint64_t bits, int limb)
{
    uint64_t significand = (bits << 12 >> 12) | (uint64_t)(sherd_tally_exponent(bits) != 0) << 52;
    return (uint32_t)(significand >> limb * SHERD_TALLY_LIMB_BITS) % (1U << SHERD_TALLY_LIMB_BITS);
}

#endif
