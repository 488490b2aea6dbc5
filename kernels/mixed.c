/* Operations on mixed types, composed from the per-type loops one cache-resident block at a time. */
#include <math.h>
#include <string.h>

#include "base/arith.h"
#include "kernels/kernels.h"

static const struct sherd_block_buffer zeros;

void sherd_convert(const struct sherd_kernels *kernels, void *to, int to_type, const void *from,
                   int from_type, int64_t count)
{
    if (to_type == from_type) {
        memcpy(to, from, (size_t)(count * sherd_type_size(to_type)));
    } else if (to_type == SHERD_F32) {
        kernels->to_f32(to, from, from_type, count);
    } else if (from_type == SHERD_F32) {
        kernels->from_f32(to, to_type, from, count);
    } else {
        struct sherd_block_buffer between;
        for (int64_t i = 0; i < count; i += SHERD_BLOCK) {
            int64_t part = sherd_min(SHERD_BLOCK, count - i);
            kernels->to_f32(between.f32, (const char *)from + i * sherd_type_size(from_type), from_type,
                            part);
            kernels->from_f32((char *)to + i * sherd_type_size(to_type), to_type, between.f32, part);
        }
    }
}

const void *sherd_block_as(const struct sherd_kernels *kernels, int type, const void *values, int values_type,
                           int64_t count, struct sherd_block_buffer *buffer)
{
    if (!values)
        return &zeros;
    if (type == values_type)
        return values;
    sherd_convert(kernels, buffer, type, values, values_type, count);
    return buffer;
}

void sherd_block_draw(const struct sherd_kernels *kernels, double *values, struct sherd_distribution from,
                      int64_t first, int64_t count)
{
    if (from.kind == SHERD_DRAW_CONSTANT)
        for (int64_t i = 0; i < count; i++)
            values[i] = from.scale;
    else
        (from.kind == SHERD_DRAW_NORMAL ? kernels->normal : kernels->uniform)(values, from.key, first, count,
                                                                              from.scale);
}

double sherd_block_squares(const struct sherd_kernels *kernels, const void *values, int type, int64_t count)
{
    struct sherd_block_buffer buffer;
    int real = type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    return sherd_arithmetic(kernels, real)
        ->squares(sherd_block_as(kernels, real, values, type, count, &buffer), count);
}

bool sherd_all_finite(const struct sherd_kernels *kernels, const void *values, int type, int64_t count)
{
    for (int64_t first = 0; first < count; first += SHERD_BLOCK) {
        const char *block = (const char *)values + first * sherd_type_size(type);
        int64_t part = sherd_min(SHERD_BLOCK, count - first);
        if (isfinite(sherd_block_squares(kernels, block, type, part)))
            continue;
        /* Perhaps only the squares have overflowed. */
        struct sherd_block_buffer wide;
        sherd_convert(kernels, &wide, SHERD_F64, block, type, part);
        for (int64_t i = 0; i < part; i++)
            if (!isfinite(wide.f64[i]))
                return false;
    }
    return true;
}

double sherd_block_add(const struct sherd_kernels *kernels, void *sum, int sum_type, bool fresh,
                       const void *term, int term_type, double weight, int64_t count)
{
    struct sherd_block_buffer wide_sum, wide_term;
    int real = sum_type == SHERD_F64 || term_type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    const struct sherd_arithmetic *arithmetic = sherd_arithmetic(kernels, real);
    const void *old = sherd_block_as(kernels, real, fresh ? NULL : sum, sum_type, count, &wide_sum);
    term = sherd_block_as(kernels, real, term, term_type, count, &wide_term);
    if (sum_type == real)
        return arithmetic->add(sum, old, term, weight, count);

    arithmetic->add(&wide_sum, old, term, weight, count);
    sherd_convert(kernels, sum, sum_type, &wide_sum, real, count);
    return sherd_block_squares(kernels, sum, sum_type, count);
}
