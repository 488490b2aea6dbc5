/* What offload.c reports on a real GPU: the memory in use, as the driver sees it. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "bench/common.h"
#include "bench/offload.h"

static double free_at_open, free_at_stop;

static double free_bytes(void)
{
    size_t available = 0, total;
    cudaError_t code = cudaMemGetInfo(&available, &total);
    bench_check(code == cudaSuccess ? 0 : sherd_set_error(SHERD_ERR_DEVICE, cudaGetErrorString(code)));
    return (double)available;
}

void meter_open(void)
{
    free_at_open = free_bytes();
}

void meter_start(void)
{
    free_at_stop = free_at_open;
}

void meter_stop(void)
{
    free_at_stop = free_bytes();
}

void meter_report(const struct offload_run *run)
{
    printf("  %.2f G parameters/s; with NVIDIA's libraries, %.2f GiB of the GPU are in use\n",
           run->parameters / run->seconds / 1e9, (free_at_open - free_at_stop) / 0x1p30);
}
