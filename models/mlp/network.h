/* An MLP's layers on a rank that trains, and the processors that can compute them. */
#ifndef SHERD_MODELS_MLP_NETWORK_H
#define SHERD_MODELS_MLP_NETWORK_H

#include "models/layers.h"
#include "models/mlp/spec.h"

/* y = activation(norm(x W^T + b)) + x, as far as the layer has those parts. */
struct sherd_mlp_layer {
    int64_t inputs, outputs;
    bool is_hidden, has_norm, has_shortcut;
    enum sherd_activation activation;
    int unit;
    struct sherd_affine linear, norm;
};

/* All but its unit and tensors. */
struct sherd_mlp_layer sherd_mlp_describe_layer(const struct sherd_mlp_spec *spec, int index);

/* Scaled samples in host memory. A prediction leaves its outputs in place of the targets. */
struct sherd_mlp_batch {
    int64_t rows;
    float *inputs, *targets;
};

struct sherd_mlp_network {
    const struct sherd_mlp_spec *spec;
    struct sherd_compute compute;
    struct sherd_mlp_layer *layers;

    const struct sherd_mlp_processor *processor;
    void *state;  /* the processor's */
    int64_t room; /* in rows */
    struct sherd_mlp_batch batch;
};

/* The calls from `forward` on work on the network's batch, which is not empty. Only the last two wait for
 * results. */
struct sherd_mlp_processor {
    double (*measure)(const struct sherd_mlp_network *network, int64_t rows); /* bytes of activations */
    int (*open)(struct sherd_mlp_network *network);
    void (*close)(struct sherd_mlp_network *network); /* also after a failed `open` */
    int (*make_room)(struct sherd_mlp_network *network, int64_t rows);

    /* One layer, whose tensors are bound. */
    int (*forward)(struct sherd_mlp_network *network, int layer);
    int (*backward)(struct sherd_mlp_network *network, int layer);
    /* Finds the losses, and the slope of `factor` times their sum. */
    int (*compare)(struct sherd_mlp_network *network, float factor);
    int (*fetch_loss)(struct sherd_mlp_network *network, double *sum);
    int (*fetch_outputs)(struct sherd_mlp_network *network);
};

extern const struct sherd_mlp_processor sherd_mlp_cpu, sherd_mlp_cuda;

/* Declares the layers' tensors in an engine that is not committed. Destroy the network even if this fails. */
int sherd_mlp_network_declare(struct sherd_mlp_network *network, const struct sherd_mlp_spec *spec,
                              sherd_engine *engine);
void sherd_mlp_network_destroy(struct sherd_mlp_network *network);

/* (C) */
int sherd_mlp_network_randomise(const struct sherd_mlp_network *network);

/* Takes a batch for the next pass, and makes room for it. */
int sherd_mlp_network_take(struct sherd_mlp_network *network, struct sherd_mlp_batch batch);

enum sherd_mlp_pass { SHERD_MLP_TRAIN, SHERD_MLP_EVALUATE, SHERD_MLP_PREDICT };

/* (C) Sets *loss to the sum over this rank's batch. */
int sherd_mlp_network_run(struct sherd_mlp_network *network, enum sherd_mlp_pass pass, double *loss);

/* What one layer leaves for its backward pass on the CPU. Those that it has no use for may be NULL. */
struct sherd_mlp_activations {
    float *linear, *normalised, *moments, *output;
};

int sherd_mlp_cpu_forward(const struct sherd_compute *compute, const struct sherd_mlp_layer *layer,
                          int64_t rows, const float *x, const struct sherd_mlp_activations *kept);

#endif
