/* Sums, activation functions and rotary positions. */
#include "models/ops/cpu/cpu.h"

/* An operation of several loops takes so few elements through them that they stay in the first-level cache.
 */
enum { BLOCK = 1024 };

int sherd_cpu_sum(const struct sherd_processor *cpu, const struct sherd_sum *sum)
{
    static const float zeros[BLOCK];
    AMONG(threads_for(cpu, sum->count))
    for (int64_t first = 0; first < sum->count; first += BLOCK) {
        float rooms[2][BLOCK];
        int64_t count = sherd_min(BLOCK, sum->count - first);
        const float *a = sum->a.data ? read_floats(cpu, sum->a, first, count, rooms[0]) : zeros;
        const float *b = sum->b.data ? read_floats(cpu, sum->b, first, count, rooms[1]) : zeros;
        float *y = place_for(sum->y, first, rooms[0]);
        cpu->kernels->add(count, a, b, y);
        write_floats(cpu, sum->y, first, count, y);
    }
    return 0;
}

static float *from(struct sherd_matrix activations, int64_t first)
{
    return (float *)activations.data + first;
}

int sherd_cpu_activate(const struct sherd_processor *cpu, const struct sherd_nonlinearity *nonlinearity)
{
    const struct sherd_model_kernels *kernels = cpu->kernels;
    AMONG(threads_for(cpu, nonlinearity->count))
    for (int64_t first = 0; first < nonlinearity->count; first += BLOCK) {
        int64_t count = sherd_min(BLOCK, nonlinearity->count - first);
        float *y = from(nonlinearity->y, first);
        kernels->activations[nonlinearity->function].forward(count, from(nonlinearity->x, first), y);
        if (nonlinearity->factor.data)
            kernels->multiply(count, y, from(nonlinearity->factor, first), y);
    }
    return 0;
}

int sherd_cpu_activate_backward(const struct sherd_processor *cpu,
                                const struct sherd_nonlinearity *nonlinearity)
{
    const struct sherd_model_kernels *kernels = cpu->kernels;
    AMONG(threads_for(cpu, nonlinearity->count))
    for (int64_t first = 0; first < nonlinearity->count; first += BLOCK) {
        int64_t count = sherd_min(BLOCK, nonlinearity->count - first);
        const float *x = from(nonlinearity->x, first), *dy = from(nonlinearity->dy, first);
        float *dx = from(nonlinearity->dx, first);
        kernels->activations[nonlinearity->function].backward(count, x, dy, dx);
        if (!nonlinearity->factor.data)
            continue;
        float *dfactor = from(nonlinearity->dfactor, first);
        kernels->multiply(count, dx, from(nonlinearity->factor, first), dx);
        kernels->activations[nonlinearity->function].forward(count, x, dfactor);
        kernels->multiply(count, dfactor, dy, dfactor);
    }
    return 0;
}

int sherd_cpu_rotate(const struct sherd_processor *cpu, const struct sherd_rotation *rotation)
{
    int64_t depth = rotation->depth, width = rotation->heads * depth;
    AMONG(threads_for(cpu, rotation->rows * width))
    for (int64_t row = 0; row < rotation->rows; row++)
        for (int64_t first = row * width; first < (row + 1) * width; first += depth)
            cpu->kernels->rotate(depth / 2, rotation->table + row % rotation->length * depth,
                                 rotation->back ? -1 : 1, from(rotation->x, first), from(rotation->y, first));
    return 0;
}
