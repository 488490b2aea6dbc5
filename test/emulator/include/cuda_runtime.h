/* The part of CUDA C++ that the emulator provides. Like nvcc, the build includes this in every .cu file. */
#ifndef SHERD_TEST_EMULATOR_CUDA_RUNTIME_H
#define SHERD_TEST_EMULATOR_CUDA_RUNTIME_H

#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "test/emulator/hooks.h"

/* ---- Declarations ---- */

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__  inline
#define __align__(bytes) __attribute__((aligned(bytes)))

/* It must follow the parameter's type. */
#define __grid_constant__ &

/* One block runs at a time. AddressSanitizer then tells shared.c about every static array of this file. */
#define __shared__ static
__asm__(".set __asan_register_globals, emulator_register_globals");

/* The bound is written before the kernel's code, as that many no-ops. */
#if defined __GNUC__ && !defined __clang__ && defined __x86_64__
#define EMULATOR_STATES_BOUNDS true
#define __launch_bounds__(threads, ...)                                                                      \
    __attribute__((patchable_function_entry(int(threads) + 0, int(threads) + 0)))
#else
#define EMULATOR_STATES_BOUNDS false
#define __launch_bounds__(...)
#endif

/* ---- Types ---- */

#define EMULATOR_VECTORS(name, type)                                                                         \
    struct alignas(2 * sizeof(type)) name##2                                                                 \
    {                                                                                                        \
        type x, y;                                                                                           \
    };                                                                                                       \
    struct alignas(4 * sizeof(type)) name##4                                                                 \
    {                                                                                                        \
        type x, y, z, w;                                                                                     \
    }

EMULATOR_VECTORS(float, float);
EMULATOR_VECTORS(int, int);
EMULATOR_VECTORS(uint, unsigned);

struct dim3 : uint3 {
    constexpr dim3(unsigned wide = 1, unsigned high = 1, unsigned deep = 1) : uint3{wide, high, deep}
    {
    }
};

constexpr int warpSize = EMULATOR_WARP;

/* ---- Launches ---- */

template <typename... Parameters, size_t... indices>
static void emulator_call(void (*kernel)(Parameters...), void *const *arguments,
                          std::index_sequence<indices...>)
{
    kernel(*static_cast<std::remove_reference_t<Parameters> *>(arguments[indices])...);
}

template <typename... Parameters>
static cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **arguments,
                                    size_t shared_bytes = 0, cudaStream_t stream = nullptr)
{
    const emulator_kernel described = {reinterpret_cast<void (*)()>(kernel),
                                       [](void (*function)(), void *const *copies) {
                                           emulator_call(reinterpret_cast<decltype(kernel)>(function), copies,
                                                         std::index_sequence_for<Parameters...>());
                                       },
                                       EMULATOR_STATES_BOUNDS,
                                       sizeof...(Parameters),
                                       {sizeof(Parameters)...}};
    return emulator_launch(&described, grid, block, arguments, shared_bytes, stream);
}

/* ---- Barriers and warps ---- */

#define EMULATOR_QUOTE(line) #line
#define EMULATOR_AT(line)    __FILE__ ":" EMULATOR_QUOTE(line)
#define EMULATOR_HERE        EMULATOR_AT(__LINE__)

static inline void emulator_sync_warp(const char *place, unsigned mask = ~0U)
{
    emulator_meet_warp(place, mask, 0);
}

/* `pick` gives a lane's source, both counted within their group of `width`. A lane that it sends past the
   group keeps its own value. */
template <typename Pick, typename T>
static inline T emulator_shuffle(const char *place, Pick pick, unsigned mask, T value, int operand,
                                 int width = warpSize)
{
    static_assert(std::is_arithmetic_v<T> && sizeof value <= sizeof(uint64_t));
    using bits = std::conditional_t<sizeof value == sizeof(uint64_t), uint64_t, uint32_t>;
    const uint64_t *values = emulator_meet_warp(place, mask, __builtin_bit_cast(bits, value));
    int lane = emulator_lane(), own = lane & (width - 1), source = pick(own, operand, width);
    if (source < 0 || source >= width)
        return value;
    return __builtin_bit_cast(T, static_cast<bits>(values[lane - own + source]));
}

static inline unsigned emulator_ballot(const char *place, unsigned mask, bool predicate)
{
    const uint64_t *values = emulator_meet_warp(place, mask, predicate);
    unsigned votes = 0;
    for (int lane = 0; lane < warpSize; lane++)
        votes |= static_cast<unsigned>(values[lane]) << lane;
    return votes;
}

#define EMULATOR_SHUFFLE(source, ...)                                                                        \
    emulator_shuffle(                                                                                        \
        EMULATOR_HERE, [](int own_, int operand_, int width_) { return (void)own_, (void)width_, source; },  \
        __VA_ARGS__)

#define __syncthreads()       emulator_meet_block(EMULATOR_HERE)
#define __syncwarp(...)       emulator_sync_warp(EMULATOR_HERE __VA_OPT__(, ) __VA_ARGS__)
#define __ballot_sync(...)    emulator_ballot(EMULATOR_HERE, __VA_ARGS__)
#define __shfl_sync(...)      EMULATOR_SHUFFLE(operand_ &(width_ - 1), __VA_ARGS__)
#define __shfl_xor_sync(...)  EMULATOR_SHUFFLE(own_ ^ operand_, __VA_ARGS__)
#define __shfl_up_sync(...)   EMULATOR_SHUFFLE(own_ - operand_, __VA_ARGS__)
#define __shfl_down_sync(...) EMULATOR_SHUFFLE(own_ + operand_, __VA_ARGS__)

/* ---- Atomics, for integers alone: a sum of floats would depend on the order of threads ---- */

template <typename T> using emulator_integer = std::enable_if_t<std::is_integral_v<T> && sizeof(T) >= 4, T>;

template <typename T> static inline T atomicAdd(T *address, emulator_integer<T> value)
{
    return std::exchange(*address, *address + value);
}

template <typename T> static inline T atomicMin(T *address, emulator_integer<T> value)
{
    return std::exchange(*address, value < *address ? value : *address);
}

template <typename T> static inline T atomicMax(T *address, emulator_integer<T> value)
{
    return std::exchange(*address, value > *address ? value : *address);
}

template <typename T>
static inline T atomicCAS(T *address, emulator_integer<T> expected, emulator_integer<T> value)
{
    return std::exchange(*address, *address == expected ? value : *address);
}

/* ---- Arithmetic that the C library lacks ---- */

#define __expf      expf
#define __logf      logf
#define __popc      __builtin_popcount
#define __ffs(bits) __builtin_ffs(static_cast<int>(bits))

#define __float_as_uint(value) __builtin_bit_cast(unsigned, static_cast<float>(value))
#define __uint_as_float(bits)  __builtin_bit_cast(float, static_cast<unsigned>(bits))

template <typename T> static inline T min(T a, T b)
{
    static_assert(std::is_integral_v<T>, "use fminf");
    return b < a ? b : a;
}

template <typename T> static inline T max(T a, T b)
{
    static_assert(std::is_integral_v<T>, "use fmaxf");
    return b > a ? b : a;
}

static inline float rsqrtf(float x)
{
    return 1 / sqrtf(x);
}

/* A GPU flushes the reciprocal of so large a divisor to zero. */
static inline float __fdividef(float x, float y)
{
    return fabsf(y) > 0x1p126F ? x * copysignf(0, y) : x / y;
}

#endif
