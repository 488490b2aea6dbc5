/* Small integer helpers. */
#ifndef SHERD_BASE_ARITH_H
#define SHERD_BASE_ARITH_H

#include <stdbool.h>
#include <stdint.h>

// NOLINTNEXTLINE(bugprone-sizeof-expression): arrays of pointers are counted too
#define SHERD_COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int64_t sherd_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t sherd_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t sherd_clamp(int64_t value, int64_t low, int64_t high)
{
    return sherd_max(low, sherd_min(value, high));
}

/* The rest are for non-negative operands. */

static inline int64_t sherd_ceil_div(int64_t value, int64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline int64_t sherd_round_up(int64_t value, int64_t multiple)
{
    return sherd_ceil_div(value, multiple) * multiple;
}

/* False if the product does not fit. */
static inline bool sherd_checked_multiply(int64_t a, int64_t b, int64_t *product)
{
    if (b != 0 && a > INT64_MAX / b)
        return false;
    *product = a * b;
    return true;
}

/* A half-open range, empty unless first < end. */
struct sherd_range {
    int64_t first, end;
};

static inline int64_t sherd_range_size(struct sherd_range range)
{
    return sherd_max(range.end - range.first, 0);
}

static inline struct sherd_range sherd_intersect(struct sherd_range a, struct sherd_range b)
{
    return (struct sherd_range){sherd_max(a.first, b.first), sherd_min(a.end, b.end)};
}

#endif
