/* From a network's config.json to its graph. docs/own-network.md defines the format. */
#ifndef SHERD_MODELS_NET_DESCRIPTION_H
#define SHERD_MODELS_NET_DESCRIPTION_H

#include "models/net/net.h"

/* A recipe's `describe`, whose argument is the source of sherd_net_create. */
int sherd_net_describe(sherd_net *net, const sherd_config *config, int ranks, const void *source);

#endif
