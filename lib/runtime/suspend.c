#include "lib/runtime/suspend.h"

#include "base/pages.h"
#include "mpi/collective.h"

enum { HOST_REGIONS = 4 };

/* The regions of host memory that hold arrays. */
static struct sherd_region *host_region(struct sherd_suspension *suspension, int number)
{
    struct sherd_region *regions[HOST_REGIONS] = {
        &suspension->storage->regions[SHERD_STORE_HOST], &suspension->storage->regions[SHERD_STORE_PINNED],
        &suspension->storage->regions[SHERD_STORE_SHARED], &suspension->evacuated};
    return regions[number];
}

static int64_t page_bytes(const struct sherd_region *region)
{
    return sherd_round_up(sherd_region_own_bytes(region), sherd_page_size());
}

static int await_transfers(struct sherd_group *group, struct sherd_io_queue *queue,
                           const int64_t *outstanding)
{
    struct sherd_wait wait = {0};
    while (*outstanding > 0) {
        int64_t before = *outstanding;
        SHERD_TRY(sherd_io_queue_poll(queue));
        group->activity += *outstanding != before;
        SHERD_TRY(sherd_group_wait(group, &wait));
    }
    return 0;
}

/* Copies the arrays of host memory to or from the parking file. */
static int move_arrays(struct sherd_suspension *suspension, bool writing)
{
    struct sherd_storage *storage = suspension->storage;
    struct sherd_io_queue *queue = NULL;
    int64_t offset = 0, outstanding = 0;
    int status = sherd_io_queue_create(&storage->io, HOST_REGIONS, &queue);
    for (int i = 0; !status && i < HOST_REGIONS; i++) {
        const struct sherd_region *region = host_region(suspension, i);
        struct sherd_transfer transfer = {&suspension->parked.file,      offset,  page_bytes(region),
                                          sherd_region_own_data(region), writing, &outstanding};
        if (transfer.bytes > 0)
            sherd_io_queue_add(queue, &transfer);
        offset += transfer.bytes;
    }
    if (!status)
        status = await_transfers(storage->context->group, queue, &outstanding);
    sherd_io_queue_free(queue);
    return status;
}

/* Copies the GPU's arrays to or from host memory. */
static int cross_bus(struct sherd_suspension *suspension, bool evacuating)
{
    struct sherd_device *device = suspension->storage->context->device;
    struct sherd_region *arrays = &suspension->storage->regions[SHERD_STORE_DEVICE],
                        *copy = &suspension->evacuated;
    if (!device)
        return 0;
    SHERD_TRY(evacuating ? sherd_region_map(copy, arrays->bytes, false, &suspension->storage->ledger) : 0);
    enum sherd_queue queue = evacuating ? SHERD_QUEUE_TO_HOST : SHERD_QUEUE_TO_DEVICE;
    sherd_device_copy(device, queue, (evacuating ? copy : arrays)->data, (evacuating ? arrays : copy)->data,
                      arrays->bytes);
    sherd_device_await(device, sherd_device_record(device, queue));
    return sherd_device_status(device);
}

static int park_arrays(struct sherd_suspension *suspension)
{
    struct sherd_storage *storage = suspension->storage;
    const char *folder = storage->swap_folder;
    SHERD_TRY(cross_bus(suspension, true));
    if (!*folder)
        return 0;
    int64_t bytes = 0;
    for (int i = 0; i < HOST_REGIONS; i++)
        bytes += page_bytes(host_region(suspension, i));
    SHERD_TRY(sherd_swap_open(&suspension->parked, folder, bytes, &storage->ledger));
    return move_arrays(suspension, true);
}

static void vacate(struct sherd_suspension *suspension)
{
    struct sherd_storage *storage = suspension->storage;
    sherd_storage_vacate_buffers(storage);
    sherd_second_sums_vacate(suspension->second_sums);
    sherd_region_vacate(&storage->regions[SHERD_STORE_DEVICE], &storage->ledger);
    for (int i = 0; suspension->parked.file.path && i < HOST_REGIONS; i++)
        sherd_region_vacate(host_region(suspension, i), &storage->ledger);
}

void sherd_suspension_close(struct sherd_suspension *suspension)
{
    if (!suspension->storage)
        return;
    sherd_swap_close(&suspension->parked, &suspension->storage->ledger);
    sherd_region_unmap(&suspension->evacuated, &suspension->storage->ledger);
}

int sherd_suspension_begin(struct sherd_suspension *suspension, int *verdict)
{
    struct sherd_group *group = suspension->storage->context->group;
    /* Until they are here, neighbours may still use this rank's part of the shared weights. */
    SHERD_TRY(sherd_shares_memory(suspension->storage->plan->sharing) ? sherd_group_barrier(group) : 0);
    SHERD_TRY(sherd_group_agree(group, park_arrays(suspension), verdict));
    if (*verdict)
        sherd_suspension_close(suspension);
    else
        vacate(suspension);
    return 0;
}

static int occupy(struct sherd_suspension *suspension)
{
    struct sherd_storage *storage = suspension->storage;
    for (int i = 0; i < HOST_REGIONS; i++)
        SHERD_TRY(sherd_region_occupy(host_region(suspension, i), &storage->ledger));
    SHERD_TRY(sherd_region_occupy(&storage->regions[SHERD_STORE_DEVICE], &storage->ledger));
    SHERD_TRY(sherd_second_sums_occupy(suspension->second_sums));
    return sherd_storage_occupy_buffers(storage);
}

int sherd_suspension_end(struct sherd_suspension *suspension, int *verdict)
{
    struct sherd_group *group = suspension->storage->context->group;
    /* A GPU's driver pins the neighbours' pages too, so all must have given up their old ones. */
    SHERD_TRY(suspension->storage->plan->sharing.only_weights ? sherd_group_barrier(group) : 0);
    SHERD_TRY(sherd_group_agree(group, occupy(suspension), verdict));
    if (*verdict) {
        vacate(suspension);
        return 0;
    }
    SHERD_TRY(sherd_group_require(group, suspension->parked.file.path ? move_arrays(suspension, false) : 0));
    SHERD_TRY(cross_bus(suspension, false));
    sherd_suspension_close(suspension);
    return 0;
}
