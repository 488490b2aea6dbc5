/* An MLP as its public calls see it: all its ranks, of which some or all train. */
#ifndef SHERD_MODELS_MLP_MLP_H
#define SHERD_MODELS_MLP_MLP_H

#include "models/mlp/layers.h"

/* Scaled samples in host memory. A prediction leaves its outputs in place of the targets, and the other
   passes their losses. */
struct sherd_mlp_batch {
    int64_t rows;
    float *inputs, *targets;
};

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
    sherd_engine *forum;  /* where all ranks meet: `engine`, or with pooling one without tensors */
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

/* ---- meeting.c ---- */

/* (C) Begins every collective call: compares its name and `size` bytes of arguments with rank 0's, and shares
   `status`. The model may be NULL. */
int sherd_mlp_meet(const sherd_mlp *model, const char *call, const void *arguments, size_t size, int status);

/* (C) Ends work on the training engine, which may have failed halfway on this rank alone. */
int sherd_mlp_conclude(const sherd_mlp *model, int status);

/* (C) Gives every rank the `values` of rank 0. */
int sherd_mlp_broadcast(const sherd_mlp *model, double *values, int64_t count);

/* ---- pool.c ---- */

/* Which of a node's ranks train. */
void sherd_mlp_assign_trainers(struct sherd_mlp_pool *pool, int64_t trainers_per_node);

/* (C) Meets for a call with `samples` of this rank's, and finds where they are to be put, and which this rank
   is to compute. */
int sherd_mlp_place_samples(sherd_mlp *model, const char *call, int checked, int64_t samples,
                            struct sherd_mlp_batch *own, struct sherd_mlp_batch *share);

/* ---- scales.c ---- */

int sherd_mlp_check_batch(const sherd_mlp *model, int64_t samples, int type, const void *inputs,
                          const void *others);

/* Both take rows from `first` on in the caller's array. */
void sherd_mlp_scale(struct sherd_mlp_scales scales, int type, const void *values, int64_t first,
                     int64_t rows, float *scaled);
void sherd_mlp_unscale(const struct sherd_mlp_spec *spec, double *scales, float *outputs, int64_t first,
                       int64_t rows, int type, void *values);

/* (C) Makes these the model's, unless any rank fails. */
int sherd_mlp_adopt_scales(sherd_mlp *model, double *scales);

/* A copy of the model's, for the caller to free; or NULL. */
double *sherd_mlp_copy_scales(const sherd_mlp *model);

#endif
