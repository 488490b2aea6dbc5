/* Pooling and upsampling. Each thread makes one element, so the backward pass looks for the windows that
   contain its own. */
#include "models/ops/cuda/fields.cuh"

/* Its index in x, or -1. */
template <Access access> static __device__ int64_t find_maximum(const sherd_resampling &how, Cell result)
{
    int64_t start = result.plane * input_cells(how.axes), found = -1;
    Real<access> best = 0;
    each_tap(how.axes, result, [&](int64_t, int64_t source) {
        Real<access> value = get<access>(how.x, start + source);
        if (found < 0 || value > best || isnan(value)) {
            best = value;
            found = start + source;
        }
    });
    return found;
}

template <Access access> static __device__ Real<access> divisor_of(const sherd_resampling &how, Cell result)
{
    return static_cast<Real<access>>(cells_averaged(how.method, &how.axes[0], result.z) *
                                     cells_averaged(how.method, &how.axes[1], result.y) *
                                     cells_averaged(how.method, &how.axes[2], result.x));
}

template <Access access> static __global__ void resample(const sherd_resampling __grid_constant__ how)
{
    const sherd_window *axes = how.axes;
    int64_t index = thread_in_grid();
    if (index >= how.planes * output_cells(axes))
        return;
    Cell cell = output_cell(axes, index);
    Real<access> y = 0;
    if (how.method == SHERD_MAX_POOL) {
        int64_t source = find_maximum<access>(how, cell);
        y = source < 0 ? -INFINITY : get<access>(how.x, source);
    } else if (how.method == SHERD_NEAREST) {
        y = get<access>(how.x,
                        input_index(axes, {cell.plane, nearest_cell(&axes[0], cell.z),
                                           nearest_cell(&axes[1], cell.y), nearest_cell(&axes[2], cell.x)}));
    } else {
        each_tap(axes, cell, [&](int64_t, int64_t source) {
            y += get<access>(how.x, cell.plane * input_cells(axes) + source);
        });
        y /= divisor_of<access>(how, cell);
    }
    put<access>(how.y, index, y);
}

cudaError_t sherd_cuda_resample(cudaStream_t stream, const sherd_resampling *resampling)
{
    return launch_threads(INSTANCE_FOR(resample, resampling->y),
                          resampling->planes * output_cells(resampling->axes), stream, *resampling);
}

struct Range {
    int64_t first, end;
};

/* The cells of the result that may depend on that cell of x. */
static __device__ __forceinline__ Range users_of(sherd_resampler method, const sherd_window &axis,
                                                 int64_t cell)
{
    if (method == SHERD_NEAREST)
        return {(cell * axis.output + axis.input - 1) / axis.input,
                ((cell + 1) * axis.output + axis.input - 1) / axis.input};
    int64_t beyond = cell + axis.padding - window_span(&axis), end = (cell + axis.padding) / axis.stride + 1;
    return {beyond < 0 ? 0 : beyond / axis.stride + 1, end < axis.output ? end : axis.output};
}

template <Access access>
static __global__ void resample_backward(const sherd_resampling __grid_constant__ how)
{
    const sherd_window *axes = how.axes;
    int64_t index = thread_in_grid();
    if (index >= how.planes * input_cells(axes))
        return;
    Cell cell = input_cell(axes, index);
    Range layers = users_of(how.method, axes[0], cell.z), lines = users_of(how.method, axes[1], cell.y),
          columns = users_of(how.method, axes[2], cell.x);
    Real<access> sum = get_or<access>(how.base, index, 0);
    for (cell.z = layers.first; cell.z < layers.end; cell.z++)
        for (cell.y = lines.first; cell.y < lines.end; cell.y++)
            for (cell.x = columns.first; cell.x < columns.end; cell.x++) {
                Real<access> dy = get<access>(how.dy, output_index(axes, cell));
                if (how.method == SHERD_MAX_POOL)
                    sum += find_maximum<access>(how, cell) == index ? dy : 0;
                else
                    sum += how.method == SHERD_NEAREST ? dy : dy / divisor_of<access>(how, cell);
            }
    put<access>(how.dx, index, sum);
}

cudaError_t sherd_cuda_resample_backward(cudaStream_t stream, const sherd_resampling *resampling)
{
    return launch_threads(INSTANCE_FOR(resample_backward, resampling->dx),
                          resampling->planes * input_cells(resampling->axes), stream, *resampling);
}
