#include "lib/runtime/gpu/cuda.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <math.h>

#include "kernels/cuda.h"
#include "sherd_base.h"

/* A program that shares our copy of the runtime must not find our failures in cudaGetLastError. */
static int outcome(cudaError_t code)
{
    if (code != cudaSuccess)
        (void)cudaGetLastError();
    return (int)code;
}

/* ---- GPUs ---- */

static int count(int *gpus)
{
    return outcome(cudaGetDeviceCount(gpus));
}

static int bus_id(int gpu, char *text, int size)
{
    return outcome(cudaDeviceGetPCIBusId(text, size, gpu));
}

/* Only the driver's own call is documented to tell MIG slices apart. Counting the GPUs has loaded it. */
static int uuid(int gpu, void *sixteen_bytes)
{
    int device, (*get_device)(int *, int), (*get_uuid)(void *, int);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        return (int)cudaErrorInsufficientDriver;
    *(void **)&get_device = dlsym(driver, "cuDeviceGet");
    *(void **)&get_uuid = dlsym(driver, "cuDeviceGetUuid_v2");
    bool found =
        get_device && get_uuid && get_device(&device, gpu) == 0 && get_uuid(sixteen_bytes, device) == 0;
    dlclose(driver);
    return found ? 0 : (int)cudaErrorInsufficientDriver;
}

static int selected(int *gpu)
{
    return outcome(cudaGetDevice(gpu));
}

static int select_gpu(int gpu)
{
    return outcome(cudaSetDevice(gpu));
}

/* ---- Memory ---- */

static int free_bytes(int64_t *bytes)
{
    size_t available = 0, total;
    int code = outcome(cudaMemGetInfo(&available, &total));
    *bytes = (int64_t)available;
    return code;
}

static int allocate(void **data, int64_t bytes)
{
    return outcome(cudaMalloc(data, (size_t)bytes));
}

static int release(void *data)
{
    return outcome(cudaFree(data));
}

static int pin(void *data, int64_t bytes)
{
    return outcome(cudaHostRegister(data, (size_t)bytes, cudaHostRegisterDefault));
}

static int unpin(void *data)
{
    return outcome(cudaHostUnregister(data));
}

static int is_on_device(const void *data, bool *answer)
{
    struct cudaPointerAttributes attributes;
    int code = outcome(cudaPointerGetAttributes(&attributes, data));
    *answer = !code && attributes.type == cudaMemoryTypeDevice;
    return code;
}

/* ---- Streams and events ---- */

/* Our kernels are short, and copies and messages wait for them, so they go ahead of the caller's. */
static int create_stream(void **stream)
{
    int lowest, highest;
    cudaStream_t created = NULL;
    int code = outcome(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    if (!code)
        code = outcome(cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, highest));
    *stream = created;
    return code;
}

static int destroy_stream(void *stream)
{
    return outcome(cudaStreamDestroy(stream));
}

static int create_event_with(unsigned flags, void **event)
{
    cudaEvent_t created = NULL;
    int code = outcome(cudaEventCreateWithFlags(&created, flags));
    *event = created;
    return code;
}

static int create_event(void **event)
{
    return create_event_with(cudaEventDisableTiming, event);
}

static int create_timed_event(void **event)
{
    return create_event_with(cudaEventDefault, event);
}

static int destroy_event(void *event)
{
    return outcome(cudaEventDestroy(event));
}

static int has_occurred(void *event, bool *answer)
{
    cudaError_t code = cudaEventQuery(event);
    *answer = code == cudaSuccess;
    return code == cudaErrorNotReady ? 0 : outcome(code);
}

static int elapsed(void *start, void *end, double *seconds)
{
    float milliseconds = 0;
    int code = outcome(cudaEventElapsedTime(&milliseconds, start, end));
    *seconds = code ? NAN : 1e-3 * milliseconds;
    return code == cudaErrorNotReady ? 0 : code;
}

/* ---- Work ---- */

static int record(void *stream, void *event)
{
    return outcome(cudaEventRecord(event, stream));
}

static int wait_for(void *stream, void *event)
{
    return outcome(cudaStreamWaitEvent(stream, event, cudaEventWaitDefault));
}

static int copy(void *stream, void *to, const void *from, int64_t bytes)
{
    return outcome(cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, stream));
}

static int zero(void *stream, void *data, int64_t bytes)
{
    return outcome(cudaMemsetAsync(data, 0, (size_t)bytes, stream));
}

static int launch_kernel(void *stream, const struct sherd_launch *launch)
{
    return outcome(launch->real == SHERD_F64 ? sherd_cuda_launch_f64(launch, stream)
                                             : sherd_cuda_launch_f32(launch, stream));
}

/* ---- The table ---- */

static const char *explain(int code)
{
    /* CUDA's own words for this speak only of the driver's version. */
    if (code == cudaErrorInsufficientDriver)
        return "there is no CUDA driver, or it is older than the CUDA that Sherd was built with";
    return cudaGetErrorString((cudaError_t)code);
}

static const char *kernel_name(const struct sherd_launch *launch)
{
    static const char *const names[] = {
        [SHERD_PASS_ADD] = "add",         [SHERD_PASS_CONVERT] = "convert", [SHERD_PASS_UPDATE] = "update",
        [SHERD_PASS_MEASURE] = "measure", [SHERD_PASS_TALLY] = "norm",      [SHERD_PASS_FILL] = "fill"};
    return launch->pass < sizeof names / sizeof *names && names[launch->pass] ? names[launch->pass]
                                                                              : "kernel";
}

/* The MPI at run time need not be the one that Sherd was built with. */
static bool mpi_is_aware(void)
{
    int (*query)(void);
    *(void **)&query = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    return query && query() == 1;
}

const struct sherd_device_calls *sherd_cuda_calls(void)
{
    static const struct sherd_device_calls calls = {
        .count = count,
        .bus_id = bus_id,
        .uuid = uuid,
        .selected = selected,
        .select = select_gpu,
        .free_bytes = free_bytes,
        .allocate = allocate,
        .release = release,
        .pin = pin,
        .unpin = unpin,
        .is_on_device = is_on_device,
        .create_stream = create_stream,
        .destroy_stream = destroy_stream,
        .create_event = create_event,
        .destroy_event = destroy_event,
        .has_occurred = has_occurred,
        .create_timed_event = create_timed_event,
        .elapsed = elapsed,
        .record = record,
        .wait = wait_for,
        .copy = copy,
        .zero = zero,
        .launch = launch_kernel,
        .explain = explain,
        .kernel_name = kernel_name,
        .mpi_is_aware = mpi_is_aware,
    };
    return &calls;
}
