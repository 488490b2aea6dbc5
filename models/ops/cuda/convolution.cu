/* Convolutions without cuDNN, and the padding that cuDNN does not have. The first are plain sums, with a
   thread for each element of a field or a warp for each weight. */
#include "models/ops/cuda/fields.cuh"

static __host__ __device__ __forceinline__ int64_t input_count(const sherd_convolution_shape &shape)
{
    return shape.samples * shape.inputs * input_cells(shape.axes);
}

static __host__ __device__ __forceinline__ int64_t output_count(const sherd_convolution_shape &shape)
{
    return shape.samples * shape.outputs * output_cells(shape.axes);
}

/* ---- The passes ---- */

template <Access access>
static __device__ Real<access> start_of(const sherd_convolution_pass &pass, int64_t index, int64_t channel)
{
    return get_or<access>(pass.base, index, 0) + get_or<access>(pass.bias, channel, 0);
}

template <Access access> static __global__ void gather(const sherd_convolution_pass __grid_constant__ pass)
{
    const sherd_convolution_shape &shape = pass.shape;
    int64_t index = thread_in_grid(), members = shape.inputs / shape.groups;
    if (index >= output_count(shape))
        return;
    Cell cell = output_cell(shape.axes, index);
    int64_t channel = cell.plane % shape.outputs,
            first = cell.plane / (shape.outputs / shape.groups) * members;
    int64_t cells = input_cells(shape.axes), taps = window_taps(shape.axes);
    Real<access> sum = 0;
    each_tap(shape.axes, cell, [&](int64_t tap, int64_t source) {
        for (int64_t member = 0; member < members; member++)
            sum = fma(get<access>(pass.inputs, (first + member) * cells + source),
                      get<access>(pass.weights, (channel * members + member) * taps + tap), sum);
    });
    put<access>(pass.outputs, index, sum + start_of<access>(pass, index, channel));
}

/* The cell of the result whose window has that tap at `position`, or -1. */
static __device__ __forceinline__ int64_t window_with(const sherd_window &axis, int64_t position, int64_t tap)
{
    int64_t distance = position - tap_position(&axis, 0, tap), cell = distance / axis.stride;
    return distance >= 0 && distance % axis.stride == 0 && cell < axis.output ? cell : -1;
}

template <Access access> static __global__ void scatter(const sherd_convolution_pass __grid_constant__ pass)
{
    const sherd_convolution_shape &shape = pass.shape;
    const sherd_window *axes = shape.axes;
    int64_t index = thread_in_grid(), inputs = shape.inputs / shape.groups,
            outputs = shape.outputs / shape.groups;
    if (index >= input_count(shape))
        return;
    Cell cell = input_cell(axes, index);
    int64_t channel = cell.plane % shape.inputs, taps = window_taps(axes), cells = output_cells(axes);
    int64_t weight = (channel / inputs * outputs * inputs + channel % inputs) * taps;
    Real<access> sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        Cell of_tap = cell_of(tap, axes[0].taps, axes[1].taps, axes[2].taps);
        Cell source = {cell.plane / inputs * outputs, window_with(axes[0], cell.z, of_tap.z),
                       window_with(axes[1], cell.y, of_tap.y), window_with(axes[2], cell.x, of_tap.x)};
        if (source.z < 0 || source.y < 0 || source.x < 0)
            continue;
        for (int64_t member = 0; member < outputs; member++)
            sum = fma(get<access>(pass.outputs, output_index(axes, source) + member * cells),
                      get<access>(pass.weights, weight + member * inputs * taps + tap), sum);
    }
    put<access>(pass.inputs, index, sum + start_of<access>(pass, index, channel));
}

template <Access access> static __global__ void correlate(const sherd_convolution_pass __grid_constant__ pass)
{
    const sherd_convolution_shape &shape = pass.shape;
    const sherd_window *axes = shape.axes;
    int64_t weight = thread_in_grid() / WARP, members = shape.inputs / shape.groups;
    if (weight >= weight_count(&shape))
        return;
    Cell tap = cell_of(weight, axes[0].taps, axes[1].taps, axes[2].taps);
    int64_t output = tap.plane / members;
    int64_t input = output / (shape.outputs / shape.groups) * members + tap.plane % members;
    Real<access> sum = 0;
    for (int64_t i = lane(); i < shape.samples * output_cells(axes); i += WARP) {
        Cell cell = output_cell(axes, i);
        Cell source = {cell.plane * shape.inputs + input, tap_position(&axes[0], cell.z, tap.z),
                       tap_position(&axes[1], cell.y, tap.y), tap_position(&axes[2], cell.x, tap.x)};
        cell.plane = cell.plane * shape.outputs + output;
        if (source.z >= 0 && source.z < axes[0].input && source.y >= 0 && source.y < axes[1].input &&
            source.x >= 0 && source.x < axes[2].input)
            sum = fma(get<access>(pass.inputs, input_index(axes, source)),
                      get<access>(pass.outputs, output_index(axes, cell)), sum);
    }
    sum = warp_sum(sum);
    if (lane() == 0)
        put<access>(pass.weights, weight, sum);
}

cudaError_t sherd_cuda_convolve_directly(cudaStream_t stream, const sherd_convolution_pass *pass)
{
    if (pass->kind == SHERD_GATHER)
        return launch_threads(INSTANCE_FOR(gather, pass->inputs), output_count(pass->shape), stream, *pass);
    if (pass->kind == SHERD_SCATTER)
        return launch_threads(INSTANCE_FOR(scatter, pass->inputs), input_count(pass->shape), stream, *pass);
    return launch_threads(INSTANCE_FOR(correlate, pass->inputs), weight_count(&pass->shape) * WARP, stream,
                          *pass);
}

template <Access access> static __global__ void start(const sherd_convolution_pass __grid_constant__ pass)
{
    const sherd_convolution_shape &shape = pass.shape;
    bool gathers = pass.kind == SHERD_GATHER;
    int64_t index = thread_in_grid();
    int64_t channel = gathers ? index / output_cells(shape.axes) % shape.outputs
                              : index / input_cells(shape.axes) % shape.inputs;
    if (index < (gathers ? output_count(shape) : input_count(shape)))
        put<access>(gathers ? pass.outputs : pass.inputs, index, start_of<access>(pass, index, channel));
}

cudaError_t sherd_cuda_start_pass(cudaStream_t stream, const sherd_convolution_pass *pass)
{
    return launch_threads(INSTANCE_FOR(start, pass->inputs),
                          pass->kind == SHERD_GATHER ? output_count(pass->shape) : input_count(pass->shape),
                          stream, *pass);
}

/* ---- Padding ---- */

static __host__ __device__ __forceinline__ int64_t padded_count(const sherd_convolution_shape &shape)
{
    return shape.samples * shape.inputs * padded_size(&shape.axes[0]) * padded_size(&shape.axes[1]) *
           padded_size(&shape.axes[2]);
}

template <Access access>
static __global__ void pad(const sherd_convolution_pass __grid_constant__ pass, sherd_matrix padded)
{
    const sherd_window *axes = pass.shape.axes;
    int64_t index = thread_in_grid();
    if (index >= padded_count(pass.shape))
        return;
    Cell cell = cell_of(index, padded_size(&axes[0]), padded_size(&axes[1]), padded_size(&axes[2]));
    cell.z = cell_at(pass.shape.padding[0], cell.z - axes[0].padding, axes[0].input);
    cell.y = cell_at(pass.shape.padding[1], cell.y - axes[1].padding, axes[1].input);
    cell.x = cell_at(pass.shape.padding[2], cell.x - axes[2].padding, axes[2].input);
    put<access>(padded, index,
                cell.z < 0 || cell.y < 0 || cell.x < 0 ? 0
                                                       : get<access>(pass.inputs, input_index(axes, cell)));
}

cudaError_t sherd_cuda_pad(cudaStream_t stream, const sherd_convolution_pass *pass, sherd_matrix padded)
{
    return launch_threads(INSTANCE_FOR(pad, padded), padded_count(pass->shape), stream, *pass, padded);
}

/* Where the padded axis has that cell's value: in its place, and in each margin; or -1. */
static __device__ __forceinline__ int64_t copy_of(sherd_padding padding, const sherd_window &axis,
                                                  int64_t cell, int copy)
{
    int64_t before = padding == SHERD_PAD_CIRCULAR ? cell - axis.input : -cell;
    int64_t after = padding == SHERD_PAD_CIRCULAR ? cell + axis.input : 2 * (axis.input - 1) - cell;
    int64_t position = (copy == 0 ? cell : copy == 1 ? before : after) + axis.padding;
    bool is_copy =
        copy == 0 || (padding != SHERD_PAD_ZEROS && (copy == 1 ? before < 0 : after >= axis.input));
    return is_copy && position >= 0 && position < padded_size(&axis) ? position : -1;
}

template <Access access>
static __global__ void fold(const sherd_convolution_pass __grid_constant__ pass, sherd_matrix padded)
{
    const sherd_window *axes = pass.shape.axes;
    int64_t index = thread_in_grid();
    if (index >= input_count(pass.shape))
        return;
    Cell cell = input_cell(axes, index);
    Real<access> sum = start_of<access>(pass, index, cell.plane % pass.shape.inputs);
    for (int layer = 0; layer < 3; layer++)
        for (int line = 0; line < 3; line++) {
            int64_t z = copy_of(pass.shape.padding[0], axes[0], cell.z, layer);
            int64_t y = copy_of(pass.shape.padding[1], axes[1], cell.y, line);
            int64_t first = ((cell.plane * padded_size(&axes[0]) + z) * padded_size(&axes[1]) + y) *
                            padded_size(&axes[2]);
            for (int copy = 0; copy < 3 && z >= 0 && y >= 0; copy++) {
                int64_t x = copy_of(pass.shape.padding[2], axes[2], cell.x, copy);
                sum += x < 0 ? 0 : get<access>(padded, first + x);
            }
        }
    put<access>(pass.inputs, index, sum);
}

cudaError_t sherd_cuda_fold(cudaStream_t stream, const sherd_convolution_pass *pass, sherd_matrix padded)
{
    return launch_threads(INSTANCE_FOR(fold, padded), input_count(pass->shape), stream, *pass, padded);
}
