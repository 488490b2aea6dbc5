/* Where samples wait for a pass: in a rank's own buffer, or pooled in its node's shared memory. */
#ifndef SHERD_MODELS_MLP_POOL_H
#define SHERD_MODELS_MLP_POOL_H

#include "models/mlp/mlp.h"

/* Scaled samples in host memory. A prediction leaves its outputs in place of the targets, and the other
   passes their losses. */
struct sherd_mlp_batch {
    int64_t rows;
    float *inputs, *targets;
};

/* Which of a node's ranks train. */
void sherd_mlp_assign_trainers(struct sherd_mlp_pool *pool, int64_t trainers_per_node);

/* (C) Begins a collective call with `samples` of this rank's, and finds where they are to be put, and which
   this rank is to compute. */
int sherd_mlp_place_samples(sherd_mlp *model, const char *call, int checked, int64_t samples,
                            struct sherd_mlp_batch *own, struct sherd_mlp_batch *share);

#endif
