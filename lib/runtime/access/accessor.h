/* What reads, writes and fills work with, and what a rank asks of them. */
#ifndef SHERD_LIB_RUNTIME_ACCESS_ACCESSOR_H
#define SHERD_LIB_RUNTIME_ACCESS_ACCESSOR_H

#include "lib/runtime/gradients.h"
#include "lib/runtime/prefetch.h"

/* A rank's part in a read or write. */
struct sherd_access_request {
    struct sherd_range range;
    double divisor;          /* of the gradient that it stores: a local tensor's differs from rank to rank */
    struct sherd_range held; /* of a local tensor, and where that begins in its unit */
    int64_t first_block;
};

struct sherd_accessor {
    const struct sherd_context *context;
    struct sherd_storage *storage;
    struct sherd_prefetcher *prefetcher;
    const struct sherd_gradients *gradients;
    struct sherd_access_request *requests; /* by rank */
};

int sherd_accessor_init(struct sherd_accessor *accessor, struct sherd_prefetcher *prefetcher,
                        const struct sherd_gradients *gradients);
void sherd_accessor_destroy(struct sherd_accessor *accessor);

struct sherd_access {
    int tensor, array;        /* the same on every rank; weights include their master */
    struct sherd_range range; /* this rank's elements, and the type of its values */
    int type;
    double divisor; /* of a gradient, which must have been exposed; otherwise unused */
    bool is_edit;   /* the values are working weights, so the master stays where they have not changed */
    bool is_in_own_order; /* the range is one that stands for cells; see rearrange.h */
};

#endif
