/* The kernels that exist in both precisions, compiled once per instruction set, with MODEL_ISA as its name.
   Loops have no branches, so that they vectorise; sums have a fixed number of lanes, so that the vector width
   changes no bit. The includer defines `real`, REAL_TYPE, REAL_BYTES, real_sqrt, real_fma, and what
   formulas.h asks for. */
#ifndef SHERD_MODELS_OPS_CPU_LOOPS_H
#define SHERD_MODELS_OPS_CPU_LOOPS_H

#include <string.h>

#include "base/arith.h"
#include "kernels/half.h"
#include "models/ops/cpu/kernels.h"
#include "models/ops/formulas.h"
#include "sherd_base.h"

/* The plain C build is the twin that the others are tested against. */
#ifdef MODEL_ISA
#define VECTORISE _Pragma("omp simd")
#else
#define MODEL_ISA c
#define IS_PLAIN_C
#define VECTORISE
#endif

#define EACH_INDEX(count) VECTORISE for (int64_t i = 0; i < (count); i++)

/* Many small terms would be lost beside the largest in one float sum, so a long sum goes in runs. */
enum { LANES = 32, RUN = 1024 };

/* ---- Other types ---- */

static void load(int type, int64_t count, const void *from, void *reals)
{
    const uint16_t *halves = from;
    real *to = reals;
    if (type == SHERD_BF16) {
        EACH_INDEX (count)
            to[i] = widen_bf16(halves[i]);
    } else if (type == SHERD_F16) {
        EACH_INDEX (count)
            to[i] = widen_f16(halves[i]);
    } else if (type == SHERD_F32) {
        EACH_INDEX (count)
            to[i] = ((const float *)from)[i];
    } else {
        EACH_INDEX (count)
            to[i] = (real)((const double *)from)[i];
    }
}

static void store(int type, int64_t count, const void *reals, void *to)
{
    const real *from = reals;
    uint16_t *halves = to;
    if (type == SHERD_BF16) {
        EACH_INDEX (count)
            halves[i] = round_to_bf16((float)from[i]);
    } else if (type == SHERD_F16) {
        EACH_INDEX (count)
            halves[i] = round_to_f16((float)from[i]);
    } else if (type == SHERD_F32) {
        EACH_INDEX (count)
            ((float *)to)[i] = (float)from[i];
    } else {
        EACH_INDEX (count)
            ((double *)to)[i] = from[i];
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

static inline real total_of(const real lanes[LANES])
{
    real eighth[8];
    VECTORISE
    for (int i = 0; i < 8; i++)
        eighth[i] = (lanes[i] + lanes[i + 16]) + (lanes[i + 8] + lanes[i + 24]);
    return ((eighth[0] + eighth[4]) + (eighth[2] + eighth[6])) +
           ((eighth[1] + eighth[5]) + (eighth[3] + eighth[7]));
}

static real sum_of(int64_t count, const real *x)
{
    real lanes[LANES] = {0};
    FOR_EACH_IN_LANES(count, lanes[lane] += x[i]);
    return total_of(lanes);
}

static inline real higher(real a, real b)
{
    return a > b ? a : b;
}

static real maximum_of(int64_t count, const real *x)
{
    real lanes[LANES];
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

static double maximum(int64_t count, const void *x)
{
    return maximum_of(count, x);
}

static double total(int64_t count, const void *x)
{
    double sum = 0;
    for (int64_t first = 0; first < count; first += RUN)
        sum += sum_of(sherd_min(RUN, count - first), (const real *)x + first);
    return sum;
}

static real covariance_of(int64_t count, const real *a, real a_mean, const real *b, real b_mean)
{
    real lanes[LANES] = {0};
    FOR_EACH_IN_LANES(count, lanes[lane] += (a[i] - a_mean) * (b[i] - b_mean));
    return total_of(lanes);
}

static double covary(int64_t count, const void *a, double a_mean, const void *b, double b_mean)
{
    double sum = 0;
    for (int64_t first = 0; first < count; first += RUN)
        sum += covariance_of(sherd_min(RUN, count - first), (const real *)a + first, (real)a_mean,
                             (const real *)b + first, (real)b_mean);
    return sum;
}

/* ---- Elements ---- */

#define AT(array) ((real *)(array))[i]

static void add(int64_t count, const void *a, const void *b, void *sum)
{
    EACH_INDEX (count)
        AT(sum) = AT(a) + AT(b);
}

static void multiply(int64_t count, const void *a, const void *b, void *product)
{
    EACH_INDEX (count)
        AT(product) = AT(a) * AT(b);
}

static void affine(int64_t count, const void *x, double before, double scale, double after, const void *base,
                   void *y)
{
    if (base) {
        EACH_INDEX (count)
            AT(y) = (AT(x) - (real)before) * (real)scale + (real)after + AT(base);
    } else {
        EACH_INDEX (count)
            AT(y) = (AT(x) - (real)before) * (real)scale + (real)after;
    }
}

static void exponentials(int64_t count, double top, double factor, const void *x, void *y)
{
    EACH_INDEX (count)
        AT(y) = (real)factor * exponential(AT(x) - (real)top);
}

static void activate(enum sherd_activation function, double parameter, int64_t count, const void *x, void *y)
{
#define FORWARD(name)                                                                                        \
    if (function == (name)) {                                                                                \
        EACH_INDEX (count)                                                                                   \
            AT(y) = activation_of(name, (real)parameter, AT(x));                                             \
    }
    EACH_ACTIVATION(FORWARD)
}

static void activate_backward(enum sherd_activation function, double parameter, int64_t count, const void *x,
                              const void *dy, void *dx)
{
#define BACKWARD(name)                                                                                       \
    if (function == (name)) {                                                                                \
        EACH_INDEX (count)                                                                                   \
            AT(dx) = activation_gradient(name, (real)parameter, AT(x), AT(dy));                              \
    }
    EACH_ACTIVATION(BACKWARD)
}

static void weigh(const struct sherd_score *score, int64_t count, const void *outputs, const void *targets,
                  const void *weights, void *terms, void *slopes)
{
    real delta = (real)score->delta, factor = (real)score->factor;
#define WEIGH(name)                                                                                          \
    if (score->loss == (name)) {                                                                             \
        EACH_INDEX (count) {                                                                                 \
            real weight = AT(weights), difference = AT(outputs) - AT(targets);                               \
            real error = weight == 0 ? 0 : difference;                                                       \
            AT(terms) = weight * loss_of(name, delta, error);                                                \
            AT(slopes) = factor * weight * loss_slope(name, delta, error);                                   \
        }                                                                                                    \
    }
    WEIGH(SHERD_MSE)
    WEIGH(SHERD_MAE)
    WEIGH(SHERD_HUBER)
    if (score->loss == SHERD_CROSS_ENTROPY) {
        EACH_INDEX (count) {
            real mass = AT(weights) * AT(targets);
            AT(terms) = AT(weights) == 0 ? 0 : mass;
        }
    }
}

/* ---- Norms ---- */

static void norm(int64_t count, bool centred, const void *x, const void *gain, const void *bias,
                 double epsilon, void *y, void *moments)
{
    real mean = centred ? sum_of(count, x) / (real)count : 0;
    real scale = 1 / real_sqrt(covariance_of(count, x, mean, x, mean) / (real)count + (real)epsilon);
    EACH_INDEX (count)
        AT(y) = (AT(x) - mean) * scale * AT(gain);
    if (bias)
        add(count, y, bias, y);
    ((real *)moments)[0] = mean;
    ((real *)moments)[1] = scale;
}

static void norm_backward(int64_t count, bool centred, const void *x, const void *moments, const void *gain,
                          const void *dy, void *dx)
{
    real mean = ((const real *)moments)[0], scale = ((const real *)moments)[1];
    multiply(count, dy, gain, dx);
    /* What flows back through the mean and through the variance. */
    real shift = centred ? sum_of(count, dx) / (real)count : 0;
    real slope = covariance_of(count, dx, 0, x, mean) / (real)count * scale * scale;
    EACH_INDEX (count)
        AT(dx) = (AT(dx) - shift - (AT(x) - mean) * slope) * scale;
}

static void gain_gradient(int64_t count, const void *x, const void *moments, const void *dy, void *dgain)
{
    real mean = ((const real *)moments)[0], scale = ((const real *)moments)[1];
    EACH_INDEX (count)
        AT(dgain) += AT(dy) * ((AT(x) - mean) * scale);
}

/* ---- The table ---- */

#define JOIN(a, b)          a##b
#define TABLE_OF(type, isa) JOIN(sherd_model_##type##_, isa)
#define QUOTE(name)         #name
#define TEXT_OF(name)       QUOTE(name)

/* With those of panels.h and pools.h. */
#define REAL_KERNELS                                                                                         \
    .isa = TEXT_OF(MODEL_ISA), .type = REAL_TYPE, .size = REAL_BYTES, .fp64 = &TABLE_OF(fp64, MODEL_ISA),    \
    .load = load, .store = store, .add = add, .multiply = multiply, .affine = affine, .total = total,        \
    .covary = covary, .maximum = maximum, .exponentials = exponentials, .norm = norm,                        \
    .norm_backward = norm_backward, .gain_gradient = gain_gradient, .activate = activate,                    \
    .activate_backward = activate_backward, .weigh = weigh, .resample = resample,                            \
    .resample_backward = resample_backward, .panel = PANEL, .pack = pack,                                    \
    .indirect_product = indirect_product, .place = place

#endif
