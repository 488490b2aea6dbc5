/* The CPU's operations. They compute in the reals of their kernels, fp32 or fp64, so 16-bit weights and their
   gradients pass through the workspace. */
#ifndef SHERD_MODELS_OPS_CPU_CPU_H
#define SHERD_MODELS_OPS_CPU_CPU_H

#include <string.h>

#include "base/types.h"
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
int sherd_cpu_combine(const struct sherd_processor *cpu, const struct sherd_combination *combination);
int sherd_cpu_scale(const struct sherd_processor *cpu, const struct sherd_scaling *scaling);
double sherd_cpu_convolution_bytes(const struct sherd_processor *cpu,
                                   const struct sherd_convolution_shape *shape);
int sherd_cpu_convolve(const struct sherd_processor *cpu, const struct sherd_convolution *convolution);
int sherd_cpu_convolve_backward(const struct sherd_processor *cpu,
                                const struct sherd_convolution *convolution);
int sherd_cpu_resample(const struct sherd_processor *cpu, const struct sherd_resampling *resampling);
int sherd_cpu_resample_backward(const struct sherd_processor *cpu, const struct sherd_resampling *resampling);
int sherd_cpu_group_norm(const struct sherd_processor *cpu, const struct sherd_group_norm *norm);
int sherd_cpu_group_norm_backward(const struct sherd_processor *cpu, const struct sherd_group_norm *norm);
int sherd_cpu_score(const struct sherd_processor *cpu, const struct sherd_score *score);

/* ---- Threads ---- */

/* Starting threads takes longer than a loop over a few elements. */
static inline int threads_for(const struct sherd_processor *cpu, int64_t elements)
{
    return elements < 1 << 13 ? 1 : cpu->threads;
}

/* Calls `task` with each index below `count`, for work on that many elements in all. One thread stays out of
   OpenMP, which allocates a team even for one. */
static inline void share(const struct sherd_processor *cpu, int64_t elements, int64_t count,
                         void (*task)(const struct sherd_processor *cpu, const void *arguments,
                                      int64_t index),
                         const void *arguments)
{
    if (count > 1 && threads_for(cpu, elements) > 1) {
        AMONG(cpu->threads)
        for (int64_t index = 0; index < count; index++)
            task(cpu, arguments, index);
        return;
    }
    for (int64_t index = 0; index < count; index++)
        task(cpu, arguments, index);
}

/* ---- Arrays ---- */

/* NULL for an absent array. */
static inline void *element_of(struct sherd_matrix array, int64_t index)
{
    return array.data ? (char *)array.data + index * sherd_type_size(array.type) : NULL;
}

static inline void *row_of(struct sherd_matrix array, int64_t row)
{
    return (char *)array.data + row * array.stride * sherd_type_size(array.type);
}

static inline double value_or(const struct sherd_processor *cpu, struct sherd_matrix array, int64_t index,
                              double if_absent)
{
    double value = if_absent;
    if (array.data)
        cpu->kernels->fp64->load(array.type, 1, element_of(array, index), &value);
    return value;
}

static inline void set_value(const struct sherd_processor *cpu, struct sherd_matrix array, int64_t index,
                             double value)
{
    cpu->kernels->fp64->store(array.type, 1, &value, element_of(array, index));
}

/* Where to compute the elements from `first`; write_reals then puts them in their place. */
static inline void *place_for(const struct sherd_processor *cpu, struct sherd_matrix array, int64_t first,
                              void *room)
{
    return array.type == cpu->kernels->type ? (char *)array.data + first * cpu->kernels->size : room;
}

/* `count` elements from `first` as reals: where they lie, or converted in `room`. */
static inline const void *read_reals(const struct sherd_processor *cpu, struct sherd_matrix array,
                                     int64_t first, int64_t count, void *room)
{
    if (array.type != cpu->kernels->type)
        cpu->kernels->load(array.type, count, element_of(array, first), room);
    return place_for(cpu, array, first, room);
}

static inline void write_reals(const struct sherd_processor *cpu, struct sherd_matrix array, int64_t first,
                               int64_t count, const void *reals)
{
    if (reals != element_of(array, first))
        cpu->kernels->store(array.type, count, reals, element_of(array, first));
}

/* As place_for, for a sum that starts from the present elements if `add`, and otherwise from 0. */
static inline void *start_sum(const struct sherd_processor *cpu, struct sherd_matrix array, int64_t first,
                              int64_t count, bool add, void *room)
{
    void *sum = place_for(cpu, array, first, room);
    if (add)
        read_reals(cpu, array, first, count, sum);
    else
        memset(sum, 0, (size_t)(count * cpu->kernels->size));
    return sum;
}

#endif
