/* The public calls that choose a GPU and a stream. */
#include "lib/api/call.h"

static int check_has_gpu(const sherd_engine *engine, const char *call)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    if (engine->gpu.calls)
        return 0;
    return SHERD_FAIL(SHERD_ERR_STATE, "%s needs a GPU, but %s", call,
                      engine->settings.on_gpu ? "a dry run has none" : "sherd.device is cpu");
}

int sherd_set_gpu(sherd_engine *engine, int gpu)
{
    SHERD_TRY(check_has_gpu(engine, "sherd_set_gpu"));
    if (engine->gpu.device)
        return SHERD_FAIL(SHERD_ERR_STATE, "the engine is on GPU %d, and cannot move after sherd_commit",
                          engine->gpu.chosen);
    SHERD_TRY(sherd_check_id("GPU", gpu, engine->gpu.count));
    engine->gpu.chosen = gpu;
    engine->gpu.sharers = engine->group->node_ranks; /* for all that is known until commit */
    return 0;
}

int sherd_set_stream(sherd_engine *engine, void *stream)
{
    SHERD_TRY(check_has_gpu(engine, "sherd_set_stream"));
    if (sherd_holds_any(&engine->acquirer))
        return SHERD_FAIL(SHERD_ERR_STATE, "the stream cannot change while a unit is held");
    struct sherd_gpu *gpu = &engine->gpu;
    gpu->callers_stream = stream;
    sherd_gpu_enter(gpu);
    sherd_device_adopt(gpu->device, stream);
    sherd_gpu_leave(gpu);
    return sherd_device_status(gpu->device);
}

int sherd_stream(sherd_engine *engine, void **stream)
{
    SHERD_TRY(check_has_gpu(engine, "sherd_stream"));
    SHERD_TRY(sherd_check_pointer(stream, "stream"));
    *stream = engine->gpu.callers_stream;
    return 0;
}
