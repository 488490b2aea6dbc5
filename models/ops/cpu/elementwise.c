/* Sums, scaling, activation functions and rotary positions. */
#include "models/ops/cpu/cpu.h"

/* An operation of several loops takes so few elements through them that they stay in the first-level cache.
 */
enum { BLOCK = 1024 };

static int64_t blocks_in(int64_t count)
{
    return sherd_ceil_div(count, BLOCK);
}

static struct sherd_processor in_fp64(const struct sherd_processor *cpu)
{
    struct sherd_processor wide = *cpu;
    wide.kernels = cpu->kernels->fp64;
    return wide;
}

/* ---- Sums ---- */

static void sum_block(const struct sherd_processor *cpu, const void *arguments, int64_t block)
{
    static const double zeros[BLOCK];
    const struct sherd_sum *sum = arguments;
    double rooms[2][BLOCK];
    int64_t first = block * BLOCK, count = sherd_min(BLOCK, sum->count - first);
    const void *a = sum->a.data ? read_reals(cpu, sum->a, first, count, rooms[0]) : zeros;
    const void *b = sum->b.data ? read_reals(cpu, sum->b, first, count, rooms[1]) : zeros;
    void *y = place_for(cpu, sum->y, first, rooms[0]);
    cpu->kernels->add(count, a, b, y);
    write_reals(cpu, sum->y, first, count, y);
}

int sherd_cpu_sum(const struct sherd_processor *cpu, const struct sherd_sum *sum)
{
    bool has_fp64 = sum->a.type == SHERD_F64 || sum->b.type == SHERD_F64 || sum->y.type == SHERD_F64;
    struct sherd_processor own = has_fp64 ? in_fp64(cpu) : *cpu;
    share(&own, sum->count, blocks_in(sum->count), sum_block, sum);
    return 0;
}

static void *element_in(struct sherd_matrix array, int64_t row, int64_t column)
{
    return element_of(array, row * array.stride + column);
}

static void combine_block(const struct sherd_processor *cpu, const void *arguments, int64_t block)
{
    const struct sherd_combination *of = arguments;
    double product[BLOCK];
    int64_t row = block / blocks_in(of->columns), first = block % blocks_in(of->columns) * BLOCK;
    int64_t count = sherd_min(BLOCK, of->columns - first);
    const void *a = element_in(of->a, row, first);
    if (of->b.data)
        cpu->kernels->multiply(count, a, element_in(of->b, row, first), product);
    cpu->kernels->affine(count, of->b.data ? product : a, 0, of->scale, of->shift,
                         element_in(of->base, row, first), element_in(of->y, row, first));
}

int sherd_cpu_combine(const struct sherd_processor *cpu, const struct sherd_combination *combination)
{
    share(cpu, combination->rows * combination->columns, combination->rows * blocks_in(combination->columns),
          combine_block, combination);
    return 0;
}

/* ---- Scaling ---- */

static void scale_block(const struct sherd_processor *cpu, const void *arguments, int64_t block)
{
    const struct sherd_scaling *of = arguments;
    double room[BLOCK];
    int64_t first = block * BLOCK, count = sherd_min(BLOCK, of->samples * of->channels * of->cells - first);
    const double *x = read_reals(cpu, of->x, first, count, room);
    double *y = place_for(cpu, of->y, first, room);
    int64_t channel = first / of->cells % of->channels, end = of->cells - first % of->cells;
    for (int64_t i = 0; i < count; end += of->cells) {
        double before = of->before ? of->before[channel] : 0, after = of->after ? of->after[channel] : 0;
        double scale = of->scales ? of->scales[channel] : 1;
        for (; i < sherd_min(end, count); i++)
            y[i] = (x[i] - before) * scale + after;
        channel = channel + 1 < of->channels ? channel + 1 : 0;
    }
    write_reals(cpu, of->y, first, count, y);
}

int sherd_cpu_scale(const struct sherd_processor *cpu, const struct sherd_scaling *scaling)
{
    struct sherd_processor wide = in_fp64(cpu);
    int64_t count = scaling->samples * scaling->channels * scaling->cells;
    share(&wide, count, blocks_in(count), scale_block, scaling);
    return 0;
}

/* ---- Activation functions ---- */

static void activate_block(const struct sherd_processor *cpu, const void *arguments, int64_t block)
{
    const struct sherd_nonlinearity *on = arguments;
    int64_t first = block * BLOCK, count = sherd_min(BLOCK, on->count - first);
    void *y = element_of(on->y, first);
    cpu->kernels->activate(on->function, on->parameter, count, element_of(on->x, first), y);
    if (on->factor.data)
        cpu->kernels->multiply(count, y, element_of(on->factor, first), y);
}

int sherd_cpu_activate(const struct sherd_processor *cpu, const struct sherd_nonlinearity *nonlinearity)
{
    share(cpu, nonlinearity->count, blocks_in(nonlinearity->count), activate_block, nonlinearity);
    return 0;
}

static void differentiate_block(const struct sherd_processor *cpu, const void *arguments, int64_t block)
{
    const struct sherd_nonlinearity *on = arguments;
    const struct sherd_model_kernels *kernels = cpu->kernels;
    int64_t first = block * BLOCK, count = sherd_min(BLOCK, on->count - first);
    const void *x = element_of(on->x, first), *dy = element_of(on->dy, first);
    void *dx = element_of(on->dx, first), *dfactor = element_of(on->dfactor, first);
    kernels->activate_backward(on->function, on->parameter, count, x, dy, dx);
    if (!on->factor.data)
        return;
    kernels->multiply(count, dx, element_of(on->factor, first), dx);
    kernels->activate(on->function, on->parameter, count, x, dfactor);
    kernels->multiply(count, dfactor, dy, dfactor);
}

int sherd_cpu_activate_backward(const struct sherd_processor *cpu,
                                const struct sherd_nonlinearity *nonlinearity)
{
    share(cpu, nonlinearity->count, blocks_in(nonlinearity->count), differentiate_block, nonlinearity);
    return 0;
}

/* ---- Rotary positions ---- */

int sherd_cpu_rotate(const struct sherd_processor *cpu, const struct sherd_rotation *rotation)
{
    int64_t depth = rotation->depth, width = rotation->heads * depth;
    AMONG(threads_for(cpu, rotation->rows * width))
    for (int64_t row = 0; row < rotation->rows; row++)
        for (int64_t first = row * width; first < (row + 1) * width; first += depth)
            cpu->kernels->rotate(depth / 2, rotation->table + row % rotation->length * depth,
                                 rotation->back ? -1 : 1, element_of(rotation->x, first),
                                 element_of(rotation->y, first));
    return 0;
}
