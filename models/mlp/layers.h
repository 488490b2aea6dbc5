/* An MLP as a graph. Its output and its targets are scaled, and its loss is each sample's. */
#ifndef SHERD_MODELS_MLP_LAYERS_H
#define SHERD_MODELS_MLP_LAYERS_H

#include "models/graph/network.h"
#include "models/mlp/spec.h"

/* The graph's input arrays, which are fp32. */
enum { SHERD_MLP_INPUTS, SHERD_MLP_TARGETS, SHERD_MLP_ARRAYS };

/* Makes the network on an engine that is not committed, or without one for a snapshot. Destroy it even if
   this fails. */
int sherd_mlp_build(struct sherd_network *network, const struct sherd_mlp_spec *spec, sherd_engine *engine);

double sherd_mlp_parameters(const struct sherd_mlp_spec *spec);

#endif
