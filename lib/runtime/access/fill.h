/* Filling a tensor's array with drawn values, which needs no exchange of them. */
#ifndef SHERD_LIB_RUNTIME_ACCESS_FILL_H
#define SHERD_LIB_RUNTIME_ACCESS_FILL_H

#include "lib/runtime/access/accessor.h"

/* (C) Fills the weights or a state, on the processor that has them. A rank that passes all zeros learns the
 * distribution from the others. */
int sherd_fill(const struct sherd_accessor *accessor, int tensor, int array,
               struct sherd_distribution distribution);

#endif
