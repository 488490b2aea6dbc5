/* Group norms. A block sums one plane into the workspace, a thread combines the planes of a group or of a
   channel, and a last kernel goes through the elements. */
#include "models/ops/cuda/fields.cuh"

/* The workspace has one for each plane, and then one for each group. */
struct Pair {
    double first, second;
};

double sherd_cuda_planes_bytes(int64_t planes)
{
    return 2 * static_cast<double>(planes) * sizeof(Pair);
}

template <class Kernel>
static cudaError_t launch_planes(Kernel kernel, cudaStream_t stream, const sherd_group_norm &norm,
                                 Pair *pairs)
{
    return launch(kernel, static_cast<unsigned>(norm.samples * norm.channels), threads_for(norm.cells),
                  stream, norm, pairs);
}

#define FOR_EACH(i, norm)                                                                                    \
    for (int64_t i = blockIdx.x * (norm).cells + threadIdx.x; (i) < (blockIdx.x + 1) * (norm).cells;         \
         (i) += blockDim.x)

/* ---- Forward ---- */

/* Each plane's mean and variance. */
template <Access access>
static __global__ void measure_planes(const sherd_group_norm __grid_constant__ norm, Pair *planes)
{
    Real<access> sum = 0, squares = 0;
    FOR_EACH (i, norm)
        sum += get<access>(norm.x, i);
    double mean = block_sum(sum) / static_cast<double>(norm.cells);
    FOR_EACH (i, norm) {
        Real<access> deviation = get<access>(norm.x, i) - static_cast<Real<access>>(mean);
        squares = fma(deviation, deviation, squares);
    }
    double variance = block_sum(squares) / static_cast<double>(norm.cells);
    if (threadIdx.x == 0)
        planes[blockIdx.x] = {mean, variance};
}

static __global__ void measure_groups(const sherd_group_norm __grid_constant__ norm, Pair *planes)
{
    int64_t group = thread_in_grid(), members = norm.channels / norm.groups;
    if (group >= norm.samples * norm.groups)
        return;
    const Pair *own = planes + group * members;
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < members; i++)
        sum += own[i].first;
    double mean = sum / static_cast<double>(members);
    for (int64_t i = 0; i < members; i++)
        squares += own[i].second + (own[i].first - mean) * (own[i].first - mean);
    norm.moments[2 * group] = mean;
    norm.moments[2 * group + 1] = 1 / sqrt(squares / static_cast<double>(members) + norm.epsilon);
}

template <Access access>
static __device__ Real<access> standardised(const sherd_group_norm &norm, int64_t group, int64_t index)
{
    return (get<access>(norm.x, index) - static_cast<Real<access>>(norm.moments[2 * group])) *
           static_cast<Real<access>>(norm.moments[2 * group + 1]);
}

template <Access access> static __global__ void normalise(const sherd_group_norm __grid_constant__ norm)
{
    int64_t index = thread_in_grid(), plane = index / norm.cells, channel = plane % norm.channels;
    if (plane < norm.samples * norm.channels)
        put<access>(norm.y, index,
                    fma(standardised<access>(norm, plane / (norm.channels / norm.groups), index),
                        get_or<access>(norm.gain, channel, 1), get_or<access>(norm.bias, channel, 0)));
}

cudaError_t sherd_cuda_group_norm(cudaStream_t stream, const sherd_group_norm *norm, void *workspace)
{
    Pair *planes = static_cast<Pair *>(workspace);
    if (cudaError_t error = launch_planes(INSTANCE_FOR(measure_planes, norm->x), stream, *norm, planes))
        return error;
    if (cudaError_t error =
            launch_threads(measure_groups, norm->samples * norm->groups, stream, *norm, planes))
        return error;
    return launch_threads(INSTANCE_FOR(normalise, norm->x), norm->samples * norm->channels * norm->cells,
                          stream, *norm);
}

/* ---- Backward ---- */

/* Each plane's terms of dbias and dgain. */
template <Access access>
static __global__ void sum_planes(const sherd_group_norm __grid_constant__ norm, Pair *planes)
{
    int64_t group = blockIdx.x / (norm.channels / norm.groups);
    Real<access> sum = 0, moment = 0;
    FOR_EACH (i, norm) {
        Real<access> dy = get<access>(norm.dy, i);
        sum += dy;
        moment += norm.x.data ? dy * standardised<access>(norm, group, i) : 0;
    }
    Pair sums = {block_sum(sum), block_sum(moment)};
    if (threadIdx.x == 0)
        planes[blockIdx.x] = sums;
}

static __global__ void sum_channels(const sherd_group_norm __grid_constant__ norm, Pair *planes)
{
    int64_t channel = thread_in_grid();
    if (channel >= norm.channels)
        return;
    double dbias = 0, dgain = 0;
    for (int64_t sample = 0; sample < norm.samples; sample++) {
        dbias += planes[sample * norm.channels + channel].first;
        dgain += planes[sample * norm.channels + channel].second;
    }
    if (norm.dbias.data)
        put<DOUBLE>(norm.dbias, channel, dbias);
    if (norm.dgain.data)
        put<DOUBLE>(norm.dgain, channel, dgain);
}

/* What flows back through each group's mean, and through its variance. */
static __global__ void sum_groups(const sherd_group_norm __grid_constant__ norm, Pair *planes)
{
    int64_t group = thread_in_grid(), members = norm.channels / norm.groups;
    if (group >= norm.samples * norm.groups)
        return;
    Pair flow = {0, 0};
    for (int64_t plane = group * members; plane < (group + 1) * members; plane++) {
        double part =
            get_or<DOUBLE>(norm.gain, plane % norm.channels, 1) / static_cast<double>(members * norm.cells);
        flow = {flow.first + part * planes[plane].first, flow.second + part * planes[plane].second};
    }
    planes[norm.samples * norm.channels + group] = flow;
}

template <Access access>
static __global__ void normalise_backward(const sherd_group_norm __grid_constant__ norm, Pair *planes)
{
    using real = Real<access>;
    int64_t index = thread_in_grid(), plane = index / norm.cells,
            group = plane / (norm.channels / norm.groups);
    if (plane >= norm.samples * norm.channels)
        return;
    Pair flow = planes[norm.samples * norm.channels + group];
    real slope = get<access>(norm.dy, index) * get_or<access>(norm.gain, plane % norm.channels, 1) -
                 static_cast<real>(flow.first) -
                 standardised<access>(norm, group, index) * static_cast<real>(flow.second);
    put<access>(
        norm.dx, index,
        fma(slope, static_cast<real>(norm.moments[2 * group + 1]), get_or<access>(norm.base, index, 0)));
}

cudaError_t sherd_cuda_group_norm_backward(cudaStream_t stream, const sherd_group_norm *norm, void *workspace)
{
    Pair *planes = static_cast<Pair *>(workspace);
    cudaError_t error = launch_planes(INSTANCE_FOR(sum_planes, norm->dy), stream, *norm, planes);
    if (!error && (norm->dbias.data || norm->dgain.data))
        error = launch_threads(sum_channels, norm->channels, stream, *norm, planes);
    if (error || !norm->dx.data)
        return error;
    error = launch_threads(sum_groups, norm->samples * norm->groups, stream, *norm, planes);
    return error ? error
                 : launch_threads(INSTANCE_FOR(normalise_backward, norm->dy),
                                  norm->samples * norm->channels * norm->cells, stream, *norm, planes);
}
