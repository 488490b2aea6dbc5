/* Layer and RMS norms. A warp takes a row, and finds it in the cache on each pass after the first. */
#include "models/ops/cuda/device.cuh"

#define FOR_EACH(column, width)                                                                              \
    UNROLL_4 for (int64_t column = lane() * SPAN<access>; (column) < (width); (column) += WARP * SPAN<access>)

template <Access access> static __device__ Real<access> mean_of(const sherd_norm &norm, int64_t start)
{
    Real<access> sum = 0;
    FOR_EACH (column, norm.width) {
        Values<access> x = load<access>(norm.x, start + column);
        UNROLL
        for (int i = 0; i < SPAN<access>; i++)
            sum += x.at[i];
    }
    return warp_sum(sum) / static_cast<Real<access>>(norm.width);
}

template <Access access>
static __device__ Real<access> variance_of(const sherd_norm &norm, int64_t start, Real<access> mean)
{
    Real<access> sum = 0;
    FOR_EACH (column, norm.width) {
        Values<access> x = load<access>(norm.x, start + column);
        UNROLL
        for (int i = 0; i < SPAN<access>; i++)
            sum = fma(x.at[i] - mean, x.at[i] - mean, sum);
    }
    return warp_sum(sum) / static_cast<Real<access>>(norm.width);
}

template <Access access> static __global__ void normalise(const sherd_norm __grid_constant__ norm)
{
    int64_t row = thread_in_grid() / WARP, start = row * norm.width;
    if (row >= norm.rows)
        return;
    Real<access> mean = norm.centred ? mean_of<access>(norm, start) : 0;
    Real<access> scale =
        1 / sqrt(variance_of<access>(norm, start, mean) + static_cast<Real<access>>(norm.epsilon));
    if (lane() < 2)
        static_cast<Real<access> *>(norm.moments)[2 * row + lane()] = lane() ? scale : mean;
    FOR_EACH (column, norm.width) {
        Values<access> x = load<access>(norm.x, start + column), gain = load<access>(norm.gain, column),
                       y = load_if_present<access>(norm.bias, column);
        UNROLL
        for (int i = 0; i < SPAN<access>; i++)
            y.at[i] = fma((x.at[i] - mean) * scale, gain.at[i], y.at[i]);
        store(norm.y, start + column, y);
    }
}

cudaError_t sherd_cuda_norm(cudaStream_t stream, const sherd_norm *norm)
{
    Access access = access_for(norm->width, norm->x, norm->gain, norm->bias, norm->y);
    return launch_threads(INSTANCE_OR_DOUBLE(normalise, access), norm->rows * WARP, stream, *norm);
}

template <Access access> static __global__ void normalise_backward(const sherd_norm __grid_constant__ norm)
{
    int64_t row = thread_in_grid() / WARP, start = row * norm.width;
    if (row >= norm.rows)
        return;
    const Real<access> *moments = static_cast<const Real<access> *>(norm.moments);
    Real<access> mean = moments[2 * row], scale = moments[2 * row + 1];
    /* What flows back through the mean, and through the variance. */
    Real<access> shift = 0, tilt = 0;
    FOR_EACH (column, norm.width) {
        Values<access> x = load<access>(norm.x, start + column), dy = load<access>(norm.dy, start + column),
                       gain = load<access>(norm.gain, column);
        UNROLL
        for (int i = 0; i < SPAN<access>; i++) {
            shift = fma(dy.at[i], gain.at[i], shift);
            tilt = fma(dy.at[i] * gain.at[i], x.at[i] - mean, tilt);
        }
    }
    shift = norm.centred ? warp_sum(shift) / static_cast<Real<access>>(norm.width) : 0;
    tilt = warp_sum(tilt) * scale * scale / static_cast<Real<access>>(norm.width);
    FOR_EACH (column, norm.width) {
        Values<access> x = load<access>(norm.x, start + column), dy = load<access>(norm.dy, start + column),
                       gain = load<access>(norm.gain, column),
                       dx = load_if_present<access>(norm.base, start + column);
        UNROLL
        for (int i = 0; i < SPAN<access>; i++)
            dx.at[i] = fma(fma(mean - x.at[i], tilt, fma(dy.at[i], gain.at[i], -shift)), scale, dx.at[i]);
        store(norm.dx, start + column, dx);
    }
}

cudaError_t sherd_cuda_norm_backward(cudaStream_t stream, const sherd_norm *norm)
{
    Access access = access_for(norm->width, norm->x, norm->gain, norm->dy, norm->base, norm->dx);
    return launch_threads(INSTANCE_OR_DOUBLE(normalise_backward, access), norm->rows * WARP, stream, *norm);
}
