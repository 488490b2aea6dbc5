/* An all-gather of uneven byte ranges, as a resumable exchange of bounded messages. */
#ifndef SHERD_MPI_GATHER_H
#define SHERD_MPI_GATHER_H

#include "mpi/group.h"

struct sherd_gather {
    struct sherd_group *group;
    struct sherd_window *sends, *receives;
    int64_t piece_bytes;
    int64_t *cuts; /* rank r has the bytes from cuts[r] to cuts[r + 1]; filled in before each start */

    const char *own;
    char *whole;
    int tag;
    int64_t turns, next_send, next_receive;
};

int sherd_gather_init(struct sherd_gather *gather, struct sherd_group *group, int64_t piece_bytes);
void sherd_gather_destroy(struct sherd_gather *gather);

/* Sends `own`, this rank's range, and receives all the other ranges into their places in `whole`. */
void sherd_gather_start(struct sherd_gather *gather, const char *own, char *whole, int tag);

/* Returns true once both buffers are free. */
bool sherd_gather_advance(struct sherd_gather *gather);

#endif
