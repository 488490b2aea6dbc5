/* Files whose owner shows that it is alive by renewing their time. No two clocks are ever compared. */
#ifndef SHERD_LIB_CHECKPOINT_LEASE_H
#define SHERD_LIB_CHECKPOINT_LEASE_H

#include <pthread.h>

#include "lib/checkpoint/claimant.h"
#include "mpi/group.h"

enum { SHERD_LEASED_FILES = 2 };

/* All zero is stopped. */
struct sherd_lease {
    const char *paths[SHERD_LEASED_FILES];
    int64_t milliseconds;
    bool is_running;
    pthread_t thread;
    int stop; /* an eventfd, which ends the thread */
};

/* Renews the files, whenever they exist, on a thread that does nothing else. The paths must outlive it. */
int sherd_lease_start(struct sherd_lease *lease, const char *one, const char *other, int64_t milliseconds);
void sherd_lease_stop(struct sherd_lease *lease);

/* Returns 0 or an errno value. It reaches the server of a network file system, where stat may not. */
int sherd_lease_renew(const char *path);

enum sherd_lease_state { SHERD_LEASE_HELD, SHERD_LEASE_RELEASED, SHERD_LEASE_ABANDONED };

/* Judges `owner`'s file at once if it runs on this machine. Otherwise watches the file until it is renewed
   or deleted, or has missed 20 renewals. `group` may be NULL. */
int sherd_lease_watch(const char *path, const struct sherd_claimant *owner, const struct sherd_claimant *self,
                      struct sherd_group *group, enum sherd_lease_state *state);

#endif
