#include "base/exact_sum.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define RADIX (INT64_C(1) << 32)

enum { LOWEST_EXPONENT = -1074, TERMS_BEFORE_CARRY = 1 << 28 };

/* Leaves every digit but the highest in [0, RADIX). */
static void carry(struct sherd_exact_sum *sum)
{
    for (int i = 0; i + 1 < SHERD_EXACT_DIGITS; i++) {
        int64_t kept = sum->digits[i] & (RADIX - 1);
        sum->digits[i + 1] += (sum->digits[i] - kept) / RADIX;
        sum->digits[i] = kept;
    }
    sum->terms = 1;
}

void sherd_exact_add(struct sherd_exact_sum *sum, double term)
{
    if (!isfinite(term)) {
        sum->nonfinite += term;
        return;
    }
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    int64_t sign = bits >> 63 ? -1 : 1;
    int exponent = (int)(bits >> 52 & 0x7ff);
    uint64_t mantissa = (bits & ((UINT64_C(1) << 52) - 1)) | (uint64_t)(exponent != 0) << 52;
    int position = exponent ? exponent - 1 : 0;

    int64_t *digit = &sum->digits[position / 32];
    uint64_t upper = mantissa >> (32 - position % 32);
    digit[0] += sign * (int64_t)(uint32_t)(mantissa << position % 32);
    digit[1] += sign * (int64_t)(uint32_t)upper;
    digit[2] += sign * (int64_t)(upper >> 32);
    if (++sum->terms >= TERMS_BEFORE_CARRY)
        carry(sum);
}

void sherd_exact_merge(struct sherd_exact_sum *sum, const struct sherd_exact_sum *other)
{
    for (int i = 0; i < SHERD_EXACT_DIGITS; i++)
        sum->digits[i] += other->digits[i];
    sum->nonfinite += other->nonfinite;
    carry(sum);
}

static double round_magnitude(const int64_t *digits)
{
    int next = SHERD_EXACT_DIGITS - 1;
    uint64_t leading = 0;
    while (next >= 0 && leading < (uint64_t)RADIX)
        leading = leading << 32 | (uint64_t)digits[next--];
    int exponent = 32 * (next + 1) + LOWEST_EXPONENT;
    if (next < 0)
        return ldexp((double)leading, exponent);

    /* Fill all 64 bits; the lowest then stands for everything below it, which is all that rounding needs. */
    uint32_t rest = (uint32_t)digits[next--];
    for (; !(leading >> 63); exponent--, rest <<= 1)
        leading = leading << 1 | rest >> 31;
    bool inexact = rest != 0;
    while (next >= 0)
        inexact |= digits[next--] != 0;
    return ldexp((double)(leading | inexact), exponent);
}

double sherd_exact_value(const struct sherd_exact_sum *sum)
{
    if (!isfinite(sum->nonfinite))
        return sum->nonfinite;
    struct sherd_exact_sum copy = *sum;
    carry(&copy);
    if (copy.digits[SHERD_EXACT_DIGITS - 1] >= 0)
        return round_magnitude(copy.digits);
    for (int i = 0; i < SHERD_EXACT_DIGITS; i++)
        copy.digits[i] = -copy.digits[i];
    carry(&copy);
    return -round_magnitude(copy.digits);
}
