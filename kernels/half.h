/* bf16 and fp16, one element at a time and without branches, so that loops over them vectorise. */
#ifndef SHERD_KERNELS_HALF_H
#define SHERD_KERNELS_HALF_H

#include <math.h>
#include <stdint.h>

#include "kernels/rules.h"

union float_bits {
    float value;
    uint32_t bits;
};

SHERD_FORMULA uint32_t bits_of_float(float value)
{
    union float_bits both = {.value = value};
    return both.bits;
}

SHERD_FORMULA float float_of_bits(uint32_t bits)
{
    union float_bits both = {.bits = bits};
    return both.value;
}

#define F32_INFINITY  0x7f800000U
#define F32_MAGNITUDE 0x7fffffffU
#define F16_INFINITY  0x7c00U
#define HALF_NAN      0x7fffU /* in both formats */

/* fp32 exponent fields: the difference of the two biases, and the bounds of fp16's normal numbers. */
#define F16_REBIAS          (112U << 23)
#define F16_SMALLEST_NORMAL (113U << 23)
#define F16_BEYOND_LARGEST  (143U << 23)

SHERD_FORMULA uint32_t shift_to_nearest_even(uint32_t bits, int shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

SHERD_FORMULA float widen_bf16(uint16_t half)
{
    return float_of_bits((uint32_t)half << 16);
}

SHERD_FORMULA uint16_t round_to_bf16(float value)
{
    uint32_t bits = bits_of_float(value);
    return (uint16_t)((bits & F32_MAGNITUDE) > F32_INFINITY ? HALF_NAN : shift_to_nearest_even(bits, 16));
}

/* Random bits that serve all fields of one element: the start of MurmurHash3's finaliser. */
SHERD_FORMULA uint32_t random_draw(uint32_t counter)
{
    uint32_t hash = (counter ^ counter >> 16) * 0x85ebca6bU;
    return hash ^ hash >> 13;
}

/* To one of the two neighbours, with the odds that make `value` the mean. Field 0 is the weights, and up to
   15 states follow. Each takes the next number of a congruential generator that starts at `draw`. */
SHERD_FORMULA uint16_t round_to_bf16_at_random(float value, uint32_t draw, int field)
{
    const uint32_t a = 0x915f77f5U, a2 = a * a, a4 = a2 * a2;
    uint32_t power =
        a * (field & 1 ? a : 1) * (field & 2 ? a2 : 1) * (field & 4 ? a4 : 1) * (field & 8 ? a4 * a4 : 1);
    uint32_t rounded = (bits_of_float(value) + (draw * power >> 16)) >> 16;
    return (uint16_t)(isnan(value) ? HALF_NAN : rounded);
}

SHERD_FORMULA float widen_f16(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU, sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t normal = (magnitude << 13) + (magnitude >= F16_INFINITY ? 2 * F16_REBIAS : F16_REBIAS);
    uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * 0x1p-24F);
    return float_of_bits(sign | (magnitude < 0x400U ? subnormal : normal));
}

SHERD_FORMULA uint16_t round_to_f16(float value)
{
    uint32_t bits = bits_of_float(value), magnitude = bits & F32_MAGNITUDE;
    /* Floats next to 0.5 are spaced like fp16's subnormals, so the addition does the rounding. */
    uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + 0.5F) - bits_of_float(0.5F);
    uint32_t half =
        magnitude < F16_SMALLEST_NORMAL ? subnormal : shift_to_nearest_even(magnitude - F16_REBIAS, 13);
    half = magnitude >= F16_BEYOND_LARGEST ? F16_INFINITY : half;
    return (uint16_t)(magnitude > F32_INFINITY ? HALF_NAN : half | (bits >> 16 & 0x8000U));
}

#endif
