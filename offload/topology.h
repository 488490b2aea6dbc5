/* What hwloc knows about this node, and about where the launcher put this process. */
#ifndef SHERD_OFFLOAD_TOPOLOGY_H
#define SHERD_OFFLOAD_TOPOLOGY_H

#include <hwloc.h>
#include <stdbool.h>

struct sherd_topology {
    hwloc_topology_t machine;
    int packages, numa_nodes, cores; /* those that the job's cgroup allows */

    hwloc_cpuset_t cpus; /* those that this process may run on, and what they span */
    hwloc_nodeset_t memory;
    int bound_cores;
};

/* PCI devices take longer to find, so they are left out unless `with_devices`. Destroy it even if this fails.
 */
int sherd_topology_load(struct sherd_topology *topology, bool with_devices);
void sherd_topology_destroy(struct sherd_topology *topology);

/* Takes the process to run on `cpus`. Loading has done this with its real binding. */
void sherd_topology_locate(struct sherd_topology *topology, hwloc_const_cpuset_t cpus);

/* The cores that this rank can use without crowding the node's other ranks. */
int sherd_topology_fair_share(const struct sherd_topology *topology, int node_ranks);

/* Asks that untouched memory come from the process's own NUMA nodes, whichever thread touches it first. */
void sherd_topology_place(const struct sherd_topology *topology, void *data, size_t size);

/* In rising order of preference. */
enum sherd_nearness { SHERD_FAR, SHERD_NEARNESS_UNKNOWN, SHERD_SAME_PACKAGE, SHERD_NEAR };

/* Of the PCI device with an address such as "0000:3b:00.0". */
enum sherd_nearness sherd_topology_nearness(const struct sherd_topology *topology, const char *bus_id);

#endif
