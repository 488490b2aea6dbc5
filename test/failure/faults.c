/* The linker's --wrap option fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier)
#include "test/failure/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arith.h"
#include "offload/ring.h"
#include "offload/swap.h"

struct faults faults;
struct fault_survey fault_survey;
atomic_long fault_mapped_bytes;
_Thread_local bool fault_has_prepared, fault_is_shielded;

/* Relaxed, so as to give the library's threads no order that would hide a race from ThreadSanitizer. */
bool fault_strikes(const char *wrapper, const void *caller, int error)
{
    int phase = atomic_load_explicit(&fault_survey.phase, memory_order_relaxed);
    if (!phase || fault_is_shielded)
        return false;
    int64_t key = ((intptr_t)&faults - (intptr_t)caller) * 256 + phase;
    struct fault_site *site;
    for (uint64_t slot = (uint64_t)key % 2039;; slot++) {
        site = &fault_survey.sites[slot % FAULT_SITES];
        int64_t found = 0;
        if (atomic_compare_exchange_strong_explicit(&site->key, &found, key, memory_order_relaxed,
                                                    memory_order_relaxed))
            snprintf(site->function, sizeof site->function, "%s", wrapper + strlen("__wrap_"));
        if (found == 0 || found == key)
            break;
    }
    long visit = atomic_fetch_add_explicit(&site->visits, 1, memory_order_relaxed) + 1;
    if (key != fault_survey.failing_key || visit != fault_survey.failing_visit)
        return false;
    fault_survey.struck = true;
    errno = error;
    return true;
}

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
    return allocation_fails() || FAULT_STRIKES(ENOMEM) ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocation_fails() || FAULT_STRIKES(ENOMEM) ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return allocation_fails() || FAULT_STRIKES(ENOMEM) ? NULL : __real_realloc(memory, size);
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (allocation_fails() || FAULT_STRIKES(ENOMEM))
        return MAP_FAILED; // NOLINT(performance-no-int-to-ptr)
    if (!(flags & MAP_FIXED) && !fault_is_shielded)
        fault_mapped_bytes += sherd_round_up((int64_t)size, sysconf(_SC_PAGESIZE));
    return __real_mmap(address, size, protection, flags, fd, offset);
}

int __wrap_mlock(const void *address, size_t size)
{
    faults.pins++;
    errno = faults.pin_error;
    return faults.pin_error || FAULT_STRIKES(ENOMEM) ? -1 : __real_mlock(address, size);
}

/* The library calls it only to set flags. */
int __wrap_fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    int flags = va_arg(arguments, int);
    va_end(arguments);
    errno = EINVAL;
    return (faults.no_direct_io && flags & O_DIRECT) || FAULT_STRIKES(EINVAL)
               ? -1
               : __real_fcntl(fd, command, flags);
}

int __wrap_posix_fallocate(int fd, off_t offset, off_t size)
{
    if (FAULT_STRIKES(EIO))
        return EIO;
    return faults.reserve_error ? faults.reserve_error : __real_posix_fallocate(fd, offset, size);
}

int __wrap_sherd_ring_create(int depth, struct sherd_ring **ring)
{
    if (FAULT_STRIKES(ENOMEM))
        return ENOMEM;
    return faults.ring_error ? faults.ring_error : __real_sherd_ring_create(depth, ring);
}

void __wrap_sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                               int64_t offset, void *request)
{
    fault_has_prepared = true;
    __real_sherd_ring_prepare(ring, writing, fd, buffer, faults.short_transfers ? sherd_page_size() : bytes,
                              offset, request);
}

void *__wrap_sherd_ring_reap(struct sherd_ring *ring, int64_t *result)
{
    void *request = __real_sherd_ring_reap(ring, result);
    if (request && ++faults.completions == faults.failing_completion)
        *result = -faults.completion_error;
    if (request && FAULT_STRIKES(EIO))
        *result = -EIO;
    return request;
}
// NOLINTEND(bugprone-reserved-identifier)
