#include "lib/checkpoint/user_data.h"

#include <string.h>

#include "base/alloc.h"
#include "lib/budget.h"
#include "lib/call.h"
#include "lib/checkpoint/names.h"

enum { MOST_BYTES = 16 << 20, UNCOUNTED_MEMORY = 1 << 20, TABLE_BYTES = 256 };

/* ---- The budget ---- */

int64_t sherd_user_value_memory(const char *name, int64_t size)
{
    return TABLE_BYTES + 2 * (int64_t)strlen(name) + size;
}

/* A plan may fill its budget, and must still allow a position and a config. */
static int64_t counted(int64_t memory)
{
    return sherd_max(memory - UNCOUNTED_MEMORY, 0);
}

int sherd_user_data_check_room(const sherd_engine *engine, int64_t memory)
{
    if (!engine->planned || engine->settings.host_memory == 0)
        return 0;
    int64_t room = sherd_budget_host_share(engine) - sherd_plan_host_bytes(&engine->plan) +
                   engine->saver.planned_user_bytes;
    if (counted(memory) <= room)
        return 0;
    return SHERD_FAIL(
        SHERD_ERR_MEMORY,
        "user data need %.1f MiB on each rank, but the plan leaves %.1f MiB of sherd.host_memory; "
        "set data of that size before sherd_commit, so that it makes room, or raise the budget",
        (double)memory / (1 << 20), (double)(room + UNCOUNTED_MEMORY) / (1 << 20));
}

/* Before commit, what the data take goes into the plan. Later, more than that is taken from the arrays. */
static void update_budget(sherd_engine *engine)
{
    struct sherd_saver *saver = &engine->saver;
    int64_t growth = counted(saver->user_data ? saver->user_data->memory : 0) - saver->planned_user_bytes;
    if (!engine->planned) {
        engine->model.reserved_bytes += growth;
        saver->planned_user_bytes += growth;
    } else if (engine->settings.host_memory > 0) {
        engine->storage.ledger.host_limit = sherd_budget_array_limit(engine) - sherd_max(growth, 0);
    }
}

/* ---- The table ---- */

static struct sherd_user_value *find(const struct sherd_user_data *data, const char *name)
{
    const json_t *position = data ? json_object_get(data->positions, name) : NULL;
    return position ? &data->values[json_integer_value(position)] : NULL;
}

const struct sherd_user_value *sherd_user_data_find(const struct sherd_user_data *data, const char *name)
{
    return find(data, name);
}

static int add_empty(struct sherd_user_data *data, const char *name)
{
    struct sherd_user_value *grown = sherd_grow(data->values, data->count, sizeof *grown);
    if (!grown)
        return SHERD_OUT_OF_MEMORY();
    data->values = grown;
    data->positions = data->positions ? data->positions : json_object();
    char *copy = strdup(name);
    if (!copy || json_object_set_new(data->positions, name, json_integer(data->count)) != 0) {
        free(copy);
        return SHERD_OUT_OF_MEMORY();
    }
    grown[data->count++] = (struct sherd_user_value){.name = copy};
    data->memory += sherd_user_value_memory(name, 0);
    return 0;
}

static void remove_value(struct sherd_user_data *data, struct sherd_user_value *value)
{
    const struct sherd_user_value *last = &data->values[--data->count];
    data->bytes -= value->size;
    data->memory -= sherd_user_value_memory(value->name, value->size);
    json_integer_set(json_object_get(data->positions, last->name), value - data->values);
    json_object_del(data->positions, value->name);
    free(value->name);
    free(value->bytes);
    *value = *last;
}

int sherd_user_data_make(sherd_engine *engine, const char *name, int64_t size, char **bytes)
{
    SHERD_TRY(engine->saver.user_data ? 0 : SHERD_ALLOCATE(engine->saver.user_data, 0));
    struct sherd_user_data *data = engine->saver.user_data;
    struct sherd_user_value *value = find(data, name);
    bool is_new = !value;
    if (is_new) {
        SHERD_TRY(add_empty(data, name));
        value = &data->values[data->count - 1];
    }
    *bytes = realloc(value->bytes, (size_t)size + 1);
    if (!*bytes) {
        if (is_new)
            remove_value(data, value);
        return SHERD_OUT_OF_MEMORY();
    }
    data->bytes += size - value->size;
    data->memory += size - value->size;
    value->bytes = *bytes;
    value->size = size;
    update_budget(engine);
    return 0;
}

void sherd_user_data_free(struct sherd_user_data *data)
{
    if (!data)
        return;
    for (int i = 0; i < data->count; i++) {
        free(data->values[i].name);
        free(data->values[i].bytes);
    }
    free(data->values);
    json_decref(data->positions);
    free(data);
}

void sherd_user_data_clear(sherd_engine *engine)
{
    sherd_user_data_free(engine->saver.user_data);
    engine->saver.user_data = NULL;
    update_budget(engine);
}

/* ---- The public calls ---- */

static int escape_name(char *escaped, const char *name)
{
    if (!name || !*name || strlen(name) > SHERD_LONGEST_SAVED_NAME)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "user data need a name of 1 to %d bytes",
                          SHERD_LONGEST_SAVED_NAME);
    sherd_escape_name(escaped, name);
    return 0;
}

static int check_size(const sherd_engine *engine, const char *name, int64_t size)
{
    const struct sherd_user_data *data = engine->saver.user_data;
    const struct sherd_user_value *old = find(data, name);
    if (size > MOST_BYTES - (data ? data->bytes : 0) + (old ? old->size : 0))
        return SHERD_FAIL(SHERD_ERR_ARGUMENT,
                          "with the %lld bytes of \"%s\", user data would exceed %d MiB; add large arrays as "
                          "frozen tensors",
                          (long long)size, name, MOST_BYTES >> 20);
    int64_t growth = old ? size - old->size : sherd_user_value_memory(name, size);
    return sherd_user_data_check_room(engine, (data ? data->memory : 0) + growth);
}

int sherd_set_user_data(sherd_engine *engine, const char *name, const void *bytes, int64_t size)
{
    char escaped[SHERD_LONGEST_ESCAPED_NAME + 1], *copy;
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(size > 0 ? sherd_check_pointer(bytes, "bytes") : 0);
    SHERD_TRY(escape_name(escaped, name));
    if (size < 0) {
        struct sherd_user_value *value = find(engine->saver.user_data, escaped);
        if (value)
            remove_value(engine->saver.user_data, value);
        update_budget(engine);
        return 0;
    }
    SHERD_TRY(check_size(engine, escaped, size));
    SHERD_TRY(sherd_user_data_make(engine, escaped, size, &copy));
    if (size > 0)
        memcpy(copy, bytes, (size_t)size);
    return 0;
}

int sherd_check_user_data_query(const char *name, const void *bytes, int64_t capacity, const int64_t *size,
                                char *escaped)
{
    SHERD_TRY(sherd_check_pointer(size, "size"));
    SHERD_TRY(capacity > 0 ? sherd_check_pointer(bytes, "bytes") : 0);
    return escape_name(escaped, name);
}

int sherd_user_data(sherd_engine *engine, const char *name, void *bytes, int64_t capacity, int64_t *size)
{
    char escaped[SHERD_LONGEST_ESCAPED_NAME + 1];
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_check_user_data_query(name, bytes, capacity, size, escaped));
    const struct sherd_user_value *value = find(engine->saver.user_data, escaped);
    *size = value ? value->size : -1;
    if (value && capacity > 0)
        memcpy(bytes, value->bytes, (size_t)sherd_min(capacity, value->size));
    return 0;
}
