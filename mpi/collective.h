/* Operations that return when this rank's part is done, built on polled messages. Those over all ranks
   complete only among ranks whose calls so far were the same. A nonzero result means that the group has
   stopped. */
#ifndef SHERD_MPI_COLLECTIVE_H
#define SHERD_MPI_COLLECTIVE_H

#include <stddef.h>

#include "base/arith.h"
#include "base/exact_sum.h"
#include "mpi/calls.h"
#include "mpi/group.h"

/* Folds one item into another. It must be exactly associative. */
typedef void (*sherd_combiner)(void *into, const void *item);

/* Combines each of `count` items over all ranks, in place. */
int sherd_group_combine(struct sherd_group *group, void *items, int64_t count, size_t item_size,
                        sherd_combiner combiner);

int sherd_group_sum(struct sherd_group *group, struct sherd_exact_sum *sums, int64_t count);

/* Ors bytes over all ranks: a broadcast or an all-gather, if the ranks with nothing to say hold zeros. */
int sherd_group_share(struct sherd_group *group, void *bytes, int64_t size);

/* Makes a table with each rank's range at a place of its own, from 0 to before the number of ranks. The
   caller frees it in any case. */
int sherd_group_list_ranges(struct sherd_group *group, int place, struct sherd_range own,
                            struct sherd_range **table);

int sherd_group_max(struct sherd_group *group, int *value);

int sherd_group_barrier(struct sherd_group *group);

/* Replaces *value by that of `rank`, which each rank chooses for itself. */
int sherd_group_value_of(struct sherd_group *group, int rank, uint64_t *value);

/* Sets leaders[r], for every rank r, to the lowest rank on r's node that passes the same key as r. */
int sherd_group_find_leaders(struct sherd_group *group, uint64_t key, int *leaders);

struct sherd_alike {
    int index, count; /* this rank's place among them, and their number */
};

/* Finds the ranks of this node that pass the same key. */
int sherd_group_alike_on_node(struct sherd_group *group, uint64_t key, struct sherd_alike *alike);

/* `values` receives those of this node's ranks, in their order. */
int sherd_group_gather_on_node(struct sherd_group *group, int64_t value, int64_t *values);

int sherd_group_sum_on_node(struct sherd_group *group, int64_t value, int64_t *sum);

/* Sets *verdict to the status of the lowest rank whose `status` is not 0, and makes its last error
   everyone's. Unless all ranks failed, the message starts with that rank's number. */
int sherd_group_agree(struct sherd_group *group, int status, int *verdict);

/* Makes any rank's failure stop the group, with the same message everywhere. */
int sherd_group_require(struct sherd_group *group, int status);

/* Replaces `text`, which has SHERD_MESSAGE_SIZE bytes, in the same way, by the lowest rank's that is not "".
 */
int sherd_group_first_text(struct sherd_group *group, char *text);

/* Stops the group, quoting the first line that differs, unless all ranks pass the same text about `what`. */
int sherd_group_compare(struct sherd_group *group, const char *what, const char *text);

/* One message to or from one rank. The buffer must outlive the group, in case it stops. */
int sherd_group_send(struct sherd_group *group, const void *data, int64_t bytes, int peer);
int sherd_group_receive(struct sherd_group *group, void *data, int64_t bytes, int peer);

/* ---- A service; see service.h ---- */

/* All ranks must have met since the last one ended. */
void sherd_group_begin_service(struct sherd_group *group, struct sherd_server server);

/* Sends another rank a copy of a request. The first call waits only for room, and the second for the reply.
 */
int sherd_group_tell(struct sherd_group *group, int peer, const void *request, int64_t size);
int sherd_group_ask(struct sherd_group *group, int peer, const void *request, int64_t size,
                    struct sherd_reply reply);

/* (C) Serves until no rank has a request pending. Unlike the calls above, it also returns this rank's first
   failure, of its server or in `status`. */
int sherd_group_end_service(struct sherd_group *group, int status);

/* Ends any service on this rank alone. Returns false if MPI may still touch a reply, and then the group must
   stop. */
bool sherd_group_drop_service(struct sherd_group *group);

#endif
