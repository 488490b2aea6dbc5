/* The public calls that lend the engine's communicator, deadline, shared memory and log to the caller. */
#include "lib/api/call.h"
#include "mpi/collective.h"

#define MOST_MAPPED_BYTES (INT64_C(1) << 56)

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

static int check_map(const sherd_engine *engine, int64_t bytes, bool has_outputs)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    if (!has_outputs)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "sherd_map_shared: an argument is NULL");
    if (bytes < 0 || bytes > MOST_MAPPED_BYTES)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%lld bytes cannot be mapped", (long long)bytes);
    return 0;
}

int sherd_map_shared(sherd_engine *engine, int64_t bytes, void **memory, int *place, int *sharers)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_MAP_SHARED, 0, 0,
                               check_map(engine, bytes, memory && place && sharers)));
    struct sherd_segment segment = {0};
    int verdict = 0;
    SHERD_TRY(sherd_call_end(engine, sherd_mappings_add(&engine->mappings, &engine->context,
                                                        engine->affinity.part, bytes, &segment, &verdict)));
    if (!verdict && memory && place && sharers) {
        *memory = segment.data;
        *place = segment.neighbours.index;
        *sharers = segment.neighbours.count;
    }
    return verdict;
}

int sherd_unmap_shared(sherd_engine *engine, void *memory)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    return sherd_mappings_remove(&engine->mappings, memory);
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
