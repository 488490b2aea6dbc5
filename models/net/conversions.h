/* Between the caller's units and those of the layers: the vectors by which each array is converted. */
#ifndef SHERD_MODELS_NET_CONVERSIONS_H
#define SHERD_MODELS_NET_CONVERSIONS_H

#include "models/net/net.h"

int64_t sherd_conversion_bytes(const sherd_net *net);

/* From the network's present scales. Gradients carry `loss_scale` inside the network, and not outside. */
void sherd_derive_conversions(const sherd_net *net, double loss_scale, double *conversions);

/* Gives each of the batch's arrays its vectors. They are not read here, so they may be on a GPU. */
void sherd_bind_arrays(const sherd_net *net, const struct sherd_net_batch *batch, const double *conversions,
                       struct sherd_array arrays[SHERD_ROLES]);

#endif
