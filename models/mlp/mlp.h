/* An MLP as its public calls see it: all its ranks, of which some or all train. */
#ifndef SHERD_MODELS_MLP_MLP_H
#define SHERD_MODELS_MLP_MLP_H

#include "models/mlp/layers.h"

/* The ranks of a node, where they pool their samples. */
struct sherd_mlp_pool {
    int64_t *counts; /* each one's samples; in shared memory. NULL without pooling */
    int place, sharers;
    int trainer, trainers; /* this rank's number among the node's trainers, or -1 */
};

struct sherd_mlp_snapshot {
    float *weights; /* in shared memory; NULL before the first */
    int place, sharers;
    bool is_valid;
    struct sherd_network network;
    double *scales;
};

struct sherd_mlp {
    struct sherd_mlp_spec spec;
    double *scales;
    int rank, trainers;
    bool is_dry;
    bool has_learnt; /* it has been trained, loaded or imported, so its weights depend on the scales */

    sherd_engine *engine; /* NULL on a rank that does not train */
    sherd_engine *forum;  /* for collectives over all ranks: `engine`, or with pooling one without tensors */
    struct sherd_network network;

    struct sherd_mlp_pool pool;
    float *samples; /* scaled: this rank's own, or the node's in shared memory */
    int64_t sample_room;
    struct sherd_mlp_snapshot snapshot;
};

static inline int sherd_mlp_threads(const sherd_mlp *model)
{
    return model ? sherd_network_threads(&model->network) : 1;
}

#endif
