/* The linker's --wrap option fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier)
#include "test/checkpoint/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "offload/io_queue.h"

int (*watcher)(const char *call, const char *path);
bool without_direct_io;

static bool fails(const char *call, const char *path)
{
    int (*watching)(const char *, const char *) = watcher;
    if (!watching)
        return false;
    watcher = NULL; /* its own calls go unwatched */
    int error = watching(call, path);
    watcher = watching;
    errno = error;
    return error != 0;
}

static bool fails_on(const char *call, int fd)
{
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return watcher && readlink(link, path, sizeof path - 1) > 0 && fails(call, path);
}

#define WRAP(type, call, parameters, arguments, failure)                                                     \
    type __real_##call parameters;                                                                           \
    type __wrap_##call parameters                                                                            \
    {                                                                                                        \
        return (failure) ? -1 : __real_##call arguments;                                                     \
    }

WRAP(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t at), (fd, bytes, size, at),
     fails_on("write", fd))
WRAP(int, fallocate, (int fd, int mode, off_t at, off_t size), (fd, mode, at, size), fails_on("write", fd))
WRAP(int, ftruncate, (int fd, off_t size), (fd, size), fails_on("write", fd))
WRAP(int, fsync, (int fd), (fd), fails_on("fsync", fd))
WRAP(int, rename, (const char *from, const char *to), (from, to), fails("rename", from))
WRAP(int, unlink, (const char *path), (path), fails("delete", path))
WRAP(int, rmdir, (const char *path), (path), fails("delete", path))

void __real_sherd_io_queue_add(struct sherd_io_queue *queue, const struct sherd_transfer *transfer);
int __real_fcntl(int fd, int command, ...);

/* The kernel itself fails a write that is sent to no file. */
void __wrap_sherd_io_queue_add(struct sherd_io_queue *queue, const struct sherd_transfer *transfer)
{
    static struct sherd_file nowhere;
    struct sherd_transfer sent = *transfer;
    if (transfer->writing && fails_on("write", transfer->file->fd)) {
        nowhere = (struct sherd_file){-1, transfer->file->bytes, transfer->file->kind, transfer->file->path};
        sent.file = &nowhere;
    }
    __real_sherd_io_queue_add(queue, &sent);
}

/* The library calls it only to set flags. */
int __wrap_fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    int flags = va_arg(arguments, int);
    va_end(arguments);
    errno = EINVAL;
    return without_direct_io && flags & O_DIRECT ? -1 : __real_fcntl(fd, command, flags);
}
// NOLINTEND(bugprone-reserved-identifier)
