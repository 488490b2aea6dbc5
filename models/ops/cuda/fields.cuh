/* What the kernels on fields share. They take one element at a time. */
#ifndef SHERD_MODELS_OPS_CUDA_FIELDS_CUH
#define SHERD_MODELS_OPS_CUDA_FIELDS_CUH

#include "models/ops/cuda/device.cuh"
#include "models/ops/windows.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): a template's name takes none
#define INSTANCE_FOR(kernel, array) ((array).type == SHERD_F64 ? kernel<DOUBLE> : kernel<SINGLE>)

template <Access access> static __device__ Real<access> get(const sherd_matrix &array, int64_t index)
{
    return load<access>(array, index).at[0];
}

template <Access access>
static __device__ Real<access> get_or(const sherd_matrix &array, int64_t index, Real<access> if_absent)
{
    return array.data ? get<access>(array, index) : if_absent;
}

template <Access access>
static __device__ void put(const sherd_matrix &array, int64_t index, Real<access> value)
{
    store<access>(array, index, {{value}});
}

struct Cell {
    int64_t plane, z, y, x;
};

static __device__ __forceinline__ Cell cell_of(int64_t index, int64_t deep, int64_t high, int64_t wide)
{
    int64_t line = index / wide, layer = line / high;
    return {layer / deep, layer % deep, line % high, index % wide};
}

static __device__ __forceinline__ Cell input_cell(const sherd_window *axes, int64_t index)
{
    return cell_of(index, axes[0].input, axes[1].input, axes[2].input);
}

static __device__ __forceinline__ Cell output_cell(const sherd_window *axes, int64_t index)
{
    return cell_of(index, axes[0].output, axes[1].output, axes[2].output);
}

static __device__ __forceinline__ int64_t input_index(const sherd_window *axes, Cell cell)
{
    return ((cell.plane * axes[0].input + cell.z) * axes[1].input + cell.y) * axes[2].input + cell.x;
}

static __device__ __forceinline__ int64_t output_index(const sherd_window *axes, Cell cell)
{
    return ((cell.plane * axes[0].output + cell.z) * axes[1].output + cell.y) * axes[2].output + cell.x;
}

/* Calls `visit` with the number of each tap of a result's window that lies inside the input, and its index
   in that plane. */
template <class Visit> static __device__ void each_tap(const sherd_window *axes, Cell result, Visit visit)
{
    int64_t tap = 0;
    for (int64_t deep = 0; deep < axes[0].taps; deep++)
        for (int64_t high = 0; high < axes[1].taps; high++)
            for (int64_t wide = 0; wide < axes[2].taps; wide++, tap++) {
                int64_t z = tap_position(&axes[0], result.z, deep),
                        y = tap_position(&axes[1], result.y, high),
                        x = tap_position(&axes[2], result.x, wide);
                if (z >= 0 && z < axes[0].input && y >= 0 && y < axes[1].input && x >= 0 && x < axes[2].input)
                    visit(tap, (z * axes[1].input + y) * axes[2].input + x);
            }
}

/* All threads of a block of up to THREADS call this, and all get the sum. */
static __device__ __forceinline__ double block_sum(double value)
{
    __shared__ double of_warp[THREADS / WARP];
    value = warp_sum(value);
    if (lane() == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    double sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++)
        sum += of_warp[warp];
    __syncthreads();
    return sum;
}

/* For a block that goes through that many elements. */
static inline unsigned threads_for(int64_t count)
{
    return count < int64_t{THREADS} * PACK ? blocks_for(count, int64_t{WARP} * PACK) * WARP : THREADS;
}

#endif
