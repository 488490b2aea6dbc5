#include "test/runtime/machine.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/directory.h"
#include "offload/cgroup.h"
#include "offload/drive.h"
#include "test/offload/support.h"

struct machine machine;

void machine_use_topology(const char *name)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/test/runtime/%s", test_source_dir(), name ? name : "");
    REQUIRE((name ? setenv("HWLOC_XMLFILE", path, 1) : unsetenv("HWLOC_XMLFILE")) == 0);
}

static const char *under_root(const char *path, char full[PATH_SIZE])
{
    snprintf(full, PATH_SIZE, "%s/%s%s", test_scratch_dir(), machine.root, path);
    return full;
}

static const char *make_room_for(const char *path, char full[PATH_SIZE])
{
    under_root(path, full);
    REQUIRE(sherd_make_directories(dirname(full)) == 0);
    return under_root(path, full);
}

void machine_write(const char *path, const char *text)
{
    char full[PATH_SIZE];
    write_file(make_room_for(path, full), text, strlen(text));
}

void machine_link(const char *path, const char *target)
{
    char full[PATH_SIZE], full_target[PATH_SIZE];
    REQUIRE(sherd_make_directories(under_root(target, full_target)) == 0);
    unlink(make_room_for(path, full));
    REQUIRE(symlink(full_target, full) == 0);
}

/* The linker's --wrap option fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier)
int __real_hwloc_get_cpubind(hwloc_topology_t topology, hwloc_cpuset_t cpus, int flags);
int __real_sherd_thread_limit(void);
struct sherd_file_system __real_sherd_file_system_of(const char *path);
enum sherd_nearness __real_sherd_drive_nearness(const struct sherd_topology *topology, const char *sysfs,
                                                dev_t device);
struct sherd_memory_limit __real_sherd_cgroup_memory_limit(const char *root);

/* MPI's own libraries call these two as well, so the linker wants them visible. */
__attribute__((visibility("default"))) int __wrap_hwloc_get_cpubind(hwloc_topology_t topology,
                                                                    hwloc_cpuset_t cpus, int flags)
{
    return machine.cpus ? hwloc_bitmap_list_sscanf(cpus, machine.cpus)
                        : __real_hwloc_get_cpubind(topology, cpus, flags);
}

__attribute__((visibility("default"))) int
__wrap_hwloc_set_area_membind(hwloc_topology_t topology, const void *data, size_t size,
                              hwloc_const_bitmap_t nodes, hwloc_membind_policy_t policy, int flags)
{
    (void)topology, (void)data, (void)size;
    if (policy == HWLOC_MEMBIND_BIND && flags & HWLOC_MEMBIND_BYNODESET)
        hwloc_bitmap_list_snprintf(machine.bound_memory, sizeof machine.bound_memory, nodes);
    return 0;
}

int __wrap_sherd_thread_limit(void)
{
    return machine.cpus ? INT_MAX : __real_sherd_thread_limit();
}

struct sherd_file_system __wrap_sherd_file_system_of(const char *path)
{
    struct sherd_file_system found = __real_sherd_file_system_of(path);
    char *number = strrchr(path, '@');
    if (number && !strchr(number, '/')) {
        unsigned major_number = (unsigned)strtoul(number + 1, &number, 10);
        found.device = makedev(major_number, (unsigned)strtoul(number + 1, NULL, 10));
    }
    found.free_bytes = machine.free_bytes ? machine.free_bytes : found.free_bytes;
    return found;
}

enum sherd_nearness __wrap_sherd_drive_nearness(const struct sherd_topology *topology, const char *sysfs,
                                                dev_t device)
{
    char full[PATH_SIZE];
    return __real_sherd_drive_nearness(topology, machine.root ? under_root(sysfs, full) : sysfs, device);
}

struct sherd_memory_limit __wrap_sherd_cgroup_memory_limit(const char *root)
{
    char full[PATH_SIZE];
    return __real_sherd_cgroup_memory_limit(machine.root ? under_root(root, full) : root);
}
// NOLINTEND(bugprone-reserved-identifier)
