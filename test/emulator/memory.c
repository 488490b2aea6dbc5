/* Device memory. The addresses that cudaMalloc returns lie in a range that always faults. Their contents lie
   at a fixed distance from that, where AddressSanitizer allows nothing but the allocations. */
#include "test/emulator/memory.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arith.h"
#include "test/emulator/runtime.h"
#include "test/emulator/streams.h"

/* Far from the host's own addresses, and unlike what small members and stale padding make of a word. */
#define RANGE_HINT  ((void *)0x2a5c00000000)
#define RANGE_BYTES (INT64_C(1) << 34)

/* Allocations start at odd multiples of the alignment that CUDA promises. */
enum { MOST_ALLOCATIONS = 1024, GAP = 1 << 16, ALIGNMENT = 256 };

__attribute__((weak)) void __asan_poison_memory_region(const volatile void *data, size_t size);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *data, size_t size);

static char *range;
static int64_t opened_bytes; /* of the contents; the rest faults too */

/* In the order of their offsets in the range. */
static struct allocation {
    int64_t offset, bytes;
    int gpu;
} allocations[MOST_ALLOCATIONS];
static int allocation_count;

static char *contents_at(int64_t offset)
{
    return range + RANGE_BYTES + offset;
}

static void allow(int64_t offset, int64_t bytes, bool allowed)
{
    if (__asan_poison_memory_region)
        (allowed ? __asan_unpoison_memory_region : __asan_poison_memory_region)(contents_at(offset),
                                                                                (size_t)bytes);
}

static int64_t offset_of(const void *data)
{
    return (int64_t)((uintptr_t)data - (uintptr_t)range);
}

static bool is_in_range(int64_t offset)
{
    return range && offset >= 0 && offset < RANGE_BYTES;
}

static struct allocation *find_allocation(int64_t offset, int64_t bytes)
{
    for (struct allocation *found = allocations; found < allocations + allocation_count; found++)
        if (offset >= found->offset && bytes >= 0 && offset - found->offset <= found->bytes - bytes)
            return found;
    return NULL;
}

/* ---- Addresses ---- */

bool emulator_is_device_address(const void *data)
{
    return is_in_range(offset_of(data));
}

int emulator_gpu_of(const void *data)
{
    emulator_lock();
    const struct allocation *found = find_allocation(offset_of(data), 1);
    int gpu = found ? found->gpu : -1;
    emulator_unlock();
    return gpu;
}

bool emulator_is_allocated(const void *data, int64_t bytes)
{
    emulator_lock();
    const struct allocation *found = find_allocation(offset_of(data), bytes);
    bool is_allocated = found && found->gpu == emulator_selected_gpu();
    emulator_unlock();
    return is_allocated;
}

void *emulator_translate(const void *data, int64_t bytes)
{
    emulator_lock();
    EMULATOR_DEMAND(find_allocation(offset_of(data), bytes), "%lld bytes at %p are not in one allocation",
                    (long long)bytes, data);
    emulator_unlock();
    return contents_at(offset_of(data));
}

/* Sizes are smaller than the first bound, and floating-point numbers larger than the second. */
static bool is_hosts_address(uint64_t word)
{
    unsigned char resident;
    uintptr_t page = word - word % (uint64_t)getpagesize();
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return word >> 45 != 0 && word >> 48 == 0 && mincore((void *)page, 1, &resident) == 0;
}

uint64_t emulator_kernels_view(uint64_t word)
{
    uint64_t faulting = word | UINT64_C(1) << 54;
    int64_t offset = (int64_t)(word - (uintptr_t)range);
    if (!is_in_range(offset))
        return is_hosts_address(word) ? faulting : word;
    const struct allocation *found = find_allocation(offset, 0);
    return found && found->gpu != emulator_selected_gpu() ? faulting : word + RANGE_BYTES;
}

/* ---- Allocations ---- */

int64_t emulator_allocated_bytes(void)
{
    int64_t bytes = 0;
    emulator_lock();
    for (int i = 0; i < allocation_count; i++)
        bytes += allocations[i].bytes;
    emulator_unlock();
    return bytes;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    *total = (size_t)emulator.capacity;
    *available = (size_t)sherd_max(emulator.capacity - emulator_allocated_bytes(), 0);
    return cudaSuccess;
}

static void open_up_to(int64_t bytes)
{
    if (!range)
        range =
            mmap(RANGE_HINT, 2 * RANGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes <= opened_bytes)
        return;
    EMULATOR_DEMAND(range != MAP_FAILED && bytes <= RANGE_BYTES &&
                        mprotect(contents_at(0), (size_t)bytes, PROT_READ | PROT_WRITE) == 0,
                    "the host is out of addresses");
    allow(opened_bytes, bytes - opened_bytes, false);
    opened_bytes = bytes;
}

static int64_t room_after(int64_t offset, int64_t bytes)
{
    return sherd_round_up(offset + bytes, GAP) + GAP + ALIGNMENT;
}

static void *allocate(int64_t bytes)
{
    EMULATOR_DEMAND(allocation_count < MOST_ALLOCATIONS, "there are too many allocations");
    struct allocation *next = allocations, *end = allocations + allocation_count++;
    int64_t offset = room_after(0, 0);
    for (; next < end && room_after(offset, bytes) > next->offset; next++)
        offset = room_after(next->offset, next->bytes);
    memmove(next + 1, next, (size_t)(end - next) * sizeof *next);
    *next = (struct allocation){offset, bytes, emulator_selected_gpu()};
    open_up_to(room_after(offset, bytes) - ALIGNMENT);
    allow(offset, bytes, true);
    memset(contents_at(offset), 0xff, (size_t)bytes);
    return range + offset;
}

cudaError_t cudaMalloc(void **data, size_t bytes)
{
    emulator_lock();
    bool fits = bytes <= RANGE_BYTES && emulator_allocated_bytes() + (int64_t)bytes <= emulator.capacity;
    if (fits)
        *data = bytes ? allocate((int64_t)bytes) : NULL;
    emulator_unlock();
    return fits ? cudaSuccess : emulator_fail(cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *data)
{
    if (!data)
        return cudaSuccess;
    emulator_lock();
    struct allocation *found = find_allocation(offset_of(data), 0);
    EMULATOR_DEMAND(found && found->offset == offset_of(data), "what is freed was not allocated");
    emulator_drain(found->gpu);
    allow(found->offset, sherd_round_up(found->bytes, ALIGNMENT), false);
    allocation_count--;
    memmove(found, found + 1, (size_t)(allocations + allocation_count - found) * sizeof *found);
    emulator_unlock();
    return cudaSuccess;
}
