/* The table of CUDA's calls. */
#ifndef SHERD_LIB_RUNTIME_GPU_CUDA_H
#define SHERD_LIB_RUNTIME_GPU_CUDA_H

#include "offload/device_calls.h"

/* NULL in a build without CUDA. */
const struct sherd_device_calls *sherd_cuda_calls(void);

#endif
