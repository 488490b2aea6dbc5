/* What the kernels share: access to arrays of any type, sums over a warp or a block, and launching. */
#ifndef SHERD_MODELS_OPS_CUDA_DEVICE_CUH
#define SHERD_MODELS_OPS_CUDA_DEVICE_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

#include <type_traits>

#include "models/ops/cuda/kernels.h"
#include "sherd_base.h"

#define UNROLL   _Pragma("unroll")
#define UNROLL_4 _Pragma("unroll 4")

constexpr int WARP = 32, PACK = 8, THREADS = 256;
constexpr unsigned ALL_LANES = ~0U;

/* ---- Arrays ---- */

/* A thread moves one element at a time, or a pack of them in 16-byte pieces. Kernels learn types as they run,
   except in the instance for bf16, where no branch stands between one load and the next. The last
   instance computes in fp64, and is the only one that knows that type. */
enum Access { SINGLE, PACKED, PACKED_BF16, DOUBLE };

template <Access access> constexpr int SPAN = access == SINGLE || access == DOUBLE ? 1 : PACK;
template <Access access> using Real = std::conditional_t<access == DOUBLE, double, float>;

template <Access access> struct Values {
    Real<access> at[SPAN<access>];
};

static __device__ __forceinline__ float widen(int type, unsigned bits)
{
    return type == SHERD_BF16 ? __uint_as_float(bits << 16)
                              : __half2float(__ushort_as_half(static_cast<unsigned short>(bits)));
}

static __device__ __forceinline__ unsigned narrow(int type, float value)
{
    return type == SHERD_BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                              : __half_as_ushort(__float2half_rn(value));
}

template <Access access> static __device__ Values<access> load(const sherd_matrix &array, int64_t index)
{
    int type = access == PACKED_BF16 ? SHERD_BF16 : array.type;
    if (type == SHERD_F32) {
        const float *from = static_cast<const float *>(array.data) + index;
        if constexpr (access == SINGLE) {
            return {{*from}};
        } else {
            float4 a = reinterpret_cast<const float4 *>(from)[0],
                   b = reinterpret_cast<const float4 *>(from)[1];
            return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
        }
    }
    const uint16_t *from = static_cast<const uint16_t *>(array.data) + index;
    if constexpr (access == SINGLE) {
        return {{widen(type, *from)}};
    } else {
        uint4 a = *reinterpret_cast<const uint4 *>(from);
        return {{widen(type, a.x), widen(type, a.x >> 16), widen(type, a.y), widen(type, a.y >> 16),
                 widen(type, a.z), widen(type, a.z >> 16), widen(type, a.w), widen(type, a.w >> 16)}};
    }
}

template <> __device__ __forceinline__ Values<DOUBLE> load<DOUBLE>(const sherd_matrix &array, int64_t index)
{
    return {{array.type == SHERD_F64 ? static_cast<const double *>(array.data)[index]
                                     : load<SINGLE>(array, index).at[0]}};
}

/* An absent array gives zeros. */
template <Access access>
static __device__ Values<access> load_if_present(const sherd_matrix &array, int64_t index)
{
    return array.data ? load<access>(array, index) : Values<access>{};
}

template <Access access>
static __device__ void store(const sherd_matrix &array, int64_t index, const Values<access> &values)
{
    int type = access == PACKED_BF16 ? SHERD_BF16 : array.type;
    const float *v = values.at;
    if (type == SHERD_F32) {
        float *to = static_cast<float *>(array.data) + index;
        if constexpr (access == SINGLE) {
            *to = v[0];
        } else {
            reinterpret_cast<float4 *>(to)[0] = float4{v[0], v[1], v[2], v[3]};
            reinterpret_cast<float4 *>(to)[1] = float4{v[4], v[5], v[6], v[7]};
        }
        return;
    }
    uint16_t *to = static_cast<uint16_t *>(array.data) + index;
    if constexpr (access == SINGLE)
        *to = static_cast<uint16_t>(narrow(type, v[0]));
    else
        *reinterpret_cast<uint4 *>(to) = uint4{
            narrow(type, v[0]) | narrow(type, v[1]) << 16, narrow(type, v[2]) | narrow(type, v[3]) << 16,
            narrow(type, v[4]) | narrow(type, v[5]) << 16, narrow(type, v[6]) | narrow(type, v[7]) << 16};
}

template <>
__device__ __forceinline__ void store<DOUBLE>(const sherd_matrix &array, int64_t index,
                                              const Values<DOUBLE> &values)
{
    if (array.type == SHERD_F64)
        static_cast<double *>(array.data)[index] = values.at[0];
    else
        store<SINGLE>(array, index, {{static_cast<float>(values.at[0])}});
}

static __device__ __forceinline__ float load_one(const sherd_matrix &array, int64_t index)
{
    return load<SINGLE>(array, index).at[0];
}

static __device__ __forceinline__ void store_one(const sherd_matrix &array, int64_t index, float value)
{
    store<SINGLE>(array, index, {{value}});
}

static __host__ __device__ __forceinline__ sherd_matrix floats_at(const float *data)
{
    return {const_cast<float *>(data), SHERD_F32, 0};
}

/* ---- Threads ---- */

static __device__ __forceinline__ int lane()
{
    return static_cast<int>(threadIdx.x % WARP);
}

/* In a grid of one dimension. */
static __device__ __forceinline__ int64_t thread_in_grid()
{
    return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

/* Over each run of that many lanes, which all get the result. */
template <class Number> static __device__ Number warp_sum(Number value, int lanes = WARP)
{
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <class Number> static __device__ Number warp_max(Number value, int lanes = WARP)
{
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value = fmax(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* A block that sums down columns has this many warps. Each lane keeps a span of columns, and the warps take
   rows in turn. */
constexpr int COLUMN_WARPS = 4;

template <Access access> static __device__ int64_t own_column(unsigned strip)
{
    return (static_cast<int64_t>(strip) * WARP + threadIdx.x) * SPAN<access>;
}

/* The whole block calls this once. It adds up the warps' sums for that strip of columns, and sets or adds to
   the row of `array` that starts at `start`. */
template <Access access>
static __device__ void store_column_sums(const Values<access> &sums, unsigned strip, int64_t columns,
                                         const sherd_matrix &array, int64_t start, bool add)
{
    constexpr int STRIP = WARP * SPAN<access>;
    constexpr Access one = access == DOUBLE ? DOUBLE : SINGLE;
    __shared__ Real<access> of_warp[COLUMN_WARPS][STRIP];
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        of_warp[threadIdx.y][lane() * SPAN<access> + i] = sums.at[i];
    __syncthreads();
    for (int i = static_cast<int>(threadIdx.y) * WARP + lane(); i < STRIP; i += COLUMN_WARPS * WARP) {
        int64_t column = static_cast<int64_t>(strip) * STRIP + i;
        if (column >= columns)
            break;
        Real<access> sum = 0;
        for (int warp = 0; warp < COLUMN_WARPS; warp++)
            sum += of_warp[warp][i];
        store<one>(array, start + column, {{add ? sum + load<one>(array, start + column).at[0] : sum}});
    }
}

/* ---- Launching ---- */

/* The fastest access to all these arrays that are present. `counts` is the bitwise OR of all widths and
   strides by which the kernel steps. */
template <class... Arrays> static Access access_for(int64_t counts, const Arrays &...arrays)
{
    if (((arrays.data && arrays.type == SHERD_F64) || ...))
        return DOUBLE;
    if (counts % PACK || ((reinterpret_cast<uintptr_t>(arrays.data) % sizeof(uint4)) || ...))
        return SINGLE;
    return ((!arrays.data || arrays.type == SHERD_BF16) && ...) ? PACKED_BF16 : PACKED;
}

// NOLINTBEGIN(bugprone-macro-parentheses): a template's name takes none
#define INSTANCE(kernel, access)                                                                             \
    ((access) == SINGLE ? kernel<SINGLE> : (access) == PACKED ? kernel<PACKED> : kernel<PACKED_BF16>)
#define INSTANCE_OR_DOUBLE(kernel, access) ((access) == DOUBLE ? kernel<DOUBLE> : INSTANCE(kernel, access))
// NOLINTEND(bugprone-macro-parentheses)

static inline int64_t span_of(Access access)
{
    return access == SINGLE || access == DOUBLE ? 1 : PACK;
}

/* No GPU has the memory for an array that would take 2^31 blocks. */
static inline unsigned blocks_for(int64_t count, int64_t per_block)
{
    return static_cast<unsigned>((count + per_block - 1) / per_block);
}

template <class... Parameters, class... Arguments>
static cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, cudaStream_t stream,
                          Arguments... arguments)
{
    static_assert((std::is_same_v<std::remove_cvref_t<Parameters>, Arguments> && ...));
    void *addresses[] = {&arguments...};
    return cudaLaunchKernel(kernel, grid, block, addresses, 0, stream);
}

/* At least that many threads, in whole warps. */
template <class Kernel, class... Arguments>
static cudaError_t launch_threads(Kernel kernel, int64_t threads, cudaStream_t stream, Arguments... arguments)
{
    unsigned block = threads < THREADS ? blocks_for(threads, WARP) * WARP : THREADS;
    return launch(kernel, blocks_for(threads, block), block, stream, arguments...);
}

#endif
