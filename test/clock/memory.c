/* Memory that has addresses and no contents, and copies that only take time. */
#include <sys/mman.h>

#include "base/arith.h"
#include "test/clock/streams.h"
#include "test/emulator/runtime.h"

enum { MOST_RANGES = 1024, STAGED_AT_ONCE = 64 << 10 };

/* What the CUDA context leaves of an H200. */
#define CAPACITY (INT64_C(139) << 30)

static struct range {
    uintptr_t first, bytes;
    enum cudaMemoryType type;
} ranges[MOST_RANGES];
static int range_count;
static int64_t gpu_bytes;

static struct range *find_range(const void *data)
{
    for (struct range *range = ranges; range < ranges + range_count; range++)
        if ((uintptr_t)data - range->first < range->bytes)
            return range;
    return NULL;
}

static enum cudaMemoryType type_of(const void *data)
{
    const struct range *range = find_range(data);
    return range ? range->type : cudaMemoryTypeUnregistered;
}

static void add_range(const void *data, size_t bytes, enum cudaMemoryType type)
{
    EMULATOR_DEMAND(range_count < MOST_RANGES, "there are too many allocations");
    ranges[range_count++] = (struct range){(uintptr_t)data, bytes, type};
}

/* Returns its size. */
static size_t remove_range(const void *data)
{
    struct range *range = find_range(data);
    EMULATOR_DEMAND(range && range->first == (uintptr_t)data, "what is given back was never taken");
    size_t bytes = range->bytes;
    *range = ranges[--range_count];
    return bytes;
}

/* ---- Allocations ---- */

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    *total = CAPACITY;
    *available = (size_t)(CAPACITY - gpu_bytes);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **data, size_t bytes)
{
    *data = NULL;
    if (bytes > (size_t)(CAPACITY - gpu_bytes))
        return emulator_fail(cudaErrorMemoryAllocation);
    if (bytes == 0)
        return cudaSuccess;
    *data = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EMULATOR_DEMAND(*data != MAP_FAILED, "the host is out of addresses");
    add_range(*data, bytes, cudaMemoryTypeDevice);
    gpu_bytes += (int64_t)bytes;
    clock_counts.peak_gpu_bytes = sherd_max(clock_counts.peak_gpu_bytes, gpu_bytes);
    return cudaSuccess;
}

cudaError_t cudaFree(void *data)
{
    if (!data)
        return cudaSuccess;
    cudaDeviceSynchronize();
    size_t bytes = remove_range(data);
    gpu_bytes -= (int64_t)bytes;
    munmap(data, bytes);
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *data, size_t bytes, unsigned flags)
{
    (void)flags;
    add_range(data, bytes, cudaMemoryTypeHost);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *data)
{
    remove_range(data);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *data)
{
    attributes->type = type_of(data);
    return cudaGetDevice(&attributes->device);
}

/* ---- Copies ---- */

/* The host waits for a copy of pageable memory, unless CUDA can stage it at once. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    (void)kind;
    enum cudaMemoryType target = type_of(to), source = type_of(from);
    if (target == cudaMemoryTypeDevice && source == cudaMemoryTypeDevice)
        clock_queue_kernel(stream, 0, 2 * (double)bytes);
    else
        clock_queue_copy(stream, target == cudaMemoryTypeDevice ? CLOCK_TO_GPU : CLOCK_TO_HOST,
                         (double)bytes);
    if (target == cudaMemoryTypeUnregistered ||
        (source == cudaMemoryTypeUnregistered && bytes > STAGED_AT_ONCE))
        cudaStreamSynchronize(stream);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream)
{
    (void)data;
    (void)value;
    clock_queue_kernel(stream, 0, (double)bytes);
    return cudaSuccess;
}
