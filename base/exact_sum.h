/* Sums of doubles without rounding, so that their order and grouping cannot matter. */
#ifndef SHERD_BASE_EXACT_SUM_H
#define SHERD_BASE_EXACT_SUM_H

#include <stdint.h>

enum { SHERD_EXACT_DIGITS = 68 };

/* A fixed-point number in base 2^32 that spans every double. All zero bytes make 0. */
struct sherd_exact_sum {
    int64_t digits[SHERD_EXACT_DIGITS]; /* digit i counts units of 2^(32 i - 1074) */
    int64_t terms;                      /* added since the digits were last carried */
    double nonfinite;                   /* the sum of any Inf and NaN terms */
};

void sherd_exact_add(struct sherd_exact_sum *sum, double term);
void sherd_exact_merge(struct sherd_exact_sum *sum, const struct sherd_exact_sum *other);

/* The nearest double. */
double sherd_exact_value(const struct sherd_exact_sum *sum);

#endif
