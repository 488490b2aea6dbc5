/* How much memory the kernel lets this process and its neighbours have. */
#ifndef SHERD_OFFLOAD_CGROUP_H
#define SHERD_OFFLOAD_CGROUP_H

#include <stdint.h>

struct sherd_memory_limit {
    int64_t bytes;   /* INT64_MAX: none */
    char scope[512]; /* the cgroup's folder; processes that share it share the limit */
};

/* The tightest limit among the process's cgroup and its ancestors, in either version of the interface. `root`
   is put before /proc and /sys, and is normally "". */
struct sherd_memory_limit sherd_cgroup_memory_limit(const char *root);

/* RAM and swap. */
int64_t sherd_node_memory(void);

#endif
