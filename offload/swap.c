#include "config.h"

#include "offload/swap.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/directory.h"
#include "base/status.h"
#include "offload/drive.h"

static int create_nameless(const char *directory)
{
    int fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
        return fd;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/sherd-XXXXXX", directory) >= (int)sizeof path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    return fd;
}

/* Allocated extents also keep direct writes on the file system's parallel path. */
static int reserve(int fd, const char *directory, int64_t bytes)
{
    int64_t available = sherd_file_system_of(directory).free_bytes;
    if (bytes > available) /* trying would fill the drive for everyone else */
        return SHERD_FAIL(SHERD_ERR_IO, "nvme_path \"%s\" has %lld bytes free, but this rank needs %lld",
                          directory, (long long)available, (long long)bytes);
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && (rlim_t)bytes > file_size.rlim_cur) /* or SIGXFSZ kills */
        return SHERD_FAIL(
            SHERD_ERR_IO,
            "this rank needs a file of %lld bytes in nvme_path \"%s\", but ulimit -f allows %lld",
            (long long)bytes, directory, (long long)file_size.rlim_cur);
    int error = 0;
    do
        error = bytes > 0 ? posix_fallocate(fd, 0, bytes) : 0;
    while (error == EINTR);
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot reserve %lld bytes in nvme_path \"%s\"",
                                    (long long)bytes, directory)
                 : 0;
}

/* Since Linux 6.6 tmpfs accepts O_DIRECT, but its files are still nothing but page cache. */
static bool bypass_page_cache(int fd)
{
    struct statfs file_system;
    bool in_memory = fstatfs(fd, &file_system) == 0 && file_system.f_type == TMPFS_MAGIC;
    return !in_memory && sherd_try_direct_io(fd);
}

int sherd_swap_open(struct sherd_swap *swap, const char *directory, int64_t bytes,
                    struct sherd_ledger *ledger)
{
    int error = sherd_make_directories(directory);
    if (error)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot create nvme_path \"%s\"", directory);
    int fd = create_nameless(directory);
    if (fd < 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot create a swap file in nvme_path \"%s\"",
                                directory);
    int status = reserve(fd, directory, bytes);
    if (status) {
        close(fd);
        return status;
    }
    bool direct = bypass_page_cache(fd);
    *swap = (struct sherd_swap){
        {.fd = fd, .bytes = bytes, .kind = "the swap file in nvme_path", .path = directory}, direct};
    sherd_gauge_add(&ledger->nvme, bytes);
    return 0;
}

void sherd_swap_close(struct sherd_swap *swap, struct sherd_ledger *ledger)
{
    if (!swap->file.path)
        return;
    close(swap->file.fd);
    sherd_gauge_add(&ledger->nvme, -swap->file.bytes);
    *swap = (struct sherd_swap){0};
}
