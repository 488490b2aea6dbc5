/* Pooling and upsampling. */
#include "models/ops/cpu/cpu.h"
#include "models/ops/windows.h"

static int64_t elements_of(const struct sherd_resampling *how)
{
    return how->planes * sherd_max(input_cells(how->axes), output_cells(how->axes));
}

static void resample_plane(const struct sherd_processor *cpu, const void *arguments, int64_t plane)
{
    const struct sherd_resampling *how = arguments;
    cpu->kernels->resample(how, element_of(how->x, plane * input_cells(how->axes)),
                           element_of(how->y, plane * output_cells(how->axes)));
}

int sherd_cpu_resample(const struct sherd_processor *cpu, const struct sherd_resampling *resampling)
{
    share(cpu, elements_of(resampling), resampling->planes, resample_plane, resampling);
    return 0;
}

static void differentiate_plane(const struct sherd_processor *cpu, const void *arguments, int64_t plane)
{
    const struct sherd_resampling *how = arguments;
    int64_t cells = input_cells(how->axes), first = plane * cells;
    if (how->base.data)
        write_reals(cpu, how->dx, first, cells, element_of(how->base, first));
    else
        memset(row_of((struct sherd_matrix){how->dx.data, how->dx.type, cells}, plane), 0,
               (size_t)(cells * cpu->kernels->size));
    cpu->kernels->resample_backward(how, element_of(how->x, first),
                                    element_of(how->dy, plane * output_cells(how->axes)),
                                    element_of(how->dx, first));
}

int sherd_cpu_resample_backward(const struct sherd_processor *cpu, const struct sherd_resampling *resampling)
{
    share(cpu, elements_of(resampling), resampling->planes, differentiate_plane, resampling);
    return 0;
}
