/* Group norms. A task takes one group of one sample. */
#include <math.h>

#include "models/ops/cpu/cpu.h"

static void *plane_of(const struct sherd_group_norm *norm, struct sherd_matrix field, int64_t plane)
{
    return element_of(field, plane * norm->cells);
}

static void normalise_group(const struct sherd_processor *cpu, const void *arguments, int64_t group)
{
    const struct sherd_group_norm *norm = arguments;
    int64_t members = norm->channels / norm->groups, count = members * norm->cells;
    const void *x = plane_of(norm, norm->x, group * members);
    double mean = cpu->kernels->total(count, x) / (double)count;
    double scale = 1 / sqrt(cpu->kernels->covary(count, x, mean, x, mean) / (double)count + norm->epsilon);
    norm->moments[2 * group] = mean;
    norm->moments[2 * group + 1] = scale;
    for (int64_t plane = group * members; plane < (group + 1) * members; plane++)
        cpu->kernels->affine(norm->cells, plane_of(norm, norm->x, plane), mean,
                             scale * value_or(cpu, norm->gain, plane % norm->channels, 1),
                             value_or(cpu, norm->bias, plane % norm->channels, 0), NULL,
                             plane_of(norm, norm->y, plane));
}

int sherd_cpu_group_norm(const struct sherd_processor *cpu, const struct sherd_group_norm *norm)
{
    share(cpu, norm->samples * norm->channels * norm->cells, norm->samples * norm->groups, normalise_group,
          norm);
    return 0;
}

/* Leaves each plane's terms of dbias and dgain in the workspace. */
static void differentiate_group(const struct sherd_processor *cpu, const void *arguments, int64_t group)
{
    const struct sherd_group_norm *norm = arguments;
    const struct sherd_model_kernels *kernels = cpu->kernels;
    int64_t members = norm->channels / norm->groups, cells = norm->cells;
    double mean = norm->moments[2 * group], scale = norm->moments[2 * group + 1], *terms = cpu->workspace;
    /* What flows back through the mean, and through the variance. */
    double shift = 0, tilt = 0;
    for (int64_t plane = group * members; plane < (group + 1) * members; plane++) {
        const void *dy = plane_of(norm, norm->dy, plane);
        double part = value_or(cpu, norm->gain, plane % norm->channels, 1) / (double)(members * cells);
        terms[2 * plane] = kernels->total(cells, dy);
        terms[2 * plane + 1] = kernels->covary(cells, dy, 0, plane_of(norm, norm->x, plane), mean) * scale;
        shift += part * terms[2 * plane];
        tilt += part * terms[2 * plane + 1];
    }
    for (int64_t plane = group * members; norm->dx.data && plane < (group + 1) * members; plane++) {
        void *dx = plane_of(norm, norm->dx, plane);
        kernels->affine(cells, plane_of(norm, norm->x, plane), mean, -tilt * scale * scale, -shift * scale,
                        plane_of(norm, norm->base, plane), dx);
        kernels->affine(cells, plane_of(norm, norm->dy, plane), 0,
                        scale * value_or(cpu, norm->gain, plane % norm->channels, 1), 0, dx, dx);
    }
}

static void add_samples(const struct sherd_processor *cpu, const struct sherd_group_norm *norm,
                        const double *terms, struct sherd_matrix gradient)
{
    for (int64_t channel = 0; gradient.data && channel < norm->channels; channel++) {
        double sum = 0;
        for (int64_t sample = 0; sample < norm->samples; sample++)
            sum += terms[2 * (sample * norm->channels + channel)];
        set_value(cpu, gradient, channel, sum);
    }
}

int sherd_cpu_group_norm_backward(const struct sherd_processor *cpu, const struct sherd_group_norm *norm)
{
    const double *terms = cpu->workspace;
    int64_t planes = norm->samples * norm->channels;
    if (planes * 2 * (int64_t)sizeof *terms > cpu->workspace_bytes)
        return FAIL(SHERD_ERR_ARGUMENT, "a group norm is larger than its workspace was planned for");
    share(cpu, planes * norm->cells, norm->samples * norm->groups, differentiate_group, norm);
    add_samples(cpu, norm, terms, norm->dbias);
    add_samples(cpu, norm, terms + 1, norm->dgain);
    return 0;
}
