#include "lib/checkpoint/user_data.h"

#include <string.h>

#include "base/alloc.h"
#include "lib/call.h"
#include "lib/checkpoint/names.h"

enum { LONGEST_NAME = 1000, MOST_BYTES = 16 << 20 };

/* The caller frees *key, if this succeeds. */
static int make_key(const char *name, char **key)
{
    if (!name || !*name || strlen(name) > LONGEST_NAME)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "user data need a name of 1 to %d bytes", LONGEST_NAME);
    *key = sherd_escape_name(name);
    return *key ? 0 : SHERD_OUT_OF_MEMORY();
}

static int64_t bytes_besides(json_t *data, const char *key)
{
    int64_t bytes = 0;
    for (void *item = json_object_iter(data); item; item = json_object_iter_next(data, item))
        if (strcmp(json_object_iter_key(item), key) != 0)
            bytes += sherd_unescape(json_string_value(json_object_iter_value(item)), NULL, 0);
    return bytes;
}

static int store(json_t **data, const char *key, const void *bytes, int64_t size)
{
    if (size < 0) {
        json_object_del(*data, key);
        return 0;
    }
    if (size > MOST_BYTES - bytes_besides(*data, key))
        return SHERD_FAIL(SHERD_ERR_ARGUMENT,
                          "with the %lld bytes of \"%s\", user data would exceed %d MiB; add large arrays as "
                          "frozen tensors",
                          (long long)size, key, MOST_BYTES >> 20);
    if (!*data)
        *data = json_object();
    char *text = sherd_escape_bytes(bytes, size);
    bool stored = text && json_object_set_new(*data, key, json_string(text)) == 0;
    free(text);
    return stored ? 0 : SHERD_OUT_OF_MEMORY();
}

int sherd_set_user_data(sherd_engine *engine, const char *name, const void *bytes, int64_t size)
{
    char *key;
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(size > 0 ? sherd_check_pointer(bytes, "bytes") : 0);
    SHERD_TRY(make_key(name, &key));
    int status = store(&engine->saver.user_data, key, bytes, size);
    free(key);
    return status;
}

int sherd_copy_user_data(const json_t *data, const char *name, void *bytes, int64_t capacity, int64_t *size)
{
    char *key;
    SHERD_TRY(sherd_check_pointer(size, "size"));
    SHERD_TRY(capacity > 0 ? sherd_check_pointer(bytes, "bytes") : 0);
    SHERD_TRY(make_key(name, &key));
    const char *text = json_string_value(json_object_get(data, key));
    *size = text ? sherd_unescape(text, bytes, capacity) : -1;
    free(key);
    return 0;
}

int sherd_user_data(sherd_engine *engine, const char *name, void *bytes, int64_t capacity, int64_t *size)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    return sherd_copy_user_data(engine->saver.user_data, name, bytes, capacity, size);
}
