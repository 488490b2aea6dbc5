/* The ranks with which this one shares memory, the memory that they share, and the routes to all the others.

   A node here is the part of a machine that lies in one shard group, so its ranks all want the same weights.
 */
#ifndef SHERD_LIB_NODE_H
#define SHERD_LIB_NODE_H

#include "lib/plan.h"
#include "mpi/board.h"

struct sherd_node {
    int *leaders; /* by rank: the lowest rank of its node */
    struct sherd_neighbours neighbours;
    struct sherd_sharing sharing;
    struct sherd_team apart[SHERD_TEAMS],
        together[SHERD_TEAMS];                /* for private buffers, and for shared ones */
    enum sherd_routing routings[SHERD_TEAMS]; /* of the latter; the same on all ranks */
    int node_counts[SHERD_TEAMS];
    struct sherd_segment board;
    int refusal; /* of shared memory, during the commit */
};

/* What the marks on the board say of a reduction, and of a unit's gather. */
enum sherd_reduce_mark { SHERD_POSTED, SHERD_SAMPLE_WEIGHT, SHERD_SUMMED, SHERD_REDUCE_MARKS };
enum sherd_gather_mark { SHERD_CLAIMED, SHERD_CONTRIBUTED, SHERD_GATHER_MARKS };

static inline int64_t sherd_reduce_mark(int64_t job, enum sherd_reduce_mark mark)
{
    return job % SHERD_REDUCE_JOBS * SHERD_REDUCE_MARKS + mark;
}

static inline int64_t sherd_gather_mark(int unit, enum sherd_gather_mark mark)
{
    return ((int64_t)unit * SHERD_GATHER_MARKS + mark) + (int64_t)SHERD_REDUCE_JOBS * SHERD_REDUCE_MARKS;
}

static inline const struct sherd_team *sherd_node_team(const struct sherd_node *node, enum sherd_team_id team,
                                                       bool shared)
{
    return shared ? &node->together[team] : &node->apart[team];
}

/* (C) Finds the nodes and, except in a dry run, the routes. Without `may_share`, every rank is a node. It may
 * be called again. */
int sherd_node_survey(sherd_engine *engine, bool may_share);

/* (C) Maps all that the plan puts in shared memory. If there is no room on some node, node->refusal is set,
   the last error says why, and nothing stays mapped. */
int sherd_node_open(sherd_engine *engine);

void sherd_node_destroy(struct sherd_node *node);

/* (C) Where neighbours read each other's weights: waits until all have made the current call. */
int sherd_node_meet(sherd_engine *engine);

#endif
