/* An invented node, which the library sees in place of the real one. All zeros invents nothing.

   Its /proc and /sys are in the scratch folder. A folder whose name ends in "@MAJOR:MINOR" is on that block
   device. */
#ifndef SHERD_TEST_MACHINE_H
#define SHERD_TEST_MACHINE_H

#include <stdint.h>

struct machine {
    const char *root;      /* holds proc and sys; a name in the scratch folder */
    const char *cpus;      /* this rank's binding, such as "0-3" */
    int64_t free_bytes;    /* on every device */
    char bound_memory[64]; /* the NUMA nodes that memory was last bound to */
};

extern struct machine machine;

/* Makes hwloc read a topology of this folder; with NULL, the real one again. */
void machine_use_topology(const char *name);

/* These create the missing folders under the root too. */
void machine_write(const char *path, const char *text);
void machine_link(const char *path, const char *target);

#endif
