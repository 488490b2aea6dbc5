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

/* As in sherd_init_random. */
struct sherd_distribution {
    int64_t kind;
    double scale;
    uint64_t key;
};

/* (C) Fills a floating array. A rank that passes all zeros learns the distribution from the others. */
int sherd_fill(sherd_engine *engine, int tensor, int array, struct sherd_distribution distribution);

#endif
