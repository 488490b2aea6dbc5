/* The update: a pipeline of tiles over this rank's shards. When state is in files, or offloaded from a GPU,
   it runs behind the caller, in the order in which units are used. Others learn from the storage's guards how
   far it is. */
#ifndef SHERD_LIB_OPTIM_UPDATE_H
#define SHERD_LIB_OPTIM_UPDATE_H

#include "base/exact_sum.h"
#include "base/worker.h"
#include "lib/optim/state.h"
#include "lib/optim/tile.h"

struct sherd_update_cursor {
    int position; /* in the order */
    int64_t block;
};

struct sherd_updater {
    const struct sherd_context *context;
    struct sherd_storage *storage;
    struct sherd_worker *worker; /* NULL: the pass runs inside the engine's calls */

    struct sherd_tensor_update *tensors;
    struct sherd_changed_unit {
        int id;
        unsigned reads; /* arrays */
    } * order;
    int unit_count; /* in the order */
    bool measuring; /* the first of two passes */
    struct sherd_update_cursor pushed, computed;

    double *block_norms;                  /* what that pass measures, by own block */
    struct sherd_exact_sum *tensor_norms; /* and by tensor */
};

struct sherd_update_request {
    const int *order;              /* of all units */
    const bool *has_sum;           /* by unit; if not, its gradient is zero */
    double divisor, local_divisor; /* of the settled sums of ordinary and of local tensors */
};

/* Destroy it even if this fails. That stops any pass, and the worker. */
int sherd_update_init(struct sherd_updater *updater, struct sherd_storage *storage);
void sherd_update_destroy(struct sherd_updater *updater);

int sherd_update_advance(struct sherd_updater *updater);

/* (C) Starts updating every trainable tensor, and counts that in its state. updater->order then has the units
   that change. */
int sherd_update_start(struct sherd_updater *updater, struct sherd_training_state *state,
                       const struct sherd_update_request *request);

#endif
