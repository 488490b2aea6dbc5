#include "offload/cgroup.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

/* A missing file and "max" both mean no limit. */
static int64_t read_limit(const char *folder, const char *name)
{
    char path[1024], text[32] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INT64_MAX;
    long long bytes = strtoll(fgets(text, sizeof text, file) ? text : "", NULL, 10);
    fclose(file);
    return bytes > 0 ? bytes : INT64_MAX;
}

static void climb(const char *root, const char *mount, const char *cgroup, const char *name,
                  struct sherd_memory_limit *tightest)
{
    struct sherd_memory_limit level;
    int top = snprintf(level.scope, sizeof level.scope, "%s%s", root, mount);
    if (snprintf(level.scope, sizeof level.scope, "%s%s%s/", root, mount, cgroup) >= (int)sizeof level.scope)
        return;
    for (char *slash; (slash = strrchr(level.scope + top, '/'));) {
        *slash = '\0';
        level.bytes = read_limit(level.scope, name);
        if (level.bytes <= tightest->bytes && level.bytes < INT64_MAX)
            *tightest = level;
    }
}

/* `controllers` is a list such as "cpu,memory". It is cut up. */
static bool has_memory(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "memory") == 0)
            return true;
    return false;
}

struct sherd_memory_limit sherd_cgroup_memory_limit(const char *root)
{
    struct sherd_memory_limit tightest = {.bytes = INT64_MAX};
    char line[512];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *memberships = fopen(line, "re");
    while (memberships && fgets(line, sizeof line, memberships)) {
        line[strcspn(line, "\n")] = '\0';
        char *cgroup = line;
        const char *hierarchy = strsep(&cgroup, ":");
        char *controllers = strsep(&cgroup, ":");
        if (cgroup && strcmp(hierarchy, "0") == 0)
            climb(root, "/sys/fs/cgroup", cgroup, "memory.max", &tightest);
        else if (cgroup && has_memory(controllers))
            climb(root, "/sys/fs/cgroup/memory", cgroup, "memory.limit_in_bytes", &tightest);
    }
    if (memberships)
        fclose(memberships);
    return tightest;
}

int64_t sherd_node_memory(void)
{
    struct sysinfo node;
    return sysinfo(&node) == 0 ? (int64_t)(node.totalram + node.totalswap) * node.mem_unit : INT64_MAX;
}
