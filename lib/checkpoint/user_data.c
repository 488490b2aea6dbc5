#include "lib/checkpoint/user_data.h"

#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "lib/checkpoint/input_file.h"
#include "lib/checkpoint/names.h"
#include "sherd_checkpoint.h"

enum { MOST_BYTES = 16 << 20, TABLE_BYTES = 256 };

int64_t sherd_user_value_memory(const char *name, int64_t size)
{
    return TABLE_BYTES + 2 * (int64_t)strlen(name) + size;
}

int sherd_check_user_memory(int64_t memory, int64_t room)
{
    if (memory <= room)
        return 0;
    return SHERD_FAIL(
        SHERD_ERR_MEMORY,
        "user data need %.1f MiB on each rank, but the plan leaves %.1f MiB of sherd.host_memory; "
        "set data of that size before sherd_commit, so that it makes room, or raise the budget",
        (double)memory / (1 << 20), (double)room / (1 << 20));
}

struct sherd_user_value *sherd_user_data_find(const struct sherd_user_data *data, const char *name)
{
    const json_t *position = json_object_get(data->positions, name);
    return position ? &data->values[json_integer_value(position)] : NULL;
}

static int add_empty(struct sherd_user_data *data, const char *name)
{
    SHERD_TRY_APPEND(data->values, data->count, (struct sherd_user_value){.name = strdup(name)});
    char *copy = data->values[data->count - 1].name;
    data->positions = data->positions ? data->positions : json_object();
    if (!copy || json_object_set_new(data->positions, name, json_integer(data->count - 1)) != 0) {
        data->count--;
        free(copy);
        return SHERD_OUT_OF_MEMORY();
    }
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

int sherd_user_data_make(struct sherd_user_data *data, const char *name, int64_t size, char **bytes)
{
    struct sherd_user_value *value = sherd_user_data_find(data, name);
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
    return 0;
}

void sherd_user_data_clear(struct sherd_user_data *data)
{
    for (int i = 0; i < data->count; i++) {
        free(data->values[i].name);
        free(data->values[i].bytes);
    }
    free(data->values);
    json_decref(data->positions);
    *data = (struct sherd_user_data){.source_folder = data->source_folder,
                                     .keeps_config_with_weights = data->keeps_config_with_weights};
}

static int escape_name(char *escaped, const char *name)
{
    if (!name || !*name || strlen(name) > SHERD_LONGEST_SAVED_NAME)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "user data need a name of 1 to %d bytes",
                          SHERD_LONGEST_SAVED_NAME);
    sherd_escape_name(escaped, name);
    return 0;
}

static int check_size(const struct sherd_user_data *data, const char *name, int64_t size, int64_t room)
{
    const struct sherd_user_value *old = sherd_user_data_find(data, name);
    if (size > MOST_BYTES - data->bytes + (old ? old->size : 0))
        return SHERD_FAIL(SHERD_ERR_ARGUMENT,
                          "with the %lld bytes of \"%s\", user data would exceed %d MiB; add large arrays as "
                          "frozen tensors",
                          (long long)size, name, MOST_BYTES >> 20);
    int64_t growth = old ? size - old->size : sherd_user_value_memory(name, size);
    return sherd_check_user_memory(data->memory + growth, room);
}

int sherd_user_data_set(struct sherd_user_data *data, const char *name, const void *bytes, int64_t size,
                        int64_t room)
{
    char escaped[SHERD_LONGEST_ESCAPED_NAME + 1], *copy;
    SHERD_TRY(size > 0 ? sherd_check_pointer(bytes, "bytes") : 0);
    SHERD_TRY(escape_name(escaped, name));
    if (size < 0) {
        struct sherd_user_value *value = sherd_user_data_find(data, escaped);
        if (value)
            remove_value(data, value);
        return 0;
    }
    SHERD_TRY(check_size(data, escaped, size, room));
    SHERD_TRY(sherd_user_data_make(data, escaped, size, &copy));
    if (size > 0)
        memcpy(copy, bytes, (size_t)size);
    return 0;
}

int sherd_user_data_read_config(const struct sherd_user_data *data, const char *path, int64_t room,
                                struct sherd_user_value *config)
{
    char name[PATH_MAX];
    if (!data->keeps_config_with_weights || sherd_join_path(name, path, SHERD_MODEL_CONFIG) ||
        access(name, F_OK) != 0)
        return 0;
    struct sherd_input_file file = {0};
    int status = sherd_input_open(&file, NULL, name);
    config->size = file.size;
    if (!status)
        status = check_size(data, SHERD_MODEL_CONFIG, file.size, room);
    if (!status)
        status = SHERD_ALLOCATE(config->bytes, file.size + 1);
    if (!status)
        status = sherd_input_read(&file, 0, file.size, config->bytes);
    sherd_input_close(&file);
    return status;
}

int sherd_check_user_data_query(const char *name, const void *bytes, int64_t capacity, const int64_t *size,
                                char *escaped)
{
    SHERD_TRY(sherd_check_pointer(size, "size"));
    SHERD_TRY(capacity > 0 ? sherd_check_pointer(bytes, "bytes") : 0);
    return escape_name(escaped, name);
}
