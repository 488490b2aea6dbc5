/* Where a rank runs, and what it takes for itself there: threads and the nearest drives. */
#ifndef SHERD_LIB_SITE_H
#define SHERD_LIB_SITE_H

#include "offload/topology.h"
#include "sherd.h"

struct sherd_site {
    bool is_imagined; /* a dry run: the next three are as given, and there is no topology */
    int rank, ranks;
    int node_ranks;          /* those that share sherd.host_memory */
    int part;                /* of its machine, where sherd.ranks_per_node splits that */
    int imagined_node_ranks; /* of a full node, in a dry run */
    struct sherd_topology topology;
    int node_bound_cores;
    bool threads_may_call_mpi;
    bool threads_allowed, threads_denied; /* by MPI's thread level; and whether we had a use for them */
};

/* Looks at the machine, and sets the engine's number of threads. */
int sherd_site_survey(sherd_engine *engine);

/* (C) Counts the node's ranks, and narrows each list of folders in the settings to this rank's. Ranks to
   which the same drives are nearest take them in turn. */
int sherd_site_settle(sherd_engine *engine);

#endif
