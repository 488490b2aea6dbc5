/* Layer and RMS norms. */
#include "models/ops/cpu/cpu.h"

struct rows {
    const struct sherd_norm *norm;
    const void *gain, *bias; /* as reals */
    void *dgain;
    int parts;
};

static void *element_in(const struct sherd_norm *norm, struct sherd_matrix activations, int64_t row,
                        int64_t column)
{
    return element_of(activations, row * norm->width + column);
}

static void *moments_of(const struct sherd_processor *cpu, const struct sherd_norm *norm, int64_t row)
{
    return (char *)norm->moments + 2 * row * cpu->kernels->size;
}

/* Room for one of two vectors, which only 16 bits need. */
static void *room_for(const struct sherd_processor *cpu, const struct sherd_norm *norm, int vector)
{
    return norm->gain.type == cpu->kernels->type ? NULL : (float *)cpu->workspace + vector * norm->width;
}

static void normalise_row(const struct sherd_processor *cpu, const void *arguments, int64_t row)
{
    const struct rows *rows = arguments;
    const struct sherd_norm *norm = rows->norm;
    cpu->kernels->norm(norm->width, norm->centred, element_in(norm, norm->x, row, 0), rows->gain, rows->bias,
                       norm->epsilon, element_in(norm, norm->y, row, 0), moments_of(cpu, norm, row));
}

int sherd_cpu_norm(const struct sherd_processor *cpu, const struct sherd_norm *norm)
{
    struct rows rows = {norm, .gain = read_reals(cpu, norm->gain, 0, norm->width, room_for(cpu, norm, 0))};
    if (norm->bias.data)
        rows.bias = read_reals(cpu, norm->bias, 0, norm->width, room_for(cpu, norm, 1));
    share(cpu, norm->rows * norm->width, norm->rows, normalise_row, &rows);
    return 0;
}

static void differentiate_row(const struct sherd_processor *cpu, const void *arguments, int64_t row)
{
    const struct rows *rows = arguments;
    const struct sherd_norm *norm = rows->norm;
    void *dx = element_in(norm, norm->dx, row, 0);
    cpu->kernels->norm_backward(norm->width, norm->centred, element_in(norm, norm->x, row, 0),
                                moments_of(cpu, norm, row), rows->gain, element_in(norm, norm->dy, row, 0),
                                dx);
    if (norm->base.data)
        cpu->kernels->add(norm->width, dx, element_in(norm, norm->base, row, 0), dx);
}

/* Threads divide the columns, so each sum takes its rows in order. */
static void differentiate_gain(const struct sherd_processor *cpu, const void *arguments, int64_t part)
{
    const struct rows *rows = arguments;
    const struct sherd_norm *norm = rows->norm;
    int64_t first = start_of_part(norm->width, (int)part, rows->parts);
    int64_t count = start_of_part(norm->width, (int)part + 1, rows->parts) - first;
    for (int64_t row = 0; row < norm->rows; row++)
        cpu->kernels->gain_gradient(count, element_in(norm, norm->x, row, first), moments_of(cpu, norm, row),
                                    element_in(norm, norm->dy, row, first),
                                    (char *)rows->dgain + first * cpu->kernels->size);
}

int sherd_cpu_norm_backward(const struct sherd_processor *cpu, const struct sherd_norm *norm)
{
    int64_t width = norm->width, elements = norm->rows * width;
    struct rows rows = {norm, .parts = threads_for(cpu, elements)};
    if (norm->dx.data) {
        rows.gain = read_reals(cpu, norm->gain, 0, width, room_for(cpu, norm, 0));
        share(cpu, elements, norm->rows, differentiate_row, &rows);
    }
    if (norm->dgain.data) {
        rows.dgain = start_sum(cpu, norm->dgain, 0, width, false, room_for(cpu, norm, 0));
        share(cpu, elements, rows.parts, differentiate_gain, &rows);
        write_reals(cpu, norm->dgain, 0, width, rows.dgain);
    }
    if (!norm->dbias.data)
        return 0;
    return sherd_cpu_column_sums(cpu, &(struct sherd_column_sums){.rows = norm->rows,
                                                                  .columns = width,
                                                                  .x = {norm->dy.data, norm->dy.type, width},
                                                                  .sums = norm->dbias});
}
