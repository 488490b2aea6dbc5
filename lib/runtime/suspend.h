/* Giving memory back between phases of training, and taking it again. Host addresses stay mapped, so nothing
   that points into them changes; those on a GPU do. */
#ifndef SHERD_LIB_RUNTIME_SUSPEND_H
#define SHERD_LIB_RUNTIME_SUSPEND_H

#include "lib/runtime/second_sums.h"

struct sherd_suspension {
    struct sherd_storage *storage;
    struct sherd_second_sums *second_sums;
    struct sherd_region evacuated; /* the GPU's arrays */
    struct sherd_swap parked;      /* those of host memory, the evacuated ones included */
};

/* (C) Nothing may be under way. In both calls, *verdict is a refusal that has changed nothing, or 0. */
int sherd_suspension_begin(struct sherd_suspension *suspension, int *verdict);
int sherd_suspension_end(struct sherd_suspension *suspension, int *verdict);

/* Discards the copies. All zero is allowed. */
void sherd_suspension_close(struct sherd_suspension *suspension);

#endif
