#include "offload/memory.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/arith.h"
#include "base/pages.h"
#include "base/status.h"
#include "offload/topology.h"

static size_t mapped_size(int64_t bytes)
{
    return (size_t)sherd_max(bytes, 1);
}

static void account(const struct sherd_region *region, int64_t bytes, struct sherd_ledger *ledger)
{
    sherd_gauge_add(region->on_device ? &ledger->on_device : &ledger->host, bytes);
    if (region->pinned)
        sherd_gauge_add(&ledger->pinned, bytes);
}

static int check_limit(int64_t held, int64_t bytes, int64_t limit, const char *key)
{
    if (limit == 0 || held + bytes <= limit)
        return 0;
    return SHERD_FAIL(
        SHERD_ERR_MEMORY,
        "%lld bytes more would take this rank from %lld bytes past its share of %s, %lld; the "
        "plan has room for two units to be held at once, and none for a gather scope or a deferred reduction",
        (long long)bytes, (long long)held, key, (long long)limit);
}

/* ---- Host memory ---- */

/* A GPU's driver has to do the pinning itself, or it would not copy from the pages directly. */
static void pin_pages(struct sherd_region *region, struct sherd_ledger *ledger)
{
    region->pinned = ledger->device
                         ? sherd_device_pin(ledger->device, region->data, region->bytes)
                         : mlock(sherd_region_own_data(region), (size_t)sherd_region_own_bytes(region)) == 0;
    if (!region->pinned)
        ledger->pin_error = ledger->device ? ENOMEM : errno;
}

static void unpin_pages(struct sherd_region *region, struct sherd_ledger *ledger)
{
    if (region->pinned && ledger->device)
        sherd_device_unpin(ledger->device, region->data);
    else if (region->pinned)
        munlock(sherd_region_own_data(region), (size_t)sherd_region_own_bytes(region));
    region->pinned = false;
}

int sherd_region_map(struct sherd_region *region, int64_t bytes, bool pin, struct sherd_ledger *ledger)
{
    SHERD_TRY(check_limit(ledger->host.now, bytes, ledger->host_limit, "sherd.host_memory"));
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
    return sherd_region_occupy(region, ledger);
}

/* ---- Shared memory ---- */

static void settle_in(struct sherd_region *region, struct sherd_ledger *ledger)
{
    if (!region->on_device && region->wants_pin && region->bytes > 0)
        pin_pages(region, ledger);
    region->vacated = false;
    account(region, sherd_region_own_bytes(region), ledger);
}

int sherd_region_adopt(struct sherd_region *region, struct sherd_share share, char *data, int64_t bytes,
                       bool pin, struct sherd_ledger *ledger)
{
    int status = check_limit(ledger->host.now, share.part_bytes, ledger->host_limit, "sherd.host_memory");
    *region = (struct sherd_region){
        .data = data, .bytes = bytes, .wants_pin = pin, .vacated = true, .share = share};
    if (status) {
        sherd_region_unmap(region, ledger);
        return status;
    }
    settle_in(region, ledger);
    return 0;
}

/* Touching the pages would raise SIGBUS if /dev/shm were full. Before Linux 5.14 there is no other way. */
static int reserve_own_part(const struct sherd_region *region)
{
    char *part = sherd_region_own_data(region);
    if (madvise(part, (size_t)region->share.part_bytes, MADV_POPULATE_WRITE) != 0 && errno != EINVAL)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "/dev/shm no longer has room for %lld bytes",
                          (long long)region->share.part_bytes);
    sherd_collapse_pages(part, region->share.part_bytes);
    return 0;
}

/* ---- Any kind ---- */

int sherd_region_map_device(struct sherd_region *region, int64_t bytes, struct sherd_ledger *ledger)
{
    SHERD_TRY(check_limit(ledger->on_device.now, bytes, ledger->device_limit, "sherd.device_memory"));
    *region = (struct sherd_region){.bytes = bytes, .on_device = true, .vacated = true};
    return sherd_region_occupy(region, ledger);
}

int sherd_region_occupy(struct sherd_region *region, struct sherd_ledger *ledger)
{
    if (!region->vacated)
        return 0;
    if (region->on_device)
        SHERD_TRY(sherd_device_allocate(ledger->device, sherd_max(region->bytes, 1), &region->data));
    if (region->share.mapping)
        SHERD_TRY(reserve_own_part(region));
    settle_in(region, ledger);
    return 0;
}

/* A neighbour may still be reading a shared region that is unmapped, so its pages then stay. */
static void move_out(struct sherd_region *region, bool keep_shared_pages, struct sherd_ledger *ledger)
{
    if (!region->data || region->vacated)
        return;
    account(region, -sherd_region_own_bytes(region), ledger);
    region->vacated = true;
    if (region->on_device) {
        sherd_device_release(ledger->device, region->data);
        region->data = NULL;
        return;
    }
    unpin_pages(region, ledger);
    madvise(sherd_region_own_data(region), mapped_size(sherd_region_own_bytes(region)),
            region->share.mapping && !keep_shared_pages ? MADV_REMOVE : MADV_DONTNEED);
}

void sherd_region_vacate(struct sherd_region *region, struct sherd_ledger *ledger)
{
    move_out(region, false, ledger);
}

void sherd_region_unmap(struct sherd_region *region, struct sherd_ledger *ledger)
{
    move_out(region, true, ledger);
    if (region->share.mapping)
        munmap(region->share.mapping, (size_t)(region->share.parts * region->share.part_bytes));
    else if (region->data)
        munmap(region->data, mapped_size(region->bytes));
    *region = (struct sherd_region){0};
}
