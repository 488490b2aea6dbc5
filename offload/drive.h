/* The drives behind a path. The path itself need not exist yet. */
#ifndef SHERD_OFFLOAD_DRIVE_H
#define SHERD_OFFLOAD_DRIVE_H

#include <stdint.h>
#include <sys/types.h>

#include "offload/topology.h"

struct sherd_file_system {
    dev_t device;
    int64_t free_bytes; /* INT64_MAX if it does not say */
};

struct sherd_file_system sherd_file_system_of(const char *path);

/* Follows partitions, RAID, LVM and multipath NVMe in `sysfs`, normally "/sys", down to PCI devices. A set of
 * drives that are neither all on this package nor all far is unknown; so is a file system without drives. */
enum sherd_nearness sherd_drive_nearness(const struct sherd_topology *topology, const char *sysfs,
                                         dev_t device);

#endif
