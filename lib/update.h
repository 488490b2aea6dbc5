/* The update: one pass over this rank's shards, tile by tile, that unscales, clips, applies the rule and
   rounds to the working type. When state is in files, or offloaded from a GPU, it runs behind the caller, in
   the order in which units are used. */
#ifndef SHERD_LIB_UPDATE_H
#define SHERD_LIB_UPDATE_H

#include "base/exact_sum.h"
#include "base/worker.h"
#include "sherd.h"

struct sherd_update_cursor {
    int position; /* in the order */
    int64_t block;
};

struct sherd_updater {
    struct sherd_worker *worker; /* NULL: the pass runs inside the engine's calls */
    bool running;
    bool measuring; /* Lamb's first pass */
    int *order, unit_count;
    struct sherd_update_cursor pushed, computed;
    int rule_status; /* what the caller's rule returned, and for which tensor */
    int rule_tensor;

    double *block_norms;                  /* Lamb: the squared norms of weights and direction, by own block */
    struct sherd_exact_sum *tensor_norms; /* and by tensor */
};

int sherd_update_init(sherd_engine *engine);

/* Stops any pass, and the worker. */
void sherd_update_destroy(struct sherd_updater *updater);

int sherd_update_advance(sherd_engine *engine);

/* (C) Starts updating every trainable tensor with the settled sum of gradients over its divisor. */
int sherd_update_start(sherd_engine *engine, double divisor, double local_divisor);

/* Whether this rank's shard of the unit is up to date in its tier; on a GPU, as of its `updated` mark. */
bool sherd_update_has_passed(const sherd_engine *engine, int unit);

/* Waits for the whole pass and for the GPU, after which the update stream is free for other uses. */
int sherd_update_finish(sherd_engine *engine);

#endif
