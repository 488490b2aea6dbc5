#include "offload/topology.h"

#include <errno.h>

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

void sherd_topology_locate(struct sherd_topology *topology, hwloc_const_cpuset_t cpus)
{
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(topology->machine);
    hwloc_bitmap_and(topology->cpus, hwloc_bitmap_intersects(cpus, allowed) ? cpus : allowed, allowed);
    hwloc_cpuset_to_nodeset(topology->machine, topology->cpus, topology->memory);
    topology->bound_cores = count_cores(topology->machine, topology->cpus);
}

int sherd_topology_load(struct sherd_topology *topology, bool with_devices)
{
    *topology = (struct sherd_topology){.cpus = hwloc_bitmap_alloc(), .memory = hwloc_bitmap_alloc()};
    if (!topology->cpus || !topology->memory || hwloc_topology_init(&topology->machine) != 0)
        return SHERD_OUT_OF_MEMORY();
    hwloc_topology_t machine = topology->machine;
#if HWLOC_API_VERSION >= 0x00020500
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    /* Linux's own list of the bus will do. These plug-ins would start drivers, open displays or leak. */
    static const char *const plugins[] = {"opencl", "gl", "pci"};
    for (int i = 0; i < SHERD_COUNT_OF(plugins); i++)
        hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, plugins[i]);
#endif
    hwloc_topology_set_cache_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (with_devices)
        hwloc_topology_set_type_filter(machine, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(machine) != 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_UNSUPPORTED, errno, "hwloc cannot read this node's topology");

    topology->packages = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PACKAGE);
    topology->numa_nodes = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_NUMANODE);
    topology->cores = count_cores(machine, hwloc_topology_get_allowed_cpuset(machine));
    if (hwloc_get_cpubind(machine, topology->cpus, HWLOC_CPUBIND_PROCESS) != 0)
        hwloc_bitmap_zero(topology->cpus);
    sherd_topology_locate(topology, topology->cpus);
    return 0;
}

void sherd_topology_destroy(struct sherd_topology *topology)
{
    if (topology->machine)
        hwloc_topology_destroy(topology->machine);
    hwloc_bitmap_free(topology->cpus);
    hwloc_bitmap_free(topology->memory);
    *topology = (struct sherd_topology){0};
}

int sherd_topology_fair_share(const struct sherd_topology *topology, int node_ranks)
{
    return (int)sherd_clamp(topology->cores / node_ranks, 1, topology->bound_cores);
}

void sherd_topology_place(const struct sherd_topology *topology, void *data, size_t size)
{
    /* Without HWLOC_MEMBIND_STRICT, a full node spills to the others. */
    if (hwloc_bitmap_weight(topology->memory) < topology->numa_nodes)
        hwloc_set_area_membind(topology->machine, data, size, topology->memory, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET);
}

enum sherd_nearness sherd_topology_nearness(const struct sherd_topology *topology, const char *bus_id)
{
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology->machine, bus_id);
    if (!device)
        return SHERD_NEARNESS_UNKNOWN;
    hwloc_obj_t home = hwloc_get_non_io_ancestor_obj(topology->machine, device);
    if (hwloc_bitmap_intersects(home->cpuset, topology->cpus))
        return SHERD_NEAR;
    hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(topology->machine, HWLOC_OBJ_PACKAGE, home);
    return package && hwloc_bitmap_intersects(package->cpuset, topology->cpus) ? SHERD_SAME_PACKAGE
                                                                               : SHERD_FAR;
}
