/* The update: one queue of tiles over this rank's shards, and a pipeline for each processor. When state is in
   files, or offloaded from a GPU, it runs behind the caller, in the order in which units are used. Others
   learn from the storage's guards how far it is. */
#ifndef SHERD_LIB_OPTIM_UPDATE_H
#define SHERD_LIB_OPTIM_UPDATE_H

#include "base/exact_sum.h"
#include "lib/optim/pipeline.h"
#include "lib/optim/state.h"

struct sherd_updater {
    const struct sherd_context *context;
    struct sherd_storage *storage;
    struct sherd_tensor_update *tensors;
    struct sherd_tile_queue queue;
    struct sherd_pipeline pipelines[SHERD_SIDES];
    int side_count;

    double *block_norms;                  /* what the first of two passes measures, by own block */
    struct sherd_exact_sum *tensor_norms; /* and by tensor */
};

struct sherd_update_request {
    const int *order;              /* of all units */
    const bool *has_sum;           /* by unit; if not, its gradient is zero */
    double divisor, local_divisor; /* of the settled sums of ordinary and of local tensors */
    const double *term_weights;    /* by unit; see runtime/gradients.h */
};

/* Destroy it even if this fails. That stops any pass, and the workers. */
int sherd_update_init(struct sherd_updater *updater, struct sherd_storage *storage);
void sherd_update_destroy(struct sherd_updater *updater);

int sherd_update_advance(struct sherd_updater *updater);

/* (C) Starts updating every trainable tensor, and counts that in its state. updater->queue then has the units
   that change. */
int sherd_update_start(struct sherd_updater *updater, struct sherd_training_state *state,
                       const struct sherd_update_request *request);

#endif
