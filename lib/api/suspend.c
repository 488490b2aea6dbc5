/* The public calls that give an engine's memory back for a while. */
#include "lib/api/call.h"

static int suspend(sherd_engine *engine, int *verdict)
{
    SHERD_TRY(sherd_save_conclude(&engine->saver));
    SHERD_TRY(sherd_prefetch_flush(&engine->prefetcher));
    SHERD_TRY(sherd_gradients_settle(&engine->gradients));
    SHERD_TRY(sherd_storage_quiesce(&engine->storage));
    SHERD_TRY(sherd_suspension_begin(&engine->suspension, verdict));
    engine->suspended = !*verdict;
    return 0;
}

int sherd_suspend(sherd_engine *engine)
{
    int verdict = 0;
    SHERD_TRY(
        sherd_call_begin(engine, SHERD_OP_SUSPEND, 0, 0, sherd_check_nothing_held(engine, "sherd_suspend")));
    return sherd_call_decide(engine, suspend(engine, &verdict), &verdict);
}

static int resume(sherd_engine *engine, int *verdict)
{
    SHERD_TRY(sherd_suspension_end(&engine->suspension, verdict));
    engine->suspended = *verdict != 0;
    if (!engine->suspended)
        sherd_all_gather_locate(&engine->all_gather);
    return 0;
}

int sherd_resume(sherd_engine *engine)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    int verdict = 0;
    int checked = engine->suspended ? 0 : SHERD_FAIL(SHERD_ERR_STATE, "the engine is not suspended");
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_RESUME, 0, 0, checked));
    return sherd_call_decide(engine, resume(engine, &verdict), &verdict);
}
