/* The loops of struct sherd_arithmetic over arrays of one type. The including file defines `real` and
 * real_sqrt. */
#ifndef SHERD_KERNELS_ARITHMETIC_H
#define SHERD_KERNELS_ARITHMETIC_H

#include "kernels/formulas.h"
#include "kernels/isa.h"

static double fold_lanes(double *lanes)
{
    for (int width = SHERD_LANES / 2; width > 0; width /= 2)
        for (int i = 0; i < width; i++)
            lanes[i] += lanes[i + width];
    return lanes[0];
}

static inline void add_row(real *sum, const real *old, const real *term, real weight, double *lanes,
                           int64_t count)
{
    SHERD_SIMD
    for (int64_t i = 0; i < count; i++) {
        real value = weighted_sum(old[i], weight, term[i]);
        sum[i] = value;
        lanes[i] += (double)value * (double)value;
    }
}

static double add(void *sum, const void *old, const void *term, double weight, int64_t count)
{
    _Alignas(64) double lanes[SHERD_LANES] = {0};
    int64_t i = 0;
    for (; i + SHERD_LANES <= count; i += SHERD_LANES)
        add_row((real *)sum + i, (const real *)old + i, (const real *)term + i, (real)weight, lanes,
                SHERD_LANES);
    add_row((real *)sum + i, (const real *)old + i, (const real *)term + i, (real)weight, lanes, count - i);
    return fold_lanes(lanes);
}

static inline void square_row(const real *values, double *lanes, int64_t count)
{
    SHERD_SIMD
    for (int64_t i = 0; i < count; i++)
        lanes[i] += (double)values[i] * (double)values[i];
}

static inline void add_squares(const real *values, double *lanes, int64_t count)
{
    int64_t i = 0;
    for (; i + SHERD_LANES <= count; i += SHERD_LANES)
        square_row(values + i, lanes, SHERD_LANES);
    square_row(values + i, lanes, count - i);
}

static double squares(const void *values, int64_t count)
{
    _Alignas(64) double lanes[SHERD_LANES] = {0};
    add_squares(values, lanes, count);
    return fold_lanes(lanes);
}

static void divide(void *quotients, const void *values, double divisor, int64_t count)
{
    real *to = quotients;
    const real *from = values;
    SHERD_SIMD
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i] / (real)divisor;
}

static void bound(const struct sherd_update *update, void *weights, int64_t count)
{
    real *w = weights, lower = (real)update->lower, upper = (real)update->upper;
    SHERD_SIMD
    for (int64_t i = 0; i < count; i++)
        w[i] = bounded(w[i], lower, upper);
}

#endif
