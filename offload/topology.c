#include "offload/topology.h"

#include <errno.h>
#include <hwloc.h>

#include "base/alloc.h"
#include "base/arith.h"

/* Some virtual machines show no cores, only CPUs. */
static int count_cores(hwloc_topology_t machine, hwloc_const_cpuset_t cpus)
{
    int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE), count = 0;
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_covering_cpuset_by_depth(machine, cpus, depth, core));)
        count++;
    return count;
}

static int survey(hwloc_topology_t machine, struct sherd_topology *topology)
{
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(machine);
    hwloc_cpuset_t bound = hwloc_bitmap_alloc();
    if (!bound)
        return SHERD_OUT_OF_MEMORY();
    if (hwloc_get_cpubind(machine, bound, HWLOC_CPUBIND_PROCESS) != 0 ||
        !hwloc_bitmap_intersects(bound, allowed))
        hwloc_bitmap_copy(bound, allowed);
    hwloc_bitmap_and(bound, bound, allowed);

    topology->packages = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PACKAGE);
    topology->numa_nodes = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_NUMANODE);
    topology->cores = count_cores(machine, allowed);
    topology->bound_cores = count_cores(machine, bound);
    hwloc_bitmap_list_snprintf(topology->cpus, sizeof topology->cpus, bound);
    hwloc_bitmap_free(bound);
    return 0;
}

int sherd_topology_discover(struct sherd_topology *topology)
{
    hwloc_topology_t machine;
    if (hwloc_topology_init(&machine) != 0)
        return SHERD_OUT_OF_MEMORY();
#if HWLOC_API_VERSION >= 0x00020500
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
#endif
    hwloc_topology_set_cache_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    int status =
        hwloc_topology_load(machine) == 0
            ? survey(machine, topology)
            : SHERD_FAIL_ERRNO(SHERD_ERR_UNSUPPORTED, errno, "hwloc cannot read this node's topology");
    hwloc_topology_destroy(machine);
    return status;
}

int sherd_topology_fair_share(const struct sherd_topology *topology, int node_ranks)
{
    return (int)sherd_clamp(topology->cores / node_ranks, 1, topology->bound_cores);
}
