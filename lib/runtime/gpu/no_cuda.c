#include <stddef.h>

#include "lib/runtime/gpu/cuda.h"

const struct sherd_device_calls *sherd_cuda_calls(void)
{
    return NULL;
}
