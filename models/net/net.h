/* A network as its public calls see it: all its ranks, of which some or all train. An MLP is one too. */
#ifndef SHERD_MODELS_NET_NET_H
#define SHERD_MODELS_NET_NET_H

#include "models/graph/network.h"
#include "models/support.h"

struct json_t;

/* Samples on one grid, with their arrays by role. */
struct sherd_net_batch {
    int64_t samples;
    struct sherd_grid grid;
    int64_t input_size, output_size; /* elements of one sample */
    int type;
    char *arrays[SHERD_ROLES];
};

/* The ranks of a node, where they pool their samples. */
struct sherd_net_pool {
    /* Each one's batch, in shared memory; its pointers tell only which arrays it has. NULL without pooling.
     */
    struct sherd_net_batch *batches;
    int place, sharers;
    int trainer, trainers; /* this rank's number among the node's trainers, or -1 */
    char *memory;          /* shared too */
    int64_t bytes;
    struct sherd_net_batch *parts; /* room for one from each rank */
};

struct sherd_net_snapshot {
    char *weights; /* in shared memory; NULL before the first */
    int place, sharers;
    bool is_valid;
    struct sherd_network network;
    double *conversions;
};

/* What the config says. Where it is silent on the loss or its delta, the description may give them. */
struct sherd_net_settings {
    int64_t loss, seed, trainers_per_node, is_fp64;
    double delta;
    bool states_loss, states_delta;
};

struct sherd_net {
    struct sherd_net_settings settings;
    struct json_t *record; /* config.json without the scales */
    struct json_t *names;  /* the strings that the graph's nodes point to */
    char *folder;          /* if that has the weights */
    int layers, dimensions;
    int64_t inputs, outputs, halo, alignment;
    int last; /* the node of the outputs */
    int rank, trainers;
    bool is_dry, is_committed, owns_engine, is_mlp;

    double *scales;      /* the inputs' means and deviations, and then the outputs' */
    bool has_learnt;     /* its weights depend on the scales */
    double loads;        /* the engine's count, when the scales last followed it */
    bool has_news;       /* the scales have followed a load, which ranks without an engine do not know yet */
    double trained_step; /* the engine's step during the latest sherd_net_train, or -1 */

    /* Of the scales and of this loss scale, which is 0 if they are out of date. A GPU has a copy. */
    double *conversions, converted_loss_scale;
    void *gpu_conversions;

    sherd_engine *engine; /* NULL on a rank that does not train */
    sherd_engine *forum;  /* for collectives over all ranks: `engine`, or with pooling one without tensors */
    struct sherd_network network; /* only its graph and grids, on a rank that does not train */

    struct sherd_net_pool pool;
    struct sherd_net_snapshot snapshot;
};

static inline int sherd_net_threads(const sherd_net *net)
{
    return net ? sherd_network_threads(&net->network) : 1;
}

#endif
