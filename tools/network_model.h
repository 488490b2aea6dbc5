/* The network that --model or --widths names, whether it is described by layers or is the built-in MLP. */
#ifndef SHERD_TOOLS_NETWORK_MODEL_H
#define SHERD_TOOLS_NETWORK_MODEL_H

#include <jansson.h>

#include "sherd_models.h"
#include "tools/run_options.h"

/* Starts as all zero. */
struct network_model {
    const char *source;  /* --model, or NULL */
    json_t *description; /* its config.json, or NULL if that is not JSON */
    int64_t *widths;     /* of an MLP, and else NULL */
    int width_count;
    int64_t inputs, outputs;
    int dimensions;
    bool has_weights;
    char loss[32];

    sherd_engine *engine; /* a dry one until the model is built */
    sherd_net *net;
    sherd_mlp *mlp;
};

/* Learns the model's sides, without MPI. The caller closes it whether or not this succeeds. */
int network_model_open(struct network_model *model, const struct run_options *options);

/* As sherd_net_output_shape. */
int network_model_output_shape(const struct network_model *model, int ndim, const int64_t *shape,
                               int *output_ndim, int64_t *output_shape);

/* Gives the config what the command line and an MLP's folder decide, and learns the loss. */
int network_model_configure(struct network_model *model, const struct run_options *options, int ranks,
                            sherd_config *config);

/* (C) Creates the engine and the model, with its first weights. */
int network_model_build(struct network_model *model, const sherd_config *config, int ndim,
                        const int64_t *shape);

/* (C) Loads a checkpoint, with its scales whatever the flags. */
int network_model_load(struct network_model *model, const char *dir, const char *tag, int flags);

/* (C) Also frees the engine. */
int network_model_close(struct network_model *model);

/* Whether --model names a network, or the export of an MLP. */
bool network_model_is_at(const char *source);

#endif
