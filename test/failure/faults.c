/* The linker's --wrap option fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier)
#include "test/failure/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>

#include "offload/ring.h"
#include "offload/swap.h"

struct faults faults;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__real_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset);
int __real_mlock(const void *address, size_t size);
int __real_fcntl(int fd, int command, ...);
int __real_posix_fallocate(int fd, off_t offset, off_t size);
int __real_sherd_ring_create(int depth, struct sherd_ring **ring);
void __real_sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                               int64_t offset, void *request);
void *__real_sherd_ring_reap(struct sherd_ring *ring, int64_t *result);

static bool allocation_fails(void)
{
    if (++faults.allocations != faults.failing_allocation)
        return false;
    errno = ENOMEM;
    return true;
}

void *__wrap_malloc(size_t size)
{
    return allocation_fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocation_fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return allocation_fails() ? NULL : __real_realloc(memory, size);
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    return allocation_fails() ? MAP_FAILED
                              : __real_mmap(address, size, protection, flags, fd,
                                            offset); // NOLINT(performance-no-int-to-ptr)
}

int __wrap_mlock(const void *address, size_t size)
{
    faults.pins++;
    errno = faults.pin_error;
    return faults.pin_error ? -1 : __real_mlock(address, size);
}

/* The library calls it only to set flags. */
int __wrap_fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    int flags = va_arg(arguments, int);
    va_end(arguments);
    errno = EINVAL;
    return faults.no_direct_io && flags & O_DIRECT ? -1 : __real_fcntl(fd, command, flags);
}

int __wrap_posix_fallocate(int fd, off_t offset, off_t size)
{
    return faults.reserve_error ? faults.reserve_error : __real_posix_fallocate(fd, offset, size);
}

int __wrap_sherd_ring_create(int depth, struct sherd_ring **ring)
{
    return faults.ring_error ? faults.ring_error : __real_sherd_ring_create(depth, ring);
}

void __wrap_sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                               int64_t offset, void *request)
{
    __real_sherd_ring_prepare(ring, writing, fd, buffer, faults.short_transfers ? SHERD_PAGE : bytes, offset,
                              request);
}

void *__wrap_sherd_ring_reap(struct sherd_ring *ring, int64_t *result)
{
    void *request = __real_sherd_ring_reap(ring, result);
    if (request && ++faults.completions == faults.failing_completion)
        *result = -faults.completion_error;
    return request;
}
// NOLINTEND(bugprone-reserved-identifier)
