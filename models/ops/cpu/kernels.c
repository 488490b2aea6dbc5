/* Compiled once per instruction set, with MODEL_ISA as its name. Loops have no branches and call no libm, so
   that they vectorise; sums have a fixed number of lanes, so that the vector width changes no bit. */
#include "models/ops/cpu/kernels.h"

#include <math.h>

#include "kernels/half.h"
#include "sherd_base.h"

/* The plain C build is the twin that the others are tested against. */
#ifdef MODEL_ISA
#define VECTORISE _Pragma("omp simd")
#else
#define MODEL_ISA c
#define VECTORISE
#endif

enum { LANES = 32 };

/* ---- 16-bit types ---- */

static void widen(int type, int64_t count, const uint16_t *narrow, float *wide)
{
    if (type == SHERD_BF16) {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            wide[i] = widen_bf16(narrow[i]);
    } else {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            wide[i] = widen_f16(narrow[i]);
    }
}

static void narrow(int type, int64_t count, const float *wide, uint16_t *narrow)
{
    if (type == SHERD_BF16) {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            narrow[i] = round_to_bf16(wide[i]);
    } else {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            narrow[i] = round_to_f16(wide[i]);
    }
}

/* ---- Sums ---- */

/* Runs `statement` for each index i below `count`, with lane = i % LANES. */
#define FOR_EACH_IN_LANES(count, statement)                                                                  \
    do {                                                                                                     \
        int64_t start = 0;                                                                                   \
        for (; start + LANES <= (count); start += LANES) {                                                   \
            VECTORISE                                                                                        \
            for (int lane = 0; lane < LANES; lane++) {                                                       \
                int64_t i = start + lane;                                                                    \
                statement;                                                                                   \
            }                                                                                                \
        }                                                                                                    \
        VECTORISE                                                                                            \
        for (int64_t i = start; i < (count); i++) {                                                          \
            int64_t lane = i - start;                                                                        \
            statement;                                                                                       \
        }                                                                                                    \
    } while (0)

static inline float total_of(const float lanes[LANES])
{
    float eighth[8];
    VECTORISE
    for (int i = 0; i < 8; i++)
        eighth[i] = (lanes[i] + lanes[i + 16]) + (lanes[i + 8] + lanes[i + 24]);
    return ((eighth[0] + eighth[4]) + (eighth[2] + eighth[6])) +
           ((eighth[1] + eighth[5]) + (eighth[3] + eighth[7]));
}

static float sum_of(int64_t count, const float *x)
{
    float lanes[LANES] = {0};
    FOR_EACH_IN_LANES(count, lanes[lane] += x[i]);
    return total_of(lanes);
}

static inline float higher(float a, float b)
{
    return a > b ? a : b;
}

static float maximum_of(int64_t count, const float *x)
{
    float lanes[LANES];
    VECTORISE
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = -INFINITY;
    FOR_EACH_IN_LANES(count, lanes[lane] = higher(x[i], lanes[lane]));
    VECTORISE
    for (int i = 0; i < 8; i++)
        lanes[i] = higher(higher(lanes[i], lanes[i + 16]), higher(lanes[i + 8], lanes[i + 24]));
    return higher(higher(higher(lanes[0], lanes[4]), higher(lanes[2], lanes[6])),
                  higher(higher(lanes[1], lanes[5]), higher(lanes[3], lanes[7])));
}

static void add(int64_t count, const float *a, const float *b, float *sum)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        sum[i] = a[i] + b[i];
}

static void multiply(int64_t count, const float *a, const float *b, float *product)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        product[i] = a[i] * b[i];
}

/* ---- Norms ---- */

static void norm(int64_t count, const float *x, const float *gain, const float *bias, float epsilon, float *y,
                 float *moments)
{
    float mean = bias ? sum_of(count, x) / (float)count : 0;
    float squares[LANES] = {0};
    FOR_EACH_IN_LANES(count, squares[lane] += (x[i] - mean) * (x[i] - mean));
    float scale = 1 / sqrtf(total_of(squares) / (float)count + epsilon);
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = (x[i] - mean) * scale * gain[i];
    if (bias)
        add(count, y, bias, y);
    moments[0] = mean;
    moments[1] = scale;
}

static void norm_backward(int64_t count, bool centred, const float *x, const float *moments,
                          const float *gain, const float *dy, float *dx)
{
    float mean = moments[0], scale = moments[1];
    multiply(count, dy, gain, dx);
    /* What flows back through the mean and through the variance. */
    float shift = centred ? sum_of(count, dx) / (float)count : 0;
    float products[LANES] = {0};
    FOR_EACH_IN_LANES(count, products[lane] += dx[i] * (x[i] - mean));
    float slope = total_of(products) / (float)count * scale * scale;
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        dx[i] = (dx[i] - shift - (x[i] - mean) * slope) * scale;
}

static void gain_gradient(int64_t count, const float *x, const float *moments, const float *dy, float *dgain)
{
    float mean = moments[0], scale = moments[1];
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        dgain[i] += dy[i] * ((x[i] - mean) * scale);
}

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

/* ---- Exponentials ---- */

/* Beyond this, e^x saturates or is 0. Smaller results would breed subnormals, which slow BLAS down. */
#define EXP_LIMIT 50.0F

/* e^x = 2^k e^r, with |r| <= ln(2) / 2 and Taylor's series for e^r. NaN stays NaN. */
static inline float exponential(float x)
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

static inline float gelu_gate(float x)
{
    return 1 / (1 + exponential(-x * (GELU_LINEAR + GELU_CUBIC * x * x)));
}

static void gelu(int64_t count, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = x[i] * gelu_gate(x[i]);
}

static void gelu_backward(int64_t count, const float *x, const float *dy, float *dx)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        float gate = gelu_gate(x[i]);
        dx[i] = dy[i] * (gate + gate * (1 - gate) * x[i] * (GELU_LINEAR + 3 * GELU_CUBIC * x[i] * x[i]));
    }
}

/* NaN stays NaN. */
static void relu(int64_t count, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = x[i] < 0 ? 0 : x[i];
}

static void relu_backward(int64_t count, const float *x, const float *dy, float *dx)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        float slope = dy[i];
        dx[i] = x[i] > 0 ? slope : 0;
    }
}

static void silu(int64_t count, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = x[i] / (1 + exponential(-x[i]));
}

static void silu_backward(int64_t count, const float *x, const float *dy, float *dx)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        float gate = 1 / (1 + exponential(-x[i]));
        dx[i] = dy[i] * (gate + gate * (1 - gate) * x[i]);
    }
}

/* Near 0 the exponential's form cancels, and Taylor's series takes over. */
static inline float hyperbolic_tangent(float x)
{
    float square = x * x;
    float series =
        x +
        x * square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835))));
    float far = 1 - 2 / (exponential(2 * x) + 1);
    return square < 0.0625F ? series : far;
}

static void tanh_forward(int64_t count, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = hyperbolic_tangent(x[i]);
}

static void tanh_backward(int64_t count, const float *x, const float *dy, float *dx)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        float y = hyperbolic_tangent(x[i]);
        dx[i] = dy[i] * (1 - y * y);
    }
}

/* ---- Softmax ---- */

/* A vocabulary's many small terms would be lost beside its largest in one float sum. */
enum { RUN = 1024 };

static void exponentials(int64_t count, float top, float factor, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = factor * exponential(x[i] - top);
}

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
    double total = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        int64_t size = count - first < RUN ? count - first : RUN;
        exponentials(size, top, 1, x + first, x + first);
        total += sum_of(size, x + first);
    }
    float scale = (float)(1 / total);
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        x[i] *= scale;
    return top + log(total);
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

#define JOIN(a, b)     a##b
#define TABLE_OF(name) JOIN(sherd_model_kernels_, name)
#define QUOTE(name)    #name
#define TEXT_OF(name)  QUOTE(name)

const struct sherd_model_kernels TABLE_OF(MODEL_ISA) = {
    .isa = TEXT_OF(MODEL_ISA),
    .widen = widen,
    .narrow = narrow,
    .add = add,
    .multiply = multiply,
    .norm = norm,
    .norm_backward = norm_backward,
    .gain_gradient = gain_gradient,
    .activations = {[SHERD_RELU] = {relu, relu_backward},
                    [SHERD_GELU] = {gelu, gelu_backward},
                    [SHERD_SILU] = {silu, silu_backward},
                    [SHERD_TANH] = {tanh_forward, tanh_backward}},
    .rotate = rotate,
    .fold = fold,
    .exponentials = exponentials,
    .softmax = softmax,
    .softmax_backward = softmax_backward,
};
