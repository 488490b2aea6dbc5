/* The CPU's operations. They compute in fp32, so 16-bit weights and their gradients pass through the
   workspace. */
#ifndef SHERD_MODELS_OPS_CPU_CPU_H
#define SHERD_MODELS_OPS_CPU_CPU_H

#include <string.h>

#include "models/ops/cpu/kernels.h"
#include "models/ops/ops.h"
#include "models/support.h"

/* Attention takes this many queries at a time. */
enum { SHERD_CPU_BAND = 64 };

int sherd_cpu_sum(const struct sherd_processor *cpu, const struct sherd_sum *sum);
int sherd_cpu_product(const struct sherd_processor *cpu, const struct sherd_product *product);
int sherd_cpu_column_sums(const struct sherd_processor *cpu, const struct sherd_column_sums *sums);
int sherd_cpu_norm(const struct sherd_processor *cpu, const struct sherd_norm *norm);
int sherd_cpu_norm_backward(const struct sherd_processor *cpu, const struct sherd_norm *norm);
int sherd_cpu_activate(const struct sherd_processor *cpu, const struct sherd_nonlinearity *nonlinearity);
int sherd_cpu_activate_backward(const struct sherd_processor *cpu,
                                const struct sherd_nonlinearity *nonlinearity);
int sherd_cpu_rotate(const struct sherd_processor *cpu, const struct sherd_rotation *rotation);
int sherd_cpu_attend(const struct sherd_processor *cpu, const struct sherd_attention *attention);
int sherd_cpu_attend_backward(const struct sherd_processor *cpu, const struct sherd_attention *attention);
int sherd_cpu_embed(const struct sherd_processor *cpu, const struct sherd_embedding *embedding);
int sherd_cpu_embed_backward(const struct sherd_processor *cpu, const struct sherd_embedding *embedding);
int sherd_cpu_fold_logits(const struct sherd_processor *cpu, const struct sherd_logits *logits);
int sherd_cpu_logits_backward(const struct sherd_processor *cpu, const struct sherd_logits *logits);
int sherd_cpu_compare(const struct sherd_processor *cpu, const struct sherd_comparison *comparison);

/* Starting threads takes longer than a loop over a few elements. */
static inline int threads_for(const struct sherd_processor *cpu, int64_t elements)
{
    return elements < 1 << 13 ? 1 : cpu->threads;
}

static inline float *row_of(struct sherd_matrix activations, int64_t row)
{
    return (float *)activations.data + row * activations.stride;
}

/* `count` elements from `first` as fp32: where they lie, or widened in `room`. */
static inline const float *read_floats(const struct sherd_processor *cpu, struct sherd_matrix array,
                                       int64_t first, int64_t count, float *room)
{
    if (array.type == SHERD_F32)
        return (const float *)array.data + first;
    cpu->kernels->widen(array.type, count, (const uint16_t *)array.data + first, room);
    return room;
}

/* Where to compute the elements from `first`; write_floats then puts them in their place. */
static inline float *place_for(struct sherd_matrix array, int64_t first, float *room)
{
    return array.type == SHERD_F32 ? (float *)array.data + first : room;
}

static inline void write_floats(const struct sherd_processor *cpu, struct sherd_matrix array, int64_t first,
                                int64_t count, const float *values)
{
    if (array.type != SHERD_F32)
        cpu->kernels->narrow(array.type, count, values, (uint16_t *)array.data + first);
    else if (values != (float *)array.data + first)
        memcpy((float *)array.data + first, values, (size_t)count * sizeof *values);
}

/* As place_for, for a sum that starts from the present elements if `add`, and otherwise from 0. */
static inline float *start_sum(const struct sherd_processor *cpu, struct sherd_matrix array, int64_t first,
                               int64_t count, bool add, float *room)
{
    float *sum = place_for(array, first, room);
    if (add)
        read_floats(cpu, array, first, count, sum);
    else
        memset(sum, 0, (size_t)count * sizeof *sum);
    return sum;
}

#endif
