/* The kernels in fp32. They call no libm, so that they vectorise. */
#include <math.h>

#include "kernels/half.h"

typedef float real;
#define REAL_TYPE  SHERD_F32
#define REAL_BYTES 4
#define real_sqrt  sqrtf
#define real_fma   fmaf

/* ---- Elementary functions. NaN stays NaN. ---- */

/* Beyond this, e^x saturates or is 0. Smaller results would breed subnormals, which slow BLAS down. */
#define EXP_LIMIT 50.0F

/* e^x = 2^k e^r, with |r| <= ln(2) / 2 and Taylor's series for e^r. */
SHERD_FORMULA float exponential(float x)
{
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    const float ln2_high = 0x1.63p-1F, ln2_low = -0x1.bd0106p-13F;
    float limited = x > EXP_LIMIT ? EXP_LIMIT : x;
    float shifted = limited * (float)M_LOG2E + rounder;
    float k = shifted - rounder;
    float r = limited - k * ln2_high - k * ln2_low;
    float square = r * r;
    float tail = (1.0F / 24 + r * (1.0F / 120)) + square * (1.0F / 720 + r * (1.0F / 5040));
    float series = 1 + (r + square * ((1.0F / 2 + r * (1.0F / 6)) + square * tail));
    float result = series * float_of_bits((bits_of_float(shifted) + 127U) << 23);
    return x < -EXP_LIMIT ? 0 : result;
}

SHERD_FORMULA float logistic(float x)
{
    return 1 / (1 + exponential(-x));
}

/* Near 0 the exponential's form cancels, and Taylor's series takes over. */
SHERD_FORMULA float hyperbolic_tangent(float x)
{
    float square = x * x;
    float series =
        x +
        x * square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835))));
    float far = 1 - 2 / (exponential(2 * x) + 1);
    return square < 0.0625F ? series : far;
}

SHERD_FORMULA float exp_minus_one(float x)
{
    float tail = 1.0F / 120 + x * (1.0F / 720 + x * (1.0F / 5040 + x * (1.0F / 40320)));
    float series = x + x * x * (1.0F / 2 + x * (1.0F / 6 + x * (1.0F / 24 + x * tail)));
    float far = exponential(x) - 1;
    return x > -0.5F ? series : far;
}

/* Twice the series of artanh(s), where s is at most 1/3. */
SHERD_FORMULA float log_one_plus(float x)
{
    float s = x / (2 + x), square = s * s;
    float tail = 1.0F / 9 + square * (1.0F / 11 + square * (1.0F / 13));
    return 2 * (s + s * square * (1.0F / 3 + square * (1.0F / 5 + square * (1.0F / 7 + square * tail))));
}

/* By formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8. */
SHERD_FORMULA float normal_distribution(float x)
{
    float t = 1 / (1 + 0.2316419F * fabsf(x));
    float series = t * (0.319381530F +
                        t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    float tail = series * exponential(-x * x / 2) * (float)(M_2_SQRTPI * M_SQRT2 / 4);
    return x < 0 ? tail : 1 - tail;
}

#include "models/ops/cpu/loops.h"
#include "models/ops/cpu/panels.h"
#include "models/ops/cpu/pools.h"

/* ---- Rotary positions ---- */

static void rotate(int64_t pairs, const float *table, float direction, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < pairs; i++) {
        float cosine = table[i], sine = direction * table[pairs + i], first = x[i], second = x[pairs + i];
        y[i] = first * cosine - second * sine;
        y[pairs + i] = second * cosine + first * sine;
    }
}

/* ---- Softmax ---- */

static void fold(int64_t count, const float *x, struct sherd_softmax *softmax)
{
    float top = maximum_of(count, x), terms[RUN];
    if (top > softmax->top) {
        softmax->total *= exp((double)softmax->top - top);
        softmax->top = top;
    }
    for (int64_t first = 0; first < count; first += RUN) {
        int64_t size = count - first < RUN ? count - first : RUN;
        exponentials(size, softmax->top, 1, x + first, terms);
        softmax->total += sum_of(size, terms);
    }
}

static double softmax(int64_t count, float *x)
{
    float top = maximum_of(count, x);
    double sum = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        int64_t size = count - first < RUN ? count - first : RUN;
        exponentials(size, top, 1, x + first, x + first);
        sum += sum_of(size, x + first);
    }
    float scale = (float)(1 / sum);
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        x[i] *= scale;
    return top + log(sum);
}

static void softmax_backward(int64_t count, const float *y, float *dy)
{
    float products[LANES] = {0};
    FOR_EACH_IN_LANES(count, products[lane] += y[i] * dy[i]);
    float expected = total_of(products);
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        dy[i] = y[i] * (dy[i] - expected);
}

const struct sherd_model_kernels TABLE_OF(fp32, MODEL_ISA) = {
    REAL_KERNELS, .rotate = rotate, .fold = fold, .softmax = softmax, .softmax_backward = softmax_backward};
