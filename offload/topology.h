/* What hwloc knows about this node, and about where the launcher put this process. */
#ifndef SHERD_OFFLOAD_TOPOLOGY_H
#define SHERD_OFFLOAD_TOPOLOGY_H

struct sherd_topology {
    int packages, numa_nodes, cores; /* those that the job's cgroup allows */
    int bound_cores;                 /* the cores that this process may run on */
    char cpus[128];                  /* the same as a list of logical CPUs, such as "0-3,8" */
};

int sherd_topology_discover(struct sherd_topology *topology);

/* The cores that this rank can use without crowding the node's other ranks. */
int sherd_topology_fair_share(const struct sherd_topology *topology, int node_ranks);

#endif
