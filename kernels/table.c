/* One instruction set's struct sherd_kernels, and its loops that have no `real` type. */
#include "kernels/half.h"
#include "kernels/isa.h"
#include "kernels/random.h"

// NOLINTBEGIN(bugprone-branch-clone): clang-tidy 14 does not look inside OpenMP loops
static void to_f32(float *to, const void *from, int from_type, int64_t count)
{
    const double *wide = from;
    const uint16_t *half = from;
    if (from_type == SHERD_F64) {
        SHERD_SIMD
        for (int64_t i = 0; i < count; i++)
            to[i] = (float)wide[i];
    } else if (from_type == SHERD_BF16) {
        SHERD_SIMD
        for (int64_t i = 0; i < count; i++)
            to[i] = widen_bf16(half[i]);
    } else {
        SHERD_SIMD
        for (int64_t i = 0; i < count; i++)
            to[i] = widen_f16(half[i]);
    }
}

static void from_f32(void *to, int to_type, const float *from, int64_t count)
{
    double *wide = to;
    uint16_t *half = to;
    if (to_type == SHERD_F64) {
        SHERD_SIMD
        for (int64_t i = 0; i < count; i++)
            wide[i] = from[i];
    } else if (to_type == SHERD_BF16) {
        SHERD_SIMD
        for (int64_t i = 0; i < count; i++)
            half[i] = round_to_bf16(from[i]);
    } else {
        SHERD_SIMD
        for (int64_t i = 0; i < count; i++)
            half[i] = round_to_f16(from[i]);
    }
}
// NOLINTEND(bugprone-branch-clone)

static void to_bf16_at_random(void *to, const float *from, uint32_t counter, int field, int64_t count)
{
    uint16_t *half = to;
    SHERD_SIMD
    for (int64_t i = 0; i < count; i++)
        half[i] = round_to_bf16_at_random(from[i], random_draw(counter + (uint32_t)i), field);
}

static void normal(double *values, uint64_t key, int64_t first, int64_t count, double scale)
{
    SHERD_SIMD
    for (int64_t i = 0; i < count; i++)
        values[i] = scale * random_normal(key, first + i);
}

static void uniform(double *values, uint64_t key, int64_t first, int64_t count, double scale)
{
    SHERD_SIMD
    for (int64_t i = 0; i < count; i++)
        values[i] = scale * random_uniform(key, first + i);
}

const struct sherd_kernels SHERD_TABLE(sherd_kernels) = {
    .isa = SHERD_ISA_TEXT(SHERD_ISA),
    .f32 = &SHERD_TABLE(sherd_f32),
    .f64 = &SHERD_TABLE(sherd_f64),
    .to_f32 = to_f32,
    .from_f32 = from_f32,
    .to_bf16_at_random = to_bf16_at_random,
    .normal = normal,
    .uniform = uniform,
};
