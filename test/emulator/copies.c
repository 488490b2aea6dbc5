/* Pinned memory, and copies. */
#include <stdlib.h>
#include <string.h>

#include "test/emulator/memory.h"
#include "test/emulator/runtime.h"

enum { MOST_PINS = 1024, STAGED_AT_ONCE = 64 << 10 };

static struct pin {
    uintptr_t first, end;
} pins[MOST_PINS];
static int pin_count;

/* ---- Pinned memory ---- */

/* One that overlaps those bytes. The caller holds the lock. */
static struct pin *find_pin(const void *data, size_t bytes)
{
    for (struct pin *pin = pins; pin < pins + pin_count; pin++)
        if ((uintptr_t)data < pin->end && (uintptr_t)data + bytes > pin->first)
            return pin;
    return NULL;
}

static bool is_pinned(const void *data, size_t bytes)
{
    emulator_lock();
    const struct pin *pin = find_pin(data, bytes);
    EMULATOR_DEMAND(!pin || ((uintptr_t)data >= pin->first && (uintptr_t)data + bytes <= pin->end),
                    "a copy crosses the edge of pinned memory");
    emulator_unlock();
    return pin != NULL;
}

cudaError_t cudaHostRegister(void *data, size_t bytes, unsigned flags)
{
    EMULATOR_DEMAND(flags == cudaHostRegisterDefault && bytes > 0 && !emulator_is_device_address(data),
                    "what is pinned is empty, or not the host's");
    emulator_lock();
    EMULATOR_DEMAND(!find_pin(data, bytes) && pin_count < MOST_PINS, "memory is pinned twice, or too often");
    pins[pin_count++] = (struct pin){(uintptr_t)data, (uintptr_t)data + bytes};
    emulator_unlock();
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *data)
{
    emulator_lock();
    struct pin *pin = find_pin(data, 1);
    EMULATOR_DEMAND(pin && pin->first == (uintptr_t)data, "what is unpinned was not pinned");
    *pin = pins[--pin_count];
    emulator_unlock();
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **data, size_t bytes)
{
    *data = memset(emulator_calloc(bytes), 0xff, bytes);
    return cudaHostRegister(*data, bytes, cudaHostRegisterDefault);
}

cudaError_t cudaFreeHost(void *data)
{
    if (!data)
        return cudaSuccess;
    cudaDeviceSynchronize();
    cudaHostUnregister(data);
    free(data);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *data)
{
    attributes->type = emulator_is_device_address(data) ? cudaMemoryTypeDevice
                       : is_pinned(data, 1)             ? cudaMemoryTypeHost
                                                        : cudaMemoryTypeUnregistered;
    attributes->device = emulator_gpu_of(data);
    return cudaSuccess;
}

/* ---- Copies ---- */

struct transfer {
    void *to;
    const void *from;
    int value;
    size_t bytes;
};

static void *reachable(const void *data, size_t bytes)
{
    return emulator_is_device_address(data) ? emulator_translate(data, (int64_t)bytes) : (void *)data;
}

static void copy(void *argument)
{
    const struct transfer *transfer = argument;
    memcpy(reachable(transfer->to, transfer->bytes), reachable(transfer->from, transfer->bytes),
           transfer->bytes);
}

static void set(void *argument)
{
    const struct transfer *transfer = argument;
    memset(reachable(transfer->to, transfer->bytes), transfer->value, transfer->bytes);
}

/* CUDA may block on pageable memory but need not, so such a copy counts as a wait and is still late. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (bytes == 0)
        return cudaSuccess;
    bool to_device = reachable(to, bytes) != to, from_device = reachable(from, bytes) != from;
    EMULATOR_DEMAND(to_device || from_device, "a copy does not involve the device");
    enum cudaMemcpyKind actual = !from_device ? cudaMemcpyHostToDevice
                                 : to_device  ? cudaMemcpyDeviceToDevice
                                              : cudaMemcpyDeviceToHost;
    EMULATOR_DEMAND(kind == cudaMemcpyDefault || kind == actual, "a copy names the wrong direction");
    EMULATOR_DEMAND((uintptr_t)to - (uintptr_t)from >= bytes && (uintptr_t)from - (uintptr_t)to >= bytes,
                    "a copy overlaps its source");
    if ((!to_device && !is_pinned(to, bytes)) ||
        (!from_device && !is_pinned(from, bytes) && bytes > STAGED_AT_ONCE))
        emulator_count_wait();
    emulator_enqueue(stream, copy, &(struct transfer){to, from, .bytes = bytes}, sizeof(struct transfer));
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream)
{
    if (bytes == 0)
        return cudaSuccess;
    EMULATOR_DEMAND(emulator_is_allocated(data, (int64_t)bytes), "what is set is not on the selected GPU");
    emulator_enqueue(stream, set, &(struct transfer){data, NULL, value, bytes}, sizeof(struct transfer));
    return cudaSuccess;
}
