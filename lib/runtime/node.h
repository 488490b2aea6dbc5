/* The memory that the ranks of a node share. */
#ifndef SHERD_LIB_RUNTIME_NODE_H
#define SHERD_LIB_RUNTIME_NODE_H

#include "lib/runtime/storage.h"
#include "mpi/segment.h"

/* Flags for each of the reductions that are queued, and for each unit's all-gather. */
enum { SHERD_REDUCTION_FLAGS = 3, SHERD_GATHER_FLAGS = 2 };

static inline int64_t sherd_gather_flag(int unit, int flag)
{
    return (int64_t)SHERD_REDUCE_JOBS * SHERD_REDUCTION_FLAGS + (int64_t)unit * SHERD_GATHER_FLAGS + flag;
}

/* All zero is closed. */
struct sherd_node {
    int *leaders; /* by rank: the lowest rank of its node */
    struct sherd_neighbours neighbours;
    struct sherd_segment flags;
    struct sherd_storage *storage;
    bool is_open;
    int refusal; /* of shared memory, while it opens */
};

/* (C) Sets the leaders to those of the ranks that are on one machine, and pass the same `part` of it. */
int sherd_node_survey(struct sherd_node *node, struct sherd_group *group, int part);

/* (C) Maps all that the plan puts in shared memory, once sherd_find_nodes has narrowed the leaders. If there
   is no room on some node, node->refusal is set, the last error says why, and the storage is closed. */
int sherd_node_open(struct sherd_node *node, struct sherd_storage *storage);

void sherd_node_close(struct sherd_node *node);

#endif
