#include "offload/memory.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>

#include "base/arith.h"
#include "base/status.h"

static size_t mapped_size(int64_t bytes)
{
    return (size_t)sherd_max(bytes, 1);
}

static void account(const struct sherd_region *region, int64_t bytes, struct sherd_ledger *ledger)
{
    sherd_gauge_add(&ledger->host, bytes);
    if (region->pinned)
        sherd_gauge_add(&ledger->pinned, bytes);
}

int sherd_region_map(struct sherd_region *region, int64_t bytes, bool pin, struct sherd_ledger *ledger)
{
    size_t size = mapped_size(bytes);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, errno, "cannot allocate %lld bytes of host memory",
                                (long long)bytes);
    /* Both are advice. A fork would otherwise race with direct I/O, and make every page fault again. */
    madvise(data, size, MADV_HUGEPAGE);
    madvise(data, size, MADV_DONTFORK);

    *region = (struct sherd_region){.data = data, .bytes = bytes};
    if (pin && bytes > 0) {
        region->pinned = mlock(data, size) == 0;
        if (!region->pinned)
            ledger->pin_error = errno;
    }
    account(region, bytes, ledger);
    return 0;
}

void sherd_region_unmap(struct sherd_region *region, struct sherd_ledger *ledger)
{
    if (!region->data)
        return;
    munmap(region->data, mapped_size(region->bytes));
    account(region, -region->bytes, ledger);
    *region = (struct sherd_region){0};
}
