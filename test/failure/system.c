/* The linker's --wrap option fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#include "test/failure/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/arith.h"
#include "offload/ring.h"
#include "test/support/harness.h"

enum { MOST_SHARED_OBJECTS = 64 };

bool system_denies_threads;
static atomic_long threads;
static char shared_objects[MOST_SHARED_OBJECTS][64];
static int shared_object_count;

#define WRAP(type, function, parameters, arguments, failure, error)                                          \
    type __real_##function parameters;                                                                       \
    type __wrap_##function parameters                                                                        \
    {                                                                                                        \
        return FAULT_STRIKES(error) ? (failure) : __real_##function arguments;                               \
    }

// clang-format off
WRAP(int, access, (const char *path, int mode), (path, mode), -1, EIO)
WRAP(int, fallocate, (int fd, int mode, off_t offset, off_t size), (fd, mode, offset, size), -1, EIO)
WRAP(FILE *, fopen, (const char *path, const char *mode), (path, mode), NULL, EIO)
WRAP(int, fstat, (int fd, struct stat *found), (fd, found), -1, EIO)
WRAP(int, fstatfs, (int fd, struct statfs *found), (fd, found), -1, EIO)
WRAP(int, fstatvfs, (int fd, struct statvfs *found), (fd, found), -1, EIO)
WRAP(int, fsync, (int fd), (fd), -1, EIO)
WRAP(int, ftruncate, (int fd, off_t size), (fd, size), -1, EIO)
WRAP(int, getrlimit, (int resource, struct rlimit *found), (resource, found), -1, EINVAL)
WRAP(int, lstat, (const char *path, struct stat *found), (path, found), -1, EIO)
WRAP(int, madvise, (void *address, size_t size, int advice), (address, size, advice), -1, ENOMEM)
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode), -1, EIO)
WRAP(FILE *, open_memstream, (char **text, size_t *size), (text, size), NULL, ENOMEM)
WRAP(DIR *, opendir, (const char *path), (path), NULL, EIO)
WRAP(ssize_t, pread, (int fd, void *data, size_t size, off_t at), (fd, data, size, at), -1, EIO)
WRAP(ssize_t, pwrite, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at), -1, EIO)
WRAP(int, rename, (const char *from, const char *to), (from, to), -1, EIO)
WRAP(int, rmdir, (const char *path), (path), -1, EIO)
WRAP(int, stat, (const char *path, struct stat *found), (path, found), -1, EIO)
WRAP(int, statvfs, (const char *path, struct statvfs *found), (path, found), -1, EIO)
WRAP(char *, strdup, (const char *text), (text), NULL, ENOMEM)
WRAP(int, sync_file_range, (int fd, off_t at, off_t size, unsigned flags), (fd, at, size, flags), -1, EIO)
WRAP(int, unlink, (const char *path), (path), -1, EIO)
// clang-format on

int __real_close(int fd);
int __real_munmap(void *address, size_t size);
int __real_open(const char *path, int flags, ...);
int __real_shm_open(const char *name, int flags, mode_t mode);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument);
int __real_pthread_join(pthread_t thread, void **result);
bool __real_sherd_ring_register(struct sherd_ring *ring, char *data, int64_t bytes);
int __real_sherd_ring_submit(struct sherd_ring *ring);
int __real_MPI_Query_thread(int *level);

/* Linux closes the descriptor even when it reports an error. */
int __wrap_close(int fd)
{
    int result = __real_close(fd);
    return FAULT_STRIKES(EIO) ? -1 : result;
}

int __wrap_munmap(void *address, size_t size)
{
    if (!fault_is_shielded)
        fault_mapped_bytes -= sherd_round_up((int64_t)size, sysconf(_SC_PAGESIZE));
    return __real_munmap(address, size);
}

int __wrap_open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return FAULT_STRIKES(EIO) ? -1 : __real_open(path, flags, mode);
}

int __wrap_shm_open(const char *name, int flags, mode_t mode)
{
    if (flags & O_CREAT && CHECK(shared_object_count < MOST_SHARED_OBJECTS))
        snprintf(shared_objects[shared_object_count++], sizeof *shared_objects, "/dev/shm%s", name);
    return FAULT_STRIKES(EIO) ? -1 : __real_shm_open(name, flags, mode);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    int error = FAULT_STRIKES(ENOMEM) ? ENOMEM : __real_pthread_create(thread, attributes, run, argument);
    threads += !error;
    return error;
}

int __wrap_pthread_join(pthread_t thread, void **result)
{
    threads--;
    return __real_pthread_join(thread, result);
}

/* A refusal leaves no buffer registered. */
bool __wrap_sherd_ring_register(struct sherd_ring *ring, char *data, int64_t bytes)
{
    return __real_sherd_ring_register(ring, FAULT_STRIKES(ENOMEM) ? NULL : data, bytes);
}

/* Only a call with something to submit reaches the kernel. */
int __wrap_sherd_ring_submit(struct sherd_ring *ring)
{
    if (fault_has_prepared && FAULT_STRIKES(EIO))
        return EIO;
    fault_has_prepared = false;
    return __real_sherd_ring_submit(ring);
}

int __wrap_MPI_Query_thread(int *level)
{
    *level = MPI_THREAD_SINGLE;
    return system_denies_threads ? MPI_SUCCESS : __real_MPI_Query_thread(level);
}

struct holdings system_holdings(void)
{
    struct holdings held = {.threads = threads, .mapped_bytes = fault_mapped_bytes};
    DIR *descriptors = __real_opendir("/proc/self/fd");
    REQUIRE(descriptors != NULL);
    while (readdir(descriptors))
        held.files++;
    closedir(descriptors);
    return held;
}

void system_check_holdings(struct holdings before)
{
    struct holdings held = system_holdings();
    CHECK_EQUAL(held.files, before.files);
    CHECK_EQUAL(held.threads, before.threads);
    CHECK_EQUAL(held.mapped_bytes, before.mapped_bytes);
    while (shared_object_count > 0)
        CHECK(__real_access(shared_objects[--shared_object_count], F_OK) != 0);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
