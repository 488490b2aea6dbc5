/* Reading, writing and filling ranges of a tensor's arrays, wherever they are. */
#ifndef SHERD_LIB_ACCESS_H
#define SHERD_LIB_ACCESS_H

#include "lib/engine.h"

struct sherd_access {
    int tensor, array;        /* the same on every rank; weights include their master */
    struct sherd_range range; /* this rank's elements, and the type of its values */
    int type;
    bool is_edit; /* the values are working weights, so the master stays where they have not changed */
};

/* (C) */
int sherd_access_read(sherd_engine *engine, const struct sherd_access *access, void *values);
int sherd_access_write(sherd_engine *engine, const struct sherd_access *access, const void *values);

/* Fills this rank's shard of a floating array from a distribution of sherd_init_random. */
int sherd_fill(sherd_engine *engine, int tensor, int array, int distribution, double scale, uint64_t key);

#endif
