/* Where a rank runs, and what it takes for itself there: threads and the nearest drives. */
#ifndef SHERD_LIB_RUNTIME_AFFINITY_H
#define SHERD_LIB_RUNTIME_AFFINITY_H

#include "lib/plan/settings.h"
#include "mpi/group.h"
#include "offload/topology.h"

struct sherd_affinity {
    bool is_dry; /* a dry run: the next three are as given, and there is no topology */
    int rank, ranks;
    int node_ranks;     /* those that share sherd.host_memory */
    int part;           /* of its machine, where sherd.ranks_per_node splits that */
    int dry_node_ranks; /* of a full node, in a dry run */
    struct sherd_topology topology;
    int node_bound_cores, threads;
    bool threads_may_call_mpi;
    bool threads_allowed, threads_denied; /* by MPI's thread level; and whether we had a use for them */
};

/* Looks at the machine, and chooses the number of threads. */
int sherd_affinity_survey(struct sherd_affinity *affinity, struct sherd_group *group,
                          const struct sherd_settings *settings);

/* (C) Counts the node's ranks, and narrows each list of folders in the settings to this rank's. Ranks to
   which the same drives are nearest take them in turn. */
int sherd_affinity_settle(struct sherd_affinity *affinity, struct sherd_group *group,
                          struct sherd_settings *settings);

#endif
