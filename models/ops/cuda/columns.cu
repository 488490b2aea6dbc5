/* Sums down columns: the gradients of biases and of a norm's gain. To keep the whole GPU busy, the rows are
   cut into parts, whose sums go to the workspace. A second kernel adds those up. */
#include "models/ops/cuda/device.cuh"

/* Eight blocks for each multiprocessor of an H100. This does not follow the GPU, so neither do the bits. */
constexpr int64_t BLOCKS_WANTED = 1056, SHORTEST_PART = 64, WIDEST_STRIP = int64_t{WARP} * PACK;

struct Columns {
    int64_t rows, columns, rows_per_part;
    sherd_matrix terms;
    sherd_matrix x; /* if present, its standardised elements multiply the terms */
    const void *moments;
    sherd_matrix sums; /* a row for each part */
    bool add;
};

template <Access access, bool weighted> static __device__ Values<access> sum_own_rows(const Columns &of)
{
    int64_t column = own_column<access>(blockIdx.x), first = blockIdx.y * of.rows_per_part;
    int64_t end = first + of.rows_per_part < of.rows ? first + of.rows_per_part : of.rows;
    Values<access> sums{};
    if (column >= of.columns)
        return sums;
    UNROLL_4
    for (int64_t row = first + threadIdx.y; row < end; row += COLUMN_WARPS) {
        Values<access> terms = load<access>(of.terms, row * of.terms.stride + column);
        if constexpr (weighted) {
            Values<access> x = load<access>(of.x, row * of.columns + column);
            const Real<access> *moments = static_cast<const Real<access> *>(of.moments);
            Real<access> mean = moments[2 * row], scale = moments[2 * row + 1];
            UNROLL
            for (int i = 0; i < SPAN<access>; i++)
                terms.at[i] *= (x.at[i] - mean) * scale;
        }
        UNROLL
        for (int i = 0; i < SPAN<access>; i++)
            sums.at[i] += terms.at[i];
    }
    return sums;
}

template <Access access> static __global__ void sum_parts(const Columns __grid_constant__ of)
{
    Values<access> sums = of.x.data ? sum_own_rows<access, true>(of) : sum_own_rows<access, false>(of);
    store_column_sums(sums, blockIdx.x, of.columns, of.sums, blockIdx.y * of.columns, of.add);
}

/* Few blocks do this, so their time is that of their loads one after another, unless many go at once. */
template <Access access>
static __global__ void add_parts(const Columns __grid_constant__ whole, void *part_sums, int64_t parts)
{
    int64_t column = own_column<access>(blockIdx.x), end = column < whole.columns ? parts : 0;
    Values<access> sum{};
#pragma unroll 16
    for (int64_t part = threadIdx.y; part < end; part += COLUMN_WARPS)
        sum.at[0] += static_cast<const Real<access> *>(part_sums)[part * whole.columns + column];
    store_column_sums(sum, blockIdx.x, whole.columns, whole.sums, 0, whole.add);
}

static cudaError_t launch_parts(cudaStream_t stream, const Columns &of)
{
    Access access = access_for(of.columns | of.terms.stride, of.terms, of.x);
    return launch(INSTANCE_OR_DOUBLE(sum_parts, access),
                  dim3(blocks_for(of.columns, WARP * span_of(access)), blocks_for(of.rows, of.rows_per_part)),
                  dim3(WARP, COLUMN_WARPS), stream, of);
}

static cudaError_t sum_columns(cudaStream_t stream, Columns whole, void *workspace)
{
    int64_t most_parts = blocks_for(BLOCKS_WANTED, blocks_for(whole.columns, WIDEST_STRIP));
    int64_t shortest = blocks_for(whole.rows, most_parts);
    whole.rows_per_part = shortest > SHORTEST_PART ? shortest : SHORTEST_PART;
    int64_t parts = blocks_for(whole.rows, whole.rows_per_part);
    if (parts == 1)
        return launch_parts(stream, whole);

    bool is_wide = whole.terms.type == SHERD_F64;
    Columns first = whole;
    first.sums = {workspace, is_wide ? SHERD_F64 : SHERD_F32, 0};
    first.add = false;
    if (cudaError_t error = launch_parts(stream, first))
        return error;
    return launch(is_wide ? add_parts<DOUBLE> : add_parts<SINGLE>, blocks_for(whole.columns, WARP),
                  dim3(WARP, COLUMN_WARPS), stream, whole, workspace, parts);
}

double sherd_cuda_columns_bytes(int type, int64_t columns)
{
    int64_t elements =
        columns < WIDEST_STRIP ? BLOCKS_WANTED * columns : BLOCKS_WANTED * WIDEST_STRIP + columns;
    return static_cast<double>(elements) * (type == SHERD_F64 ? 8 : 4);
}

cudaError_t sherd_cuda_column_sums(cudaStream_t stream, const sherd_column_sums *sums, void *workspace)
{
    return sum_columns(stream, {sums->rows, sums->columns, 0, sums->x, {}, nullptr, sums->sums, sums->add},
                       workspace);
}

cudaError_t sherd_cuda_norm_gradients(cudaStream_t stream, const sherd_norm *norm, void *workspace)
{
    sherd_matrix dy = {norm->dy.data, norm->dy.type, norm->width};
    cudaError_t error = cudaSuccess;
    if (norm->dgain.data)
        error = sum_columns(
            stream, {norm->rows, norm->width, 0, dy, norm->x, norm->moments, norm->dgain, false}, workspace);
    if (norm->dbias.data && !error)
        error =
            sum_columns(stream, {norm->rows, norm->width, 0, dy, {}, nullptr, norm->dbias, false}, workspace);
    return error;
}
