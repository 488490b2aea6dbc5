/* Compiled once per instruction set, with MODEL_ISA as its name. Loops have no branches and call no libm, so
   that they vectorise; sums have a fixed number of lanes, so that the vector width changes no bit. */
#include "models/kernels.h"

#include <math.h>
#include <string.h>

#include "sherd_base.h"

/* The plain C build is the twin that the others are tested against. */
#ifdef MODEL_ISA
#define VECTORISE _Pragma("omp simd")
#else
#define MODEL_ISA c
#define VECTORISE
#endif

enum { LANES = 32 };

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* ---- 16-bit types ---- */

#define F32_INFINITY 0x7f800000U
#define F16_INFINITY 0x7c00U
#define F16_REBIAS   ((127U - 15U) << 23)

static inline float from_f16(uint32_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24F);
    uint32_t normal = (magnitude << 13) + (magnitude >= F16_INFINITY ? 2 * F16_REBIAS : F16_REBIAS);
    return float_of((magnitude < 0x400U ? subnormal : normal) | (half & 0x8000U) << 16);
}

static inline uint16_t to_f16(float value)
{
    uint32_t bits = bits_of(value), magnitude = bits & 0x7fffffffU;
    /* Floats next to 0.5 are 2^-24 apart, as fp16's subnormals are, so this addition rounds to one. */
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    uint32_t normal = (magnitude - F16_REBIAS + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    uint32_t half = magnitude < bits_of(0x1p-14F) ? subnormal : normal;
    half = half > F16_INFINITY ? F16_INFINITY : half;
    half |= magnitude > F32_INFINITY ? 0x200U : 0;
    return (uint16_t)(half | (bits >> 16 & 0x8000U));
}

static inline uint16_t to_bf16(float value)
{
    uint32_t bits = bits_of(value);
    uint32_t rounded = (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
    return (uint16_t)((bits & 0x7fffffffU) > F32_INFINITY ? 0x7fffU : rounded);
}

static void widen(int type, int64_t count, const uint16_t *narrow, float *wide)
{
    if (type == SHERD_BF16) {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            wide[i] = float_of((uint32_t)narrow[i] << 16);
    } else {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            wide[i] = from_f16(narrow[i]);
    }
}

static void narrow(int type, int64_t count, const float *wide, uint16_t *narrow)
{
    if (type == SHERD_BF16) {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            narrow[i] = to_bf16(wide[i]);
    } else {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            narrow[i] = to_f16(wide[i]);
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

static void add(int64_t count, const float *x, float *sum)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        sum[i] += x[i];
}

/* ---- Layer norm ---- */

static void layer_norm(int64_t count, const float *x, const float *gain, const float *bias, float epsilon,
                       float *y, float *moments)
{
    float mean = sum_of(count, x) / (float)count;
    float squares[LANES] = {0};
    FOR_EACH_IN_LANES(count, squares[lane] += (x[i] - mean) * (x[i] - mean));
    float scale = 1 / sqrtf(total_of(squares) / (float)count + epsilon);
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = (x[i] - mean) * scale * gain[i] + bias[i];
    moments[0] = mean;
    moments[1] = scale;
}

static void layer_norm_backward(int64_t count, const float *x, const float *moments, const float *gain,
                                float *dy, float *dx, float *dgain, float *dbias)
{
    float mean = moments[0], scale = moments[1];
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        dgain[i] += dy[i] * ((x[i] - mean) * scale);
        dbias[i] += dy[i];
        dy[i] *= gain[i];
    }
    /* What flows back through the mean and through the variance. */
    float shift = sum_of(count, dy) / (float)count;
    float products[LANES] = {0};
    FOR_EACH_IN_LANES(count, products[lane] += dy[i] * (x[i] - mean));
    float slope = total_of(products) / (float)count * scale * scale;
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        dx[i] += (dy[i] - shift - (x[i] - mean) * slope) * scale;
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
    float result = series * float_of((bits_of(shifted) + 127U) << 23);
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

static void gelu_backward(int64_t count, const float *x, float *dy)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        float gate = gelu_gate(x[i]);
        dy[i] *= gate + gate * (1 - gate) * x[i] * (GELU_LINEAR + 3 * GELU_CUBIC * x[i] * x[i]);
    }
}

/* NaN stays NaN. */
static void relu(int64_t count, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = x[i] < 0 ? 0 : x[i];
}

static void relu_backward(int64_t count, const float *x, float *dy)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        dy[i] = x[i] > 0 ? dy[i] : 0;
}

static void silu(int64_t count, const float *x, float *y)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        y[i] = x[i] / (1 + exponential(-x[i]));
}

static void silu_backward(int64_t count, const float *x, float *dy)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        float gate = 1 / (1 + exponential(-x[i]));
        dy[i] *= gate + gate * (1 - gate) * x[i];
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

static void tanh_backward(int64_t count, const float *x, float *dy)
{
    VECTORISE
    for (int64_t i = 0; i < count; i++) {
        float y = hyperbolic_tangent(x[i]);
        dy[i] *= 1 - y * y;
    }
}

static double softmax(int64_t count, float factor, float *x)
{
    /* A vocabulary's many small terms would be lost beside its largest in one float sum. */
    enum { RUN = 1024 };
    float maximum = maximum_of(count, x);
    double total = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        int64_t end = first + RUN < count ? first + RUN : count;
        VECTORISE
        for (int64_t i = first; i < end; i++)
            x[i] = exponential(x[i] - maximum);
        total += sum_of(end - first, x + first);
    }
    float scale = (float)(factor / total);
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        x[i] *= scale;
    return maximum + log(total);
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
    .layer_norm = layer_norm,
    .layer_norm_backward = layer_norm_backward,
    .activations = {[SHERD_RELU] = {relu, relu_backward},
                    [SHERD_GELU] = {gelu, gelu_backward},
                    [SHERD_SILU] = {silu, silu_backward},
                    [SHERD_TANH] = {tanh_forward, tanh_backward}},
    .softmax = softmax,
    .softmax_backward = softmax_backward,
};
