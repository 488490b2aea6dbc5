#include "lib/gpu/gpu.h"

#include "base/alloc.h"
#include "lib/engine.h"

int sherd_gpu_settle(sherd_engine *engine)
{
    struct sherd_device *device = engine->gpu.device;
    struct sherd_fence fence = sherd_device_fence(device);
    SHERD_WAIT_UNTIL(engine->group, sherd_device_passed(device, &fence));
    return sherd_device_status(device);
}

void sherd_gpu_hand_over(sherd_engine *engine, int unit)
{
    sherd_device_follow(engine->gpu.device, SHERD_QUEUE_CALLER, engine->units[unit].updated);
    sherd_device_follow(engine->gpu.device, SHERD_QUEUE_CALLER, engine->units[unit].loaded);
}

void sherd_gpu_load(sherd_engine *engine, int unit, bool fills_loan, struct sherd_mark released)
{
    struct sherd_device *device = engine->gpu.device;
    const struct sherd_unit_plan *plan = &engine->plan.units[unit];
    const struct sherd_home *home = &plan->homes[SHERD_ARRAY_WEIGHTS];
    sherd_device_follow(device, SHERD_QUEUE_FETCH, engine->units[unit].updated);
    if (!device || !fills_loan)
        return;
    sherd_device_follow(device, SHERD_QUEUE_FETCH, released);
    struct sherd_range bytes = sherd_layout_bytes(&plan->layout, SHERD_LAYOUT_WEIGHTS, plan->shard);
    if (!sherd_home_is_file(home))
        sherd_device_copy(device, SHERD_QUEUE_FETCH, engine->units[unit].weights + bytes.first,
                          sherd_storage_view(&engine->storage, plan, SHERD_ARRAY_WEIGHTS).data,
                          sherd_range_size(bytes));
}

static int copy_and_wait(struct sherd_device *device, enum sherd_queue queue, void *to, const void *from,
                         int64_t bytes)
{
    sherd_device_copy(device, queue, to, from, bytes);
    sherd_device_await(device, sherd_device_mark(device, queue));
    return sherd_device_status(device);
}

int sherd_gpu_download(sherd_engine *engine, const void *data, int64_t bytes, void **copy)
{
    char *allocated;
    SHERD_TRY(SHERD_ALLOCATE(allocated, bytes));
    *copy = allocated;
    return copy_and_wait(engine->gpu.device, SHERD_QUEUE_CALLER, allocated, data, bytes);
}

int sherd_gpu_evacuate(sherd_engine *engine)
{
    struct sherd_gpu *gpu = &engine->gpu;
    const struct sherd_region *arrays = &engine->storage.regions[SHERD_STORE_DEVICE];
    if (!gpu->device)
        return 0;
    SHERD_TRY(sherd_region_map(&gpu->evacuated, arrays->bytes, false, &engine->storage.ledger));
    return copy_and_wait(gpu->device, SHERD_QUEUE_TO_HOST, gpu->evacuated.data, arrays->data, arrays->bytes);
}

int sherd_gpu_repopulate(sherd_engine *engine)
{
    struct sherd_gpu *gpu = &engine->gpu;
    const struct sherd_region *arrays = &engine->storage.regions[SHERD_STORE_DEVICE];
    if (!gpu->device)
        return 0;
    SHERD_TRY(
        copy_and_wait(gpu->device, SHERD_QUEUE_TO_DEVICE, arrays->data, gpu->evacuated.data, arrays->bytes));
    sherd_region_unmap(&gpu->evacuated, &engine->storage.ledger);
    sherd_fetch_locate(engine);
    return 0;
}
