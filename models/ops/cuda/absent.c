/* Takes the place of this folder's other files in a build without CUDA. */
#include <stddef.h>

#include "models/ops/ops.h"

const struct sherd_ops *sherd_cuda_ops(void)
{
    return NULL;
}
