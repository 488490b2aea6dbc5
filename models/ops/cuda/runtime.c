#include "models/ops/cuda/runtime.h"

#include "config.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "models/support.h"

int sherd_cuda_check(cudaError_t error)
{
    if (error == cudaSuccess)
        return 0;
    (void)cudaGetLastError();
    return FAIL(error == cudaErrorMemoryAllocation ? SHERD_ERR_MEMORY : SHERD_ERR_DEVICE,
                "the network on the GPU: %s", cudaGetErrorString(error));
}

void *sherd_cuda_load(const char *name, int version)
{
    static const char *const folders[] = {"", CUDA_LIBRARY_FOLDERS};
    void *library = NULL;
    for (size_t i = 0; i < sizeof folders / sizeof *folders && !library; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%slib%s.so.%d", folders[i], name, version);
        library = dlopen(path, RTLD_NOW);
    }
    return library;
}
