/* The transport within a node: neighbours fill one copy of the weights between them, and read each other's
   gradients in place. Between nodes it sends messages, over the routes of mpi/team.h. */
#ifndef SHERD_LIB_RUNTIME_TRANSPORT_SHARED_MEMORY_H
#define SHERD_LIB_RUNTIME_TRANSPORT_SHARED_MEMORY_H

#include "lib/runtime/node.h"
#include "lib/runtime/transport/transport.h"

/* The node is open. The adder learns whose terms made the node's sums Inf or NaN. */
int sherd_shared_memory_create(const struct sherd_node *node, const struct sherd_adder *adder,
                               struct sherd_transport **transport);

#endif
