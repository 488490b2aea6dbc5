/* The models' kernels against libm in fp64, and against their plain C twins bit for bit. */
#include <math.h>
#include <string.h>

#include "models/kernels.h"
#include "sherd.h"
#include "test/support/harness.h"

enum { LONGEST = 50257, HALVES = 1 << 16 };

typedef const struct sherd_model_kernels *kernel_table;

static float x[LONGEST], dy[LONGEST], gain[LONGEST], bias[LONGEST];

/* Everything that a check's kernels wrote. */
struct outputs {
    float y[LONGEST], dx[LONGEST], dgain[LONGEST], dbias[LONGEST];
};

static void for_each_isa(void (*check)(kernel_table))
{
    char isas[256], *rest;
    REQUIRE_OK(sherd_describe(NULL, "isas", isas, sizeof isas));
    for (char *isa = strtok_r(isas, " ", &rest); isa; isa = strtok_r(NULL, " ", &rest)) {
        test_context("%s", isa);
        kernel_table kernels = sherd_model_kernels_for(isa);
        REQUIRE(kernels && strcmp(kernels->isa, isa) == 0);
        check(kernels);
    }
}

static void fill(float *values, int64_t count, double center, double spread, uint64_t *state)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(center + spread * (ldexp((double)test_random(state), -63) - 1));
}

/* Every remainder of every vector width, and a whole vocabulary. */
static void for_each_size(kernel_table kernels, void (*check)(kernel_table, int64_t, struct outputs *))
{
    static struct outputs ours, plain;
    uint64_t state = 1;
    for (int64_t size = 1; size <= 71; size++) {
        int64_t count = size == 71 ? LONGEST : size;
        test_context("%s, %d elements", kernels->isa, (int)count);
        fill(x, count, 1, 12, &state);
        fill(dy, count, 0, 1, &state);
        fill(gain, count, 1, 0.5, &state);
        fill(bias, count, 0, 1, &state);
        memset(&ours, 0, sizeof ours);
        memset(&plain, 0, sizeof plain);
        check(kernels, count, &ours);
        check(&sherd_model_kernels_c, count, &plain);
        CHECK(memcmp((const char *)&ours, (const char *)&plain, sizeof ours) == 0);
    }
}

static double exact_gelu(double value)
{
    return 0.5 * value * (1 + tanh(sqrt(2 / M_PI) * (value + 0.044715 * pow(value, 3))));
}

static double exact(int activation, double value)
{
    const double values[] = {[SHERD_RELU] = fmax(value, 0),
                             [SHERD_GELU] = exact_gelu(value),
                             [SHERD_SILU] = value / (1 + exp(-value)),
                             [SHERD_TANH] = tanh(value)};
    return values[activation];
}

static void check_activations(kernel_table kernels, int64_t count, struct outputs *out)
{
    for (int kind = 0; kind < SHERD_ACTIVATIONS; kind++) {
        memcpy(out->dx, dy, (size_t)count * sizeof *dy);
        kernels->activations[kind].forward(count, x, out->y);
        kernels->activations[kind].backward(count, x, out->dx);
        for (int64_t i = 0; i < count; i++) {
            double slope = (exact(kind, x[i] + 1e-5) - exact(kind, x[i] - 1e-5)) / 2e-5;
            CHECK_NEAR(out->y[i], exact(kind, x[i]), 6e-7 * fabsf(x[i]));
            CHECK_NEAR(out->dx[i], dy[i] * slope, 3e-6);
        }
    }
}

static void check_softmax(kernel_table kernels, int64_t count, struct outputs *out)
{
    double total = 0, expected_dy = 0;
    for (int64_t i = 0; i < count; i++)
        total += exp((double)x[i]);
    for (int64_t i = 0; i < count; i++)
        expected_dy += dy[i] * exp((double)x[i]) / total;

    memcpy(out->y, x, (size_t)count * sizeof *x);
    memcpy(out->dx, dy, (size_t)count * sizeof *dy);
    CHECK_NEAR(kernels->softmax(count, 1, out->y), log(total), 1e-6);
    kernels->softmax_backward(count, out->y, out->dx);
    for (int64_t i = 0; i < count; i++) {
        double probability = exp((double)x[i]) / total;
        CHECK_NEAR(out->y[i], probability, 2e-6 * probability);
        CHECK_NEAR(out->dx[i], probability * (dy[i] - expected_dy), 4e-6 * probability);
    }
}

static void check_layer_norm(kernel_table kernels, int64_t count, struct outputs *out)
{
    const float epsilon = 0.01F;
    double size = (double)count, mean = 0, variance = 0, mean_g = 0, mean_gx = 0;
    for (int64_t i = 0; i < count; i++)
        mean += x[i] / size;
    for (int64_t i = 0; i < count; i++)
        variance += pow(x[i] - mean, 2) / size;
    double deviation = sqrt(variance + epsilon);
    for (int64_t i = 0; i < count; i++) {
        mean_g += dy[i] * gain[i] / size;
        mean_gx += dy[i] * gain[i] * (x[i] - mean) / deviation / size;
        out->dx[i] = out->dgain[i] = out->dbias[i] = 1;
    }

    static float destroyed[LONGEST];
    float moments[2];
    memcpy(destroyed, dy, (size_t)count * sizeof *dy);
    kernels->layer_norm(count, x, gain, bias, epsilon, out->y, moments);
    kernels->layer_norm_backward(count, x, moments, gain, destroyed, out->dx, out->dgain, out->dbias);
    for (int64_t i = 0; i < count; i++) {
        double normalised = (x[i] - mean) / deviation;
        CHECK_NEAR(out->y[i], normalised * gain[i] + bias[i], 5e-6);
        CHECK_NEAR(out->dx[i], 1 + (dy[i] * gain[i] - mean_g - normalised * mean_gx) / deviation, 5e-6);
        CHECK_NEAR(out->dgain[i], 1 + dy[i] * normalised, 5e-6);
        CHECK_EQUAL(out->dbias[i], 1 + dy[i]);
    }
}

static void check_arithmetic(kernel_table kernels)
{
    for_each_size(kernels, check_activations);
    for_each_size(kernels, check_softmax);
    for_each_size(kernels, check_layer_norm);
}

static void arithmetic_matches_libm(void)
{
    for_each_isa(check_arithmetic);
}

static void check_extremes(kernel_table kernels)
{
    float logits[] = {1e30F, -INFINITY, 1e30F, -1e30F};
    CHECK_NEAR(kernels->softmax(4, 6, logits), 1e30F, 1);
    CHECK(logits[0] == 3 && logits[1] == 0 && logits[2] == 3 && logits[3] == 0);

    float poisoned[] = {1, NAN, 2};
    CHECK(isnan(kernels->softmax(3, 1, poisoned)));

    float far[] = {-1e4F, 1e4F, NAN}, y[3], slopes[] = {1, 1, 1};
    kernels->activations[SHERD_GELU].forward(3, far, y);
    kernels->activations[SHERD_GELU].backward(3, far, slopes);
    CHECK(fabsf(y[0]) < 1e-9 && y[1] == 1e4F && isnan(y[2]));
    CHECK(fabsf(slopes[0]) < 1e-9 && slopes[1] == 1 && isnan(slopes[2]));
}

static void extremes_saturate_and_nan_survives(void)
{
    for_each_isa(check_extremes);
}

/* The value of a non-negative bit pattern, as if the exponent had no special meaning at its top. */
static double half_value(int type, int bits)
{
    int digits = type == SHERD_F16 ? 10 : 7, lowest_exponent = type == SHERD_F16 ? -24 : -133;
    int exponent = bits >> digits, fraction = bits & ((1 << digits) - 1);
    return exponent ? ldexp((1 << digits) + fraction, lowest_exponent + exponent - 1)
                    : ldexp(fraction, lowest_exponent);
}

static void check_16_bit_type(kernel_table kernels, int type, int infinity)
{
    static uint16_t halves[HALVES], narrowed[HALVES];
    static float wide[HALVES];
    for (int bits = 0; bits < HALVES; bits++)
        halves[bits] = (uint16_t)bits;
    kernels->widen(type, HALVES, halves, wide);
    kernels->narrow(type, HALVES, wide, narrowed);
    for (int bits = 0; bits < HALVES; bits++) {
        int magnitude = bits & 0x7fff;
        double value = magnitude == infinity ? INFINITY : half_value(type, magnitude);
        if (magnitude > infinity)
            CHECK(isnan(wide[bits]) && (narrowed[bits] & 0x7fff) > infinity);
        else
            CHECK(wide[bits] == (bits >> 15 ? -value : value) && narrowed[bits] == bits);
    }

    /* Just below, at and just above each tie. */
    for (int side = -1; side <= 1; side++) {
        for (int bits = 0; bits < infinity; bits++) {
            float tie = (float)((half_value(type, bits) + half_value(type, bits + 1)) / 2);
            wide[bits] = side ? nextafterf(tie, (float)side * INFINITY) : tie;
        }
        wide[infinity] = 0x1.fffffep127F;
        kernels->narrow(type, infinity + 1, wide, narrowed);
        for (int bits = 0; bits < infinity; bits++)
            CHECK_EQUAL(narrowed[bits], bits + (side > 0 || (side == 0 && bits % 2)));
        CHECK_EQUAL(narrowed[infinity], infinity);
    }
}

static void check_conversions(kernel_table kernels)
{
    check_16_bit_type(kernels, SHERD_F16, 0x7c00);
    check_16_bit_type(kernels, SHERD_BF16, 0x7f80);
}

static void every_16_bit_value_converts_exactly(void)
{
    for_each_isa(check_conversions);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(arithmetic_matches_libm),
        TEST_CASE(extremes_saturate_and_nan_survives),
        TEST_CASE(every_16_bit_value_converts_exactly),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
