/* CUDA's errors, and NVIDIA's libraries. Those are loaded at run time, so that programs start on nodes
   without them. */
#ifndef SHERD_MODELS_OPS_CUDA_RUNTIME_H
#define SHERD_MODELS_OPS_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* 0, or a status with a message. */
int sherd_cuda_check(cudaError_t error);

/* libNAME.so.VERSION from the loader's path, or else from where it was when Sherd was built. It is never
   unloaded. NULL if it is not found. */
void *sherd_cuda_load(const char *name, int version);

#ifdef __cplusplus
}
#endif

#endif
