#include "lib/checkpoint/lease.h"

#include <errno.h>
#include <fcntl.h>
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
    struct sherd_lease *lease = argument;
    pthread_mutex_lock(&lease->mutex);
    while (lease->is_running) {
        for (int i = 0; i < SHERD_LEASED_FILES; i++)
            sherd_lease_renew(lease->paths[i]);
        struct timespec next;
        clock_gettime(CLOCK_MONOTONIC, &next);
        int64_t nanoseconds = next.tv_nsec + lease->milliseconds * 1000000;
        next = (struct timespec){next.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION};
        pthread_cond_timedwait(&lease->wake, &lease->mutex, &next);
    }
    pthread_mutex_unlock(&lease->mutex);
    return NULL;
}

int sherd_lease_start(struct sherd_lease *lease, const char *one, const char *other, int64_t milliseconds)
{
    *lease = (struct sherd_lease){.paths = {one, other},
                                  .milliseconds = milliseconds,
                                  .is_running = true,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&lease->wake, &attributes);
    pthread_condattr_destroy(&attributes);
    int error = sherd_thread_start(&lease->thread, keep_renewing, lease);
    if (!error)
        return 0;
    lease->is_running = false;
    pthread_cond_destroy(&lease->wake);
    return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, error, "cannot start the thread that renews a folder's claim");
}

void sherd_lease_stop(struct sherd_lease *lease)
{
    if (!lease->is_running)
        return;
    pthread_mutex_lock(&lease->mutex);
    lease->is_running = false;
    pthread_cond_signal(&lease->wake);
    pthread_mutex_unlock(&lease->mutex);
    pthread_join(lease->thread, NULL);
    pthread_cond_destroy(&lease->wake);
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
