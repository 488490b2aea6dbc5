/* The GPUs, and errors. */
#include "test/emulator/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

struct emulator_settings emulator = {.capacity = INT64_C(1) << 32};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic int64_t waits;
static _Thread_local int selection;
static _Thread_local cudaError_t last_error;

bool device_is_emulated(void)
{
    return true;
}

void emulator_lock(void)
{
    pthread_mutex_lock(&lock);
}

void emulator_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void emulator_count_wait(void)
{
    waits++;
}

int64_t emulator_waits(void)
{
    return waits;
}

void *emulator_calloc(size_t size)
{
    void *data = calloc(1, size);
    EMULATOR_DEMAND(data, "the host is out of memory");
    return data;
}

#ifndef __SANITIZE_ADDRESS__
/* Only kernels are instrumented, and they use no heap, so the program need not pay for watching it. */
EXPORTED const char *__asan_default_options(void)
{
    return "detect_leaks=0:quarantine_size_mb=0:malloc_context_size=0:max_malloc_fill_size=0:"
           "allocator_may_return_null=1:detect_stack_use_after_return=0:verify_asan_link_order=0";
}
#endif

/* ---- Errors ---- */

void emulator_violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("the emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

cudaError_t emulator_fail(cudaError_t error)
{
    return last_error = error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInsufficientDriver:
        return "the driver is too old";
    case cudaErrorNotReady:
        return "device not ready";
    case cudaErrorLaunchFailure:
        return "the launch failed";
    }
    return "unrecognized error code";
}

/* ---- GPUs ---- */

static void check_gpu(int device)
{
    EMULATOR_DEMAND(device >= 0 && device < EMULATOR_GPUS, "there is no GPU %d", device);
}

int emulator_selected_gpu(void)
{
    return selection;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (emulator.has_no_driver)
        return emulator_fail(cudaErrorInsufficientDriver);
    *count = EMULATOR_GPUS;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    if (emulator.has_no_driver)
        return emulator_fail(cudaErrorInsufficientDriver);
    *device = selection;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if (emulator.has_no_driver)
        return emulator_fail(cudaErrorInsufficientDriver);
    check_gpu(device);
    selection = device;
    return cudaSuccess;
}

/* test/runtime/two_sockets.xml has one of these on each socket. */
cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device)
{
    check_gpu(device);
    snprintf(text, (size_t)size, "0000:%s:00.0", device && !emulator.gpus_are_slices ? "91" : "21");
    return cudaSuccess;
}

void *emulator_dlopen(const char *path, int flags)
{
    bool exists = strcmp(path, "libcuda.so.1") == 0 ||
                  (strcmp(path, "libcublasLt.so.13") == 0 && !emulator.lacks_cublaslt) ||
                  strcmp(path, "libcudnn.so.9") == 0;
    return exists ? (dlopen)(NULL, flags) : NULL;
}

/* Two calls of the driver, which is looked up at run time. */
EXPORTED int cuDeviceGet(int *device, int ordinal)
{
    check_gpu(ordinal);
    *device = ordinal;
    return 0;
}

EXPORTED int cuDeviceGetUuid_v2(void *uuid, int device)
{
    memset(uuid, 'A' + device, 16);
    return 0;
}

/* A very small Hopper. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    check_gpu(device);
    *value = attribute == cudaDevAttrComputeCapabilityMajor   ? 9
             : attribute == cudaDevAttrComputeCapabilityMinor ? 0
                                                              : 2;
    return cudaSuccess;
}

/* Found before any real MPI's, which would not know our addresses. */
EXPORTED int MPIX_Query_cuda_support(void)
{
    return emulator.mpi_is_aware;
}
