#include "test/emulator/specimens.h"

constexpr int THREADS = SPECIMEN_THREADS;

#define SPECIMEN(name)                                                                                       \
    static __global__ void __launch_bounds__(THREADS)                                                        \
        name([[maybe_unused]] int *data, [[maybe_unused]] int knob)

static __device__ int thread()
{
    return static_cast<int>(threadIdx.x);
}

static __global__ void number(int *data, int)
{
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned n = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    data[n] += static_cast<int>(1 + n);
}

/* ---- Addresses ---- */

SPECIMEN(read)
{
    data[thread()] = data[thread() + knob] + 1;
}

SPECIMEN(read_four)
{
    const int4 four = *reinterpret_cast<const int4 *>(data + knob);
    data[thread()] = four.x;
}

/* A template, whose arrays the compiler treats differently. */
template <typename T> SPECIMEN(read_shared)
{
    __shared__ T numbers[THREADS];
    numbers[thread()] = thread();
    __syncthreads();
    const T *volatile shifted = numbers + knob; /* hides the array's bounds from the compiler */
    data[thread()] = shifted[thread()];
}

SPECIMEN(peek)
{
    __shared__ int numbers[THREADS];
    if (blockIdx.x == static_cast<unsigned>(knob))
        data[thread()] = numbers[thread()];
    numbers[thread()] = thread();
}

SPECIMEN(read_row)
{
    __shared__ int rows[2][THREADS];
    rows[0][thread()] = rows[1][thread()] = thread();
    __syncthreads();
    data[thread()] = rows[0][thread() + knob];
}

SPECIMEN(too_much)
{
    __shared__ int first[8192], second[8192];
    first[thread()] = second[thread()] = thread();
    __syncthreads();
    data[thread()] = first[knob] + second[knob];
}

/* ---- Barriers ---- */

template <int DISTANCE> SPECIMEN(relay)
{
    __shared__ int slots[THREADS];
    int value = thread();
    for (int round = 0; round < 2; round++) {
        slots[thread()] = value;
        if (knob != 1)
            DISTANCE < warpSize ? __syncwarp() : __syncthreads();
        value = slots[thread() ^ DISTANCE];
        if (knob != 2)
            DISTANCE < warpSize ? __syncwarp() : __syncthreads();
    }
    data[thread()] = value;
}

SPECIMEN(hand_down)
{
    __shared__ int news;
    if (thread() == 0)
        news = 7;
    if (knob == 0)
        __syncthreads();
    data[thread()] = news;
}

SPECIMEN(leave_early)
{
    if (thread() >= knob)
        __syncthreads();
}

SPECIMEN(two_barriers)
{
    if (thread() >= knob) {
        __syncthreads();
        return;
    }
    __syncthreads();
}

/* ---- Warps and atomics ---- */

SPECIMEN(shuffle)
{
    const int t = thread();
    const int results[] = {__shfl_sync(~0U, t, 3, 8),
                           static_cast<int>(__shfl_xor_sync(~0U, static_cast<double>(t), 5)),
                           static_cast<int>(__shfl_down_sync(~0U, static_cast<float>(t), 2)),
                           __shfl_up_sync(~0U, t, 2), static_cast<int>(__ballot_sync(~0U, t % 2))};
    data[t] = results[knob];
}

SPECIMEN(atomics)
{
    atomicAdd(&data[0], thread() + 1);
    atomicMin(&data[1], -thread());
    atomicMax(&data[2], thread());
    data[4] += atomicCAS(&data[3], 0, 9) == 0;
}

SPECIMEN(skip_shuffle)
{
    if (thread() >= knob)
        data[thread()] = __shfl_xor_sync(~0U, thread(), 1);
}

SPECIMEN(partial_mask)
{
    __syncwarp(0xffffU);
}

const bool specimens_state_bounds = EMULATOR_STATES_BOUNDS;

cudaError_t launch_specimen(enum specimen specimen, uint3 grid, uint3 block, int *data, int knob)
{
    const decltype(&number) kernels[SPECIMENS] = {number,      read,         read_four,    read_shared<int>,
                                                  peek,        read_row,     too_much,     relay<warpSize>,
                                                  relay<1>,    hand_down,    shuffle,      atomics,
                                                  leave_early, two_barriers, skip_shuffle, partial_mask};
    void *arguments[] = {&data, &knob};
    return cudaLaunchKernel(kernels[specimen], {grid.x, grid.y, grid.z}, {block.x, block.y, block.z},
                            arguments);
}
