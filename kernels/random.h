/* Random numbers as a function of a key and an index. The logarithm and sine are our own, because libm's
   differ in the last bit between machines. This is C and CUDA C++ alike. */
#ifndef SHERD_KERNELS_RANDOM_H
#define SHERD_KERNELS_RANDOM_H

#include <math.h>

#include "base/hash.h"
#include "kernels/rules.h"

union double_bits {
    double value;
    uint64_t bits;
};

SHERD_FORMULA uint64_t bits_of_double(double value)
{
    union double_bits both = {.value = value};
    return both.bits;
}

SHERD_FORMULA double double_of_bits(uint64_t bits)
{
    union double_bits both = {.bits = bits};
    return both.value;
}

SHERD_FORMULA uint64_t random_bits(uint64_t key, int64_t index)
{
    return sherd_mix(key + (uint64_t)index * SHERD_GOLDEN_RATIO);
}

/* Uniform on (-1/2, 1/2). */
SHERD_FORMULA double centred(uint64_t bits)
{
    return ((double)(int32_t)(uint32_t)bits + 0.5) * 0x1p-32;
}

/* For positive normal numbers, to 1e-12. */
SHERD_FORMULA double portable_log(double x)
{
    /* x = 2^exponent * m, with m between sqrt(1/2) and sqrt(2); then log m = 2 atanh((m - 1) / (m + 1)). */
    const uint64_t root_half = UINT64_C(0x3fe6a09e667f3bcd), one = UINT64_C(0x3ff0000000000000);
    uint64_t bits = bits_of_double(x) + (one - root_half);
    double exponent = (double)((int32_t)(bits >> 52) - 1023);
    double m = double_of_bits((bits & ((UINT64_C(1) << 52) - 1)) + root_half);
    double s = (m - 1) / (m + 1), z = s * s;
    double series =
        1 + z * (1. / 3 + z * (1. / 5 + z * (1. / 7 + z * (1. / 9 + z * (1. / 11 + z * (1. / 13))))));
    return exponent * M_LN2 + 2 * s * series;
}

/* For |x| <= pi/2, to 1e-11: Taylor's series. */
SHERD_FORMULA double portable_sin(double x)
{
    double z = x * x;
    double series = 1 - z * (1. / (12 * 13)) * (1 - z * (1. / (14 * 15)));
    series = 1 - z * (1. / (8 * 9)) * (1 - z * (1. / (10 * 11)) * series);
    series = 1 - z * (1. / (4 * 5)) * (1 - z * (1. / (6 * 7)) * series);
    return x * (1 - z * (1. / (2 * 3)) * series);
}

SHERD_FORMULA double random_uniform(uint64_t key, int64_t index)
{
    return 2 * centred(random_bits(key, index));
}

/* Box and Muller's transform. */
SHERD_FORMULA double random_normal(uint64_t key, int64_t index)
{
    uint64_t bits = random_bits(key, index);
    return sqrt(-2 * portable_log(centred(bits >> 32) + 0.5)) * portable_sin(M_PI * centred(bits));
}

#endif
