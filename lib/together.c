/* The public calls that lend the engine's communicator, deadline and log to the caller. */
#include "lib/call.h"
#include "mpi/collective.h"

int sherd_agree(sherd_engine *engine, int status)
{
    int verdict = 0;
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_AGREE, 0, 0, sherd_check_pointer(engine, "engine")));
    atomic_thread_fence(memory_order_release); /* for the memory of sherd_map_shared */
    SHERD_TRY(sherd_call_end(engine, sherd_group_agree(engine->group, status, &verdict)));
    atomic_thread_fence(memory_order_acquire);
    return verdict;
}

static int check_sum(const sherd_engine *engine, const double *values, int64_t count, const double *sum)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_check_pointer(sum, "sum"));
    if (count < 0)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "the count is %lld", (long long)count);
    return count > 0 ? sherd_check_pointer(values, "values") : 0;
}

int sherd_sum(sherd_engine *engine, const double *values, int64_t count, double *sum)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_SUM, 0, 0, check_sum(engine, values, count, sum)));
    struct sherd_exact_sum total = {0};
    for (int64_t i = 0; i < count; i++)
        sherd_exact_add(&total, values[i]);
    int status = sherd_group_sum(engine->group, &total, 1);
    if (!status)
        *sum = sherd_exact_value(&total);
    return sherd_call_end(engine, status);
}

int sherd_log(sherd_engine *engine, int level, const char *message)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_check_pointer(message, "message"));
    if (level < SHERD_LOG_WARNING || level > SHERD_LOG_INFO)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%d is not a log level", level);
    sherd_logf(&engine->logger, level, "%s", message);
    return 0;
}
