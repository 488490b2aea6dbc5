/* Giving memory back between phases of training, and taking it again. Host addresses stay mapped, so
   nothing that points into them changes. */
#include "lib/call.h"
#include "mpi/collective.h"

enum { HOST_REGIONS = 4 };

/* The regions of host memory that hold arrays. */
static struct sherd_region *host_region(sherd_engine *engine, int number)
{
    struct sherd_region *regions[HOST_REGIONS] = {
        &engine->storage.regions[SHERD_STORE_HOST], &engine->storage.regions[SHERD_STORE_PINNED],
        &engine->storage.regions[SHERD_STORE_SHARED], &engine->gpu.evacuated};
    return regions[number];
}

static int64_t page_bytes(const struct sherd_region *region)
{
    return sherd_round_up(sherd_region_own_bytes(region), sherd_page_size());
}

static int await_transfers(sherd_engine *engine, struct sherd_io_queue *queue, const int64_t *outstanding)
{
    struct sherd_wait wait = {0};
    while (*outstanding > 0) {
        int64_t before = *outstanding;
        SHERD_TRY(sherd_io_queue_poll(queue));
        engine->group->activity += *outstanding != before;
        SHERD_TRY(sherd_group_wait(engine->group, &wait));
    }
    return 0;
}

/* Copies the arrays of host memory to or from the parking file. */
static int move_arrays(sherd_engine *engine, bool writing)
{
    struct sherd_storage *storage = &engine->storage;
    struct sherd_io_queue *queue = NULL;
    int64_t offset = 0, outstanding = 0;
    int status = sherd_io_queue_create(&storage->io, HOST_REGIONS, &queue);
    for (int i = 0; !status && i < HOST_REGIONS; i++) {
        const struct sherd_region *region = host_region(engine, i);
        struct sherd_transfer transfer = {&engine->parked.file,          offset,  page_bytes(region),
                                          sherd_region_own_data(region), writing, &outstanding};
        if (transfer.bytes > 0)
            sherd_io_queue_add(queue, &transfer);
        offset += transfer.bytes;
    }
    if (!status)
        status = await_transfers(engine, queue, &outstanding);
    sherd_io_queue_free(queue);
    return status;
}

static int park_arrays(sherd_engine *engine)
{
    struct sherd_storage *storage = &engine->storage;
    const char *folder = storage->swap_folder;
    SHERD_TRY(sherd_gpu_evacuate(engine));
    if (!*folder)
        return 0;
    int64_t bytes = 0;
    for (int i = 0; i < HOST_REGIONS; i++)
        bytes += page_bytes(host_region(engine, i));
    SHERD_TRY(sherd_swap_open(&engine->parked, folder, bytes, &storage->ledger));
    return move_arrays(engine, true);
}

static void vacate(sherd_engine *engine)
{
    struct sherd_storage *storage = &engine->storage;
    sherd_storage_vacate_buffers(storage);
    sherd_second_sums_vacate(engine);
    sherd_region_vacate(&storage->regions[SHERD_STORE_DEVICE], &storage->ledger);
    for (int i = 0; engine->parked.file.path && i < HOST_REGIONS; i++)
        sherd_region_vacate(host_region(engine, i), &storage->ledger);
}

static int suspend(sherd_engine *engine, int *verdict)
{
    struct sherd_storage *storage = &engine->storage;
    SHERD_TRY(sherd_save_conclude(engine));
    SHERD_TRY(sherd_prefetch_flush(engine));
    SHERD_TRY(sherd_reduce_settle(engine));
    SHERD_TRY(sherd_update_finish(engine));
    SHERD_TRY(sherd_node_meet(engine));
    SHERD_TRY(sherd_group_agree(engine->group, park_arrays(engine), verdict));
    if (*verdict) {
        sherd_swap_close(&engine->parked, &storage->ledger);
        sherd_region_unmap(&engine->gpu.evacuated, &storage->ledger);
        return 0;
    }
    vacate(engine);
    engine->suspended = true;
    return 0;
}

int sherd_suspend(sherd_engine *engine)
{
    int verdict = 0;
    SHERD_TRY(
        sherd_call_begin(engine, SHERD_OP_SUSPEND, 0, 0, sherd_check_nothing_held(engine, "sherd_suspend")));
    SHERD_TRY(sherd_call_end(engine, suspend(engine, &verdict)));
    return verdict;
}

static int occupy(sherd_engine *engine)
{
    struct sherd_storage *storage = &engine->storage;
    for (int i = 0; i < HOST_REGIONS; i++)
        SHERD_TRY(sherd_region_occupy(host_region(engine, i), &storage->ledger));
    SHERD_TRY(sherd_region_occupy(&storage->regions[SHERD_STORE_DEVICE], &storage->ledger));
    SHERD_TRY(sherd_second_sums_occupy(engine));
    return sherd_storage_occupy_buffers(storage);
}

static int resume(sherd_engine *engine, int *verdict)
{
    SHERD_TRY(sherd_group_agree(engine->group, occupy(engine), verdict));
    if (*verdict) {
        vacate(engine);
        return 0;
    }
    SHERD_TRY(sherd_succeed_together(engine, engine->parked.file.path ? move_arrays(engine, false) : 0));
    SHERD_TRY(sherd_gpu_repopulate(engine));
    sherd_swap_close(&engine->parked, &engine->storage.ledger);
    engine->suspended = false;
    return 0;
}

int sherd_resume(sherd_engine *engine)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    int verdict = 0;
    int checked = engine->suspended ? 0 : SHERD_FAIL(SHERD_ERR_STATE, "the engine is not suspended");
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_RESUME, 0, 0, checked));
    SHERD_TRY(sherd_call_end(engine, resume(engine, &verdict)));
    return verdict;
}
