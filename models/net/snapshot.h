/* A copy of the weights for each node, from which a rank computes alone. */
#ifndef SHERD_MODELS_NET_SNAPSHOT_H
#define SHERD_MODELS_NET_SNAPSHOT_H

#include "models/net/batch.h"

/* A call that needs no more than this allocates nothing. The snapshot's programs are placed for such calls.
 */
enum { SHERD_STACK_ARENA = 1 << 15 };

/* The public calls, under the name that the caller has used. The network may be NULL. The first is (C). */
int sherd_net_snapshot_as(const char *call, sherd_net *net);
int sherd_net_serve_alone(const sherd_net *net, const struct sherd_net_request *request);

#endif
