/* Freeing a network, and the engines that it owns. */
#ifndef SHERD_MODELS_NET_DESTROY_H
#define SHERD_MODELS_NET_DESTROY_H

#include "models/net/net.h"

/* (C) if the engine is the network's own. The second keeps the last error, and returns `status`. */
int sherd_net_destroy(sherd_net *net, const char *call);
int sherd_net_give_up(sherd_net *net, int status);

#endif
