/* The two ends of a network, both in fp64: scaling, and the weighted losses. */
#include "models/ops/cuda/fields.cuh"
#include "models/ops/cuda/functions.cuh"

/* ---- Scaling ---- */

static __global__ void scale(const sherd_scaling __grid_constant__ of)
{
    int64_t index = thread_in_grid(), channel = index / of.cells % of.channels;
    if (index >= of.samples * of.channels * of.cells)
        return;
    double x = get<DOUBLE>(of.x, index) - (of.before ? of.before[channel] : 0);
    put<DOUBLE>(of.y, index, x * (of.scales ? of.scales[channel] : 1) + (of.after ? of.after[channel] : 0));
}

cudaError_t sherd_cuda_scale(cudaStream_t stream, const sherd_scaling *scaling)
{
    return launch_threads(scale, scaling->samples * scaling->channels * scaling->cells, stream, *scaling);
}

/* ---- Losses. Each block leaves its totals in the workspace, and one more adds those up. ---- */

struct Totals {
    double loss, weight;
};

static __device__ __forceinline__ int64_t threads_in_grid()
{
    return static_cast<int64_t>(gridDim.x) * blockDim.x;
}

static __device__ Totals score_values(const sherd_score &of)
{
    Totals totals = {0, 0};
    for (int64_t i = thread_in_grid(); i < of.samples * of.channels * of.cells; i += threads_in_grid()) {
        double weight = get_or<DOUBLE>(of.weights, i, 1);
        double error = weight == 0 ? 0 : get<DOUBLE>(of.outputs, i) - get<DOUBLE>(of.targets, i);
        totals = {totals.loss + weight * loss_of(of.loss, of.delta, error), totals.weight + weight};
        if (of.slopes.data)
            put<DOUBLE>(of.slopes, i, of.factor * weight * loss_slope(of.loss, of.delta, error));
    }
    return totals;
}

/* Neighbouring threads take neighbouring cells. Without a grid, a warp shares the classes of a sample. */
static __host__ __device__ __forceinline__ int lanes_per_cell(const sherd_score &of)
{
    return of.cells == 1 && of.channels > PACK ? WARP : 1;
}

static __device__ __forceinline__ double mass_at(const sherd_score &of, int64_t i)
{
    double weight = get_or<DOUBLE>(of.weights, i, 1);
    return weight == 0 ? 0 : weight * get<DOUBLE>(of.targets, i);
}

#define FOR_EACH(i, of) for (int64_t i = first; (i) < end; (i) += lanes * (of).cells)

static __device__ Totals score_classes(const sherd_score &of)
{
    int lanes = lanes_per_cell(of);
    Totals totals = {0, 0};
    for (int64_t cell = thread_in_grid() / lanes; cell < of.samples * of.cells;
         cell += threads_in_grid() / lanes) {
        int64_t start = cell / of.cells * of.channels * of.cells + cell % of.cells;
        int64_t first = start + lane() % lanes * of.cells, end = start + of.channels * of.cells;
        double top = -HUGE_VAL, total = 0, mass = 0;
        FOR_EACH (i, of)
            top = fmax(top, get<DOUBLE>(of.outputs, i));
        top = warp_max(top, lanes);
        FOR_EACH (i, of) {
            total += exp(get<DOUBLE>(of.outputs, i) - top);
            mass += mass_at(of, i);
        }
        total = warp_sum(total, lanes);
        mass = warp_sum(mass, lanes);
        FOR_EACH (i, of) {
            double logit = get<DOUBLE>(of.outputs, i) - top, own = mass_at(of, i);
            totals.loss += own * (log(total) - logit);
            totals.weight += get_or<DOUBLE>(of.weights, i, 1) / static_cast<double>(of.channels);
            if (of.slopes.data)
                put<DOUBLE>(of.slopes, i, of.factor * (mass * exp(logit) / total - own));
        }
    }
    return totals;
}

static __global__ void score_parts(const sherd_score __grid_constant__ of, Totals *parts)
{
    Totals own = of.loss == SHERD_CROSS_ENTROPY ? score_classes(of) : score_values(of);
    Totals totals = {block_sum(own.loss), block_sum(own.weight)};
    if (threadIdx.x == 0)
        parts[blockIdx.x] = totals;
}

static __global__ void add_parts(Totals *parts, unsigned count, double *totals)
{
    Totals own = {0, 0};
    for (unsigned part = threadIdx.x; part < count; part += WARP)
        own = {own.loss + parts[part].loss, own.weight + parts[part].weight};
    own = {warp_sum(own.loss), warp_sum(own.weight)};
    if (threadIdx.x < 2)
        totals[threadIdx.x] = threadIdx.x ? own.weight : own.loss;
}

cudaError_t sherd_cuda_score(cudaStream_t stream, const sherd_score *score, void *workspace)
{
    Totals *parts = static_cast<Totals *>(workspace);
    int64_t items = score->samples * score->cells *
                    (score->loss == SHERD_CROSS_ENTROPY ? lanes_per_cell(*score) : score->channels);
    unsigned threads = threads_for(items), most = SHERD_CUDA_SCORE_BYTES / sizeof(Totals);
    unsigned blocks = items < int64_t{most} * threads ? blocks_for(items, threads) : most;
    if (cudaError_t error = launch(score_parts, blocks, threads, stream, *score, parts))
        return error;
    return launch(add_parts, 1, WARP, stream, parts, blocks, score->totals);
}
