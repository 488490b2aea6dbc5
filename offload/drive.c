#include "config.h"

#include "offload/drive.h"

#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

enum { DEEPEST_STACK = 8 };

struct sherd_file_system sherd_file_system_of(const char *path)
{
    char buffer[PATH_MAX], *existing = buffer;
    snprintf(buffer, sizeof buffer, "%s", path);
    struct stat found = {0};
    while (stat(existing, &found) != 0 && strcmp(existing, ".") != 0 && strcmp(existing, "/") != 0)
        existing = dirname(existing);

    struct statvfs space;
    bool known = statvfs(existing, &space) == 0 && space.f_blocks > 0;
    return (struct sherd_file_system){found.st_dev,
                                      known ? (int64_t)(space.f_bavail * space.f_frsize) : INT64_MAX};
}

/* The last part of the path that looks like "0000:3b:00.0", or NULL. It cuts the path up. */
static const char *last_bus_id(char *path)
{
    const char *found = NULL;
    char *rest;
    for (char *part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        int length = 0;
        sscanf(part, "%*x:%*x:%*x.%*x%n", &length);
        found = length > 0 && !part[length] ? part : found;
    }
    return found;
}

/* The set of the nearnesses, as bits, of the PCI devices at or beneath a folder of sysfs. */
static unsigned survey(const struct sherd_topology *topology, const char *link, int depth)
{
    char folder[PATH_MAX], copy[PATH_MAX];
    if (depth == DEEPEST_STACK || !realpath(link, folder))
        return 0;
    memcpy(copy, folder, sizeof copy);
    const char *bus_id = last_bus_id(copy);
    if (bus_id)
        return 1U << sherd_topology_nearness(topology, bus_id);

    /* A virtual device has members, or is an NVMe namespace beside its controllers; a partition is one level
       further down. */
    static const char *const members[] = {"slaves/*", "../slaves/*", "../nvme*[0-9]/device",
                                          "../../nvme*[0-9]/device"};
    unsigned seen = 0;
    for (size_t i = 0; i < sizeof members / sizeof *members && !seen; i++) {
        char pattern[PATH_MAX + 32];
        glob_t matches = {0};
        snprintf(pattern, sizeof pattern, "%s/%s", folder, members[i]);
        glob(pattern, 0, NULL, &matches);
        for (size_t k = 0; k < matches.gl_pathc; k++)
            seen |= survey(topology, matches.gl_pathv[k], depth + 1);
        globfree(&matches);
    }
    return seen;
}

enum sherd_nearness sherd_drive_nearness(const struct sherd_topology *topology, const char *sysfs,
                                         dev_t device)
{
    char link[PATH_MAX];
    snprintf(link, sizeof link, "%s/dev/block/%u:%u", sysfs, major(device), minor(device));
    unsigned seen = survey(topology, link, 0);
    return seen == 1U << SHERD_NEAR                                   ? SHERD_NEAR
           : seen == 1U << SHERD_FAR                                  ? SHERD_FAR
           : (seen & ~(1U << SHERD_NEAR)) == 1U << SHERD_SAME_PACKAGE ? SHERD_SAME_PACKAGE
                                                                      : SHERD_NEARNESS_UNKNOWN;
}
