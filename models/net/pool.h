/* Passing a node's samples through shared memory to the few ranks that train, and the results back. */
#ifndef SHERD_MODELS_NET_POOL_H
#define SHERD_MODELS_NET_POOL_H

#include "models/net/net.h"

/* Which of a node's ranks train. */
void sherd_pool_assign_trainers(struct sherd_net_pool *pool, int64_t trainers_per_node);

/* (C) After every rank has put its batch among the pool's and the call has begun: copies in this rank's
   `own`, of which *copy is then the pooled form. A trainer gets *count of the pool's `parts` to compute. */
int sherd_pool_gather(sherd_net *net, const struct sherd_net_batch *own, struct sherd_net_batch *copy,
                      int *count);

/* Copies the results out, once the call has ended. */
void sherd_pool_take_results(const struct sherd_net_batch *own, const struct sherd_net_batch *copy);

#endif
