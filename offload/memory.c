#include "offload/memory.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/arith.h"
#include "base/status.h"
#include "offload/topology.h"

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

void sherd_region_occupy(struct sherd_region *region, struct sherd_ledger *ledger)
{
    if (!region->vacated)
        return;
    if (region->wants_pin && region->bytes > 0) {
        region->pinned = mlock(region->data, (size_t)region->bytes) == 0;
        if (!region->pinned)
            ledger->pin_error = errno;
    }
    region->vacated = false;
    account(region, region->bytes, ledger);
}

void sherd_region_vacate(struct sherd_region *region, struct sherd_ledger *ledger)
{
    if (!region->data || region->vacated)
        return;
    account(region, -region->bytes, ledger);
    if (region->pinned)
        munlock(region->data, (size_t)region->bytes);
    madvise(region->data, mapped_size(region->bytes), MADV_DONTNEED);
    region->pinned = false;
    region->vacated = true;
}

int sherd_region_map(struct sherd_region *region, int64_t bytes, bool pin, struct sherd_ledger *ledger)
{
    if (ledger->host_limit > 0 && ledger->host.now + bytes > ledger->host_limit)
        return SHERD_FAIL(
            SHERD_ERR_MEMORY,
            "%lld bytes more would take this rank from %lld bytes past its share of sherd.host_memory, "
            "%lld; the plan has room for two units to be held at once",
            (long long)bytes, (long long)ledger->host.now, (long long)ledger->host_limit);
    size_t size = mapped_size(bytes);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, errno, "cannot allocate %lld bytes of host memory",
                                (long long)bytes);
    /* All are advice. A fork would otherwise race with direct I/O, and make every page fault again. */
    madvise(data, size, MADV_HUGEPAGE);
    madvise(data, size, MADV_DONTFORK);
    if (ledger->topology)
        sherd_topology_place(ledger->topology, data, size);

    *region = (struct sherd_region){.data = data, .bytes = bytes, .wants_pin = pin, .vacated = true};
    sherd_region_occupy(region, ledger);
    return 0;
}

void sherd_region_unmap(struct sherd_region *region, struct sherd_ledger *ledger)
{
    if (!region->data)
        return;
    munmap(region->data, mapped_size(region->bytes));
    account(region, region->vacated ? 0 : -region->bytes, ledger);
    *region = (struct sherd_region){0};
}
