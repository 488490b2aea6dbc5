/* Memory that the caller has mapped with sherd_map_shared. */
#ifndef SHERD_LIB_RUNTIME_MAPPINGS_H
#define SHERD_LIB_RUNTIME_MAPPINGS_H

#include "lib/runtime/context.h"
#include "mpi/segment.h"

struct sherd_mappings {
    struct sherd_segment *segments;
    int count;
    bool has_given_notice;
};

/* (C) Maps `bytes` for the ranks of this machine that pass the same `part`. *verdict is a refusal, or 0. */
int sherd_mappings_add(struct sherd_mappings *mappings, const struct sherd_context *context, int part,
                       int64_t bytes, struct sherd_segment *segment, int *verdict);
int sherd_mappings_remove(struct sherd_mappings *mappings, const void *memory);

void sherd_mappings_destroy(struct sherd_mappings *mappings);

#endif
