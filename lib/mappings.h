/* Memory that the caller has mapped with sherd_map_shared. */
#ifndef SHERD_LIB_MAPPINGS_H
#define SHERD_LIB_MAPPINGS_H

#include "mpi/segment.h"

struct sherd_mappings {
    struct sherd_segment *segments;
    int count;
    bool has_given_notice;
};

void sherd_mappings_destroy(struct sherd_mappings *mappings);

#endif
