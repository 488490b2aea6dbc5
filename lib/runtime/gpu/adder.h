/* The adder's passes as launches on a GPU, where the blocks' sums of squares stay too. What happens to a
   gradient before its reduction starts is queued in the caller's stream, so that it holds up no earlier
   reduction. */
#ifndef SHERD_LIB_RUNTIME_GPU_ADDER_H
#define SHERD_LIB_RUNTIME_GPU_ADDER_H

#include "lib/runtime/adder.h"

extern const struct sherd_adder_ops sherd_gpu_adder;

#endif
