/* For the library that is preloaded into SimGrid 3.32, where it replaces methods by their linker names. */
#ifndef SHERD_BENCH_SIMULATION_PRELOAD_H
#define SHERD_BENCH_SIMULATION_PRELOAD_H

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static inline void *sim_original(const char *name)
{
    void *method = dlsym(RTLD_NEXT, name);
    if (method)
        return method;
    fprintf(stderr, "this SimGrid has no %s\n", name);
    _exit(1);
}

#endif
