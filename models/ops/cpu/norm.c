/* Layer and RMS norms. */
#include "models/ops/cpu/cpu.h"

static float *row_in(const struct sherd_norm *norm, struct sherd_matrix activations, int64_t row)
{
    return (float *)activations.data + row * norm->width;
}

/* Room for one of two vectors; fp32 needs none. */
static float *room_for(const struct sherd_processor *cpu, const struct sherd_norm *norm, int vector)
{
    return norm->gain.type == SHERD_F32 ? NULL : (float *)cpu->workspace + vector * norm->width;
}

int sherd_cpu_norm(const struct sherd_processor *cpu, const struct sherd_norm *norm)
{
    int64_t width = norm->width;
    const float *gain = read_floats(cpu, norm->gain, 0, width, room_for(cpu, norm, 0));
    const float *bias = norm->centred ? read_floats(cpu, norm->bias, 0, width, room_for(cpu, norm, 1)) : NULL;
    AMONG(threads_for(cpu, norm->rows * width))
    for (int64_t row = 0; row < norm->rows; row++)
        cpu->kernels->norm(width, row_in(norm, norm->x, row), gain, bias, norm->epsilon,
                           row_in(norm, norm->y, row), norm->moments + 2 * row);
    return 0;
}

static void differentiate_rows(const struct sherd_processor *cpu, const struct sherd_norm *norm)
{
    const float *gain = read_floats(cpu, norm->gain, 0, norm->width, room_for(cpu, norm, 0));
    AMONG(threads_for(cpu, norm->rows * norm->width))
    for (int64_t row = 0; row < norm->rows; row++) {
        float *dx = row_in(norm, norm->dx, row);
        cpu->kernels->norm_backward(norm->width, norm->centred, row_in(norm, norm->x, row),
                                    norm->moments + 2 * row, gain, row_in(norm, norm->dy, row), dx);
        if (norm->base.data)
            cpu->kernels->add(norm->width, dx, row_in(norm, norm->base, row), dx);
    }
}

/* Threads divide the columns, so each sum takes its rows in order. */
static void differentiate_gain(const struct sherd_processor *cpu, const struct sherd_norm *norm)
{
    float *dgain = start_sum(cpu, norm->dgain, 0, norm->width, false, room_for(cpu, norm, 0));
    int parts = threads_for(cpu, norm->rows * norm->width);
    AMONG(parts)
    for (int part = 0; part < parts; part++) {
        int64_t first = start_of_part(norm->width, part, parts);
        int64_t count = start_of_part(norm->width, part + 1, parts) - first;
        for (int64_t row = 0; row < norm->rows; row++)
            cpu->kernels->gain_gradient(count, row_in(norm, norm->x, row) + first, norm->moments + 2 * row,
                                        row_in(norm, norm->dy, row) + first, dgain + first);
    }
    write_floats(cpu, norm->dgain, 0, norm->width, dgain);
}

int sherd_cpu_norm_backward(const struct sherd_processor *cpu, const struct sherd_norm *norm)
{
    if (norm->dx.data)
        differentiate_rows(cpu, norm);
    if (norm->dgain.data)
        differentiate_gain(cpu, norm);
    if (!norm->dbias.data)
        return 0;
    return sherd_cpu_column_sums(cpu,
                                 &(struct sherd_column_sums){.rows = norm->rows,
                                                             .columns = norm->width,
                                                             .x = {norm->dy.data, SHERD_F32, norm->width},
                                                             .sums = norm->dbias});
}
