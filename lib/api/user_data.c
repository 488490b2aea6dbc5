#include "lib/api/user_data.h"

#include <string.h>

#include "lib/checkpoint/names.h"
#include "lib/checkpoint/tokenizer_files.h"
#include "lib/plan/footprint.h"

/* A plan may fill its budget, and must still allow a position and a config. */
enum { UNCOUNTED_MEMORY = 1 << 20 };

int64_t sherd_user_room(const sherd_engine *engine)
{
    if (!engine->planned || engine->plan.host_budget == 0)
        return INT64_MAX;
    return engine->plan.host_budget - sherd_plan_host_bytes(&engine->plan) + engine->planned_user_bytes +
           UNCOUNTED_MEMORY;
}

/* Before commit, what the data take goes into the plan. Later, more than that is taken from the arrays. */
void sherd_charge_user_data(sherd_engine *engine)
{
    int64_t growth = sherd_max(engine->user_data.memory - UNCOUNTED_MEMORY, 0) - engine->planned_user_bytes;
    if (!engine->planned) {
        engine->model.reserved_bytes += growth;
        engine->planned_user_bytes += growth;
    } else if (engine->plan.host_budget > 0) {
        engine->storage.ledger.host_limit =
            engine->plan.host_budget - engine->plan.other_bytes - sherd_max(growth, 0);
    }
}

int sherd_set_user_data(sherd_engine *engine, const char *name, const void *bytes, int64_t size)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_user_data_set(&engine->user_data, name, bytes, size, sherd_user_room(engine)));
    sherd_charge_user_data(engine);
    return 0;
}

int sherd_user_data(sherd_engine *engine, const char *name, void *bytes, int64_t capacity, int64_t *size)
{
    char escaped[SHERD_LONGEST_ESCAPED_NAME + 1];
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_check_user_data_query(name, bytes, capacity, size, escaped));
    const struct sherd_user_value *value = sherd_user_data_find(&engine->user_data, escaped);
    *size = value ? value->size : -1;
    if (value && capacity > 0)
        memcpy(bytes, value->bytes, (size_t)sherd_min(capacity, value->size));
    return 0;
}

int sherd_keep_config_with_weights(sherd_engine *engine)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    engine->user_data.keeps_config_with_weights = true;
    return 0;
}

int sherd_set_source_folder(sherd_engine *engine, const char *dir)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_check_folder_argument(dir));
    if (engine->affinity.rank == 0)
        SHERD_TRY(sherd_note_source_folder(&engine->user_data, dir, sherd_user_room(engine)));
    sherd_charge_user_data(engine);
    return 0;
}
