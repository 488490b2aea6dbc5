/* The update of one tile: it unscales, clips, applies the rule and rounds to the working type, in one pass.
 */
#ifndef SHERD_LIB_OPTIM_TILE_H
#define SHERD_LIB_OPTIM_TILE_H

#include "lib/runtime/storage.h"

struct sherd_tensor_update {
    bool is_updated;
    int64_t number; /* counted from 1 */
    struct sherd_update coefficients;
};

struct sherd_tile {
    const struct sherd_storage *storage;
    const struct sherd_tensor_update *tensors;
    const struct sherd_unit_plan *unit;
    struct sherd_range blocks;
    struct sherd_view views[SHERD_ARRAYS];
    double term_weight; /* unless it is 0, the sum is a single term (runtime/single_terms.h) */
    double
        *norms; /* in a measuring pass: the squared norms of weights and direction, by own block; else NULL */
};

/* Fails only if the caller's rule does. */
int sherd_update_on_host(const struct sherd_tile *tile);

/* Queues the work in SHERD_QUEUE_COMPUTE. The norms go to the table SHERD_GPU_LAMB_NORMS. */
void sherd_update_on_gpu(const struct sherd_tile *tile);

#endif
