/* Memory that the ranks of a node all map. It is POSIX shared memory and not an MPI window, because freeing a
   window waits for a rank that may have failed. */
#ifndef SHERD_MPI_SEGMENT_H
#define SHERD_MPI_SEGMENT_H

#include "base/arith.h"
#include "mpi/group.h"

/* A rank's node: the ranks with which it shares memory. */
struct sherd_neighbours {
    int leader; /* the lowest of them */
    int index, count;
};

/* `leaders` names each rank's node by its lowest rank. */
struct sherd_neighbours sherd_find_neighbours(const struct sherd_group *group, const int *leaders);

/* Each neighbour pays for one part, which lies on its NUMA node. */
struct sherd_segment {
    char *data; /* the first part; zeroed */
    int64_t part_bytes;
    struct sherd_neighbours neighbours;
};

/* Collective over the group; neighbours pass the same `bytes` for each part. If any node cannot have its
   segment, none gets one: *refusal is then not 0, and the last error says why. */
int sherd_segment_map(struct sherd_segment *segment, struct sherd_group *group,
                      struct sherd_neighbours neighbours, int64_t bytes, int *refusal);

/* Local, and allowed on a segment of all zeros. The pages last until every neighbour has called it. */
void sherd_segment_unmap(struct sherd_segment *segment);

static inline char *sherd_segment_part(const struct sherd_segment *segment, int neighbour)
{
    return segment->data + neighbour * segment->part_bytes;
}

#endif
