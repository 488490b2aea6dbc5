/* Memory for arrays, straight from the kernel or the GPU's driver, and accounted for. */
#ifndef SHERD_OFFLOAD_MEMORY_H
#define SHERD_OFFLOAD_MEMORY_H

#include "offload/device.h"

struct sherd_topology;

struct sherd_gauge {
    int64_t now, peak;
};

/* What one engine holds, by tier. Pinned bytes count as host bytes too. */
struct sherd_ledger {
    struct sherd_gauge host, pinned, nvme, on_device;
    int64_t host_limit, device_limit;      /* 0: none */
    const struct sherd_topology *topology; /* may be NULL */
    struct sherd_device *device;           /* likewise */
    int pin_error;                         /* the errno of a refused pin */
};

static inline void sherd_gauge_add(struct sherd_gauge *gauge, int64_t bytes)
{
    gauge->now += bytes;
    if (gauge->now > gauge->peak)
        gauge->peak = gauge->now;
}

/* A mapping that several ranks have, in parts of which each pays for one. */
struct sherd_share {
    char *mapping;
    int64_t part_bytes;
    int parts, own;
};

struct sherd_region {
    char *data; /* never NULL once mapped, even with no bytes */
    int64_t bytes;
    bool on_device, wants_pin, pinned, vacated;
    struct sherd_share share; /* that it lies in, or all zeros */
};

/* Maps zeroed, page-aligned memory on this rank's NUMA node. If it cannot be pinned it stays pageable, and
   the ledger notes why. */
int sherd_region_map(struct sherd_region *region, int64_t bytes, bool pin, struct sherd_ledger *ledger);

/* The same on the ledger's device, with arbitrary contents. */
int sherd_region_map_device(struct sherd_region *region, int64_t bytes, struct sherd_ledger *ledger);

/* Takes over a mapping whose own part is reserved, even if this fails. The region is `bytes` of it from
 * `data`. */
int sherd_region_adopt(struct sherd_region *region, struct sherd_share share, char *data, int64_t bytes,
                       bool pin, struct sherd_ledger *ledger);

/* The memory that this rank pays for, and that is pinned and vacated: the region, or the own part of its
 * share. */
static inline char *sherd_region_own_data(const struct sherd_region *region)
{
    return region->share.mapping ? region->share.mapping + region->share.own * region->share.part_bytes
                                 : region->data;
}

static inline int64_t sherd_region_own_bytes(const struct sherd_region *region)
{
    return region->share.mapping ? region->share.part_bytes : region->bytes;
}

/* The rest allow a region that was never mapped. */
void sherd_region_unmap(struct sherd_region *region, struct sherd_ledger *ledger);

/* Gives the pages back to the kernel but keeps the addresses; and takes them again, zeroed. Either does
   nothing if it has been done. A region on the device gets a new address; only that and a shared one can
   fail. */
void sherd_region_vacate(struct sherd_region *region, struct sherd_ledger *ledger);
int sherd_region_occupy(struct sherd_region *region, struct sherd_ledger *ledger);

#endif
