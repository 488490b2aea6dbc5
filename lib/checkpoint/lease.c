#include "lib/checkpoint/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/worker.h"
#include "lib/checkpoint/presence.h"

enum { MISSED_RENEWALS = 20, ORPHAN_SECONDS = 5, WATCH_MICROSECONDS = 10000, BILLION = 1000000000 };

int sherd_lease_renew(const char *path)
{
    return utimensat(AT_FDCWD, path, NULL, 0) == 0 ? 0 : errno;
}

static void *keep_renewing(void *argument)
{
    const struct sherd_lease *lease = argument;
    do {
        for (int i = 0; i < SHERD_LEASED_FILES; i++)
            sherd_lease_renew(lease->paths[i]);
    } while (poll(&(struct pollfd){.fd = lease->stop, .events = POLLIN}, 1, (int)lease->milliseconds) <= 0);
    return NULL;
}

int sherd_lease_start(struct sherd_lease *lease, const char *one, const char *other, int64_t milliseconds)
{
    *lease = (struct sherd_lease){{one, other}, milliseconds, .stop = eventfd(0, EFD_CLOEXEC)};
    int error = lease->stop < 0 ? errno : sherd_thread_start(&lease->thread, keep_renewing, lease);
    lease->is_running = !error;
    if (!error)
        return 0;
    if (lease->stop >= 0)
        close(lease->stop);
    return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, error, "cannot start the thread that renews a folder's claim");
}

void sherd_lease_stop(struct sherd_lease *lease)
{
    if (!lease->is_running)
        return;
    eventfd_write(lease->stop, 1);
    pthread_join(lease->thread, NULL);
    close(lease->stop);
    lease->is_running = false;
}

/* *renewed is -1 if there is no such file. NFS answers stat from its cache, but asks the server on open. */
static int read_renewal(const char *path, int64_t *renewed)
{
    struct stat facts;
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int error = descriptor < 0 ? errno : 0;
    bool found =
        descriptor >= 0 ? fstat(descriptor, &facts) == 0 : error == EACCES && stat(path, &facts) == 0;
    error = found ? 0 : errno;
    if (descriptor >= 0)
        close(descriptor);
    *renewed = found ? facts.st_mtim.tv_sec % BILLION * BILLION + facts.st_mtim.tv_nsec : -1;
    if (found || error == ENOENT || error == ESTALE)
        return 0;
    return SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot look at %s", path);
}

int sherd_lease_watch(const char *path, const struct sherd_claimant *owner, const struct sherd_claimant *self,
                      struct sherd_group *group, enum sherd_lease_state *state)
{
    double began = sherd_now(), term = MISSED_RENEWALS * 1e-3 * (double)owner->renewal_milliseconds;
    int64_t first, latest;
    SHERD_TRY(read_renewal(path, &first));
    for (;; usleep(WATCH_MICROSECONDS)) {
        double waited = sherd_now() - began; /* before the look, in case this process is held up */
        enum sherd_life life = sherd_claimant_life(self, owner);
        SHERD_TRY(read_renewal(path, &latest));
        bool is_unknown = life == SHERD_LIFE_UNKNOWN;
        if (latest < 0)
            *state = SHERD_LEASE_RELEASED;
        else if (life == SHERD_LIFE_RUNNING || (life == SHERD_LIFE_ORPHANED && waited > ORPHAN_SECONDS) ||
                 (is_unknown && latest != first))
            *state = SHERD_LEASE_HELD;
        else if (life == SHERD_LIFE_ENDED || (is_unknown && waited > term))
            *state = SHERD_LEASE_ABANDONED;
        else {
            SHERD_TRY(sherd_stay_present(group));
            continue;
        }
        return 0;
    }
}
