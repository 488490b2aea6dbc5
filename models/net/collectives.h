/* How a network's collective calls begin and end, on the ranks that train and on those that do not. */
#ifndef SHERD_MODELS_NET_COLLECTIVES_H
#define SHERD_MODELS_NET_COLLECTIVES_H

#include "models/net/net.h"

/* (C) Begins every collective call: compares its name and `size` bytes of arguments with rank 0's, and shares
   `status`. The scales of any load are then every rank's. The network may be NULL. */
int sherd_net_begin_collective(sherd_net *net, const char *call, const void *arguments, size_t size,
                               int status);

/* (C) Ends work on the training engine, which may have failed halfway on this rank alone. */
int sherd_net_end_collective(const sherd_net *net, int status);

/* (C) Gives every rank the `values` of rank 0. */
int sherd_net_broadcast(const sherd_net *net, double *values, int64_t count);

/* Fails unless the network is there and has its weights. */
int sherd_net_check_committed(const sherd_net *net, const char *call);

#endif
