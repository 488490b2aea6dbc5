/* The public calls. */
#include "lib/config/handle.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/config/resolve.h"
#include "lib/config/suggest.h"

#define REQUIRE_ARGUMENT(pointer)                                                                            \
    do {                                                                                                     \
        if (!(pointer))                                                                                      \
            return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%s: %s is NULL", __func__, #pointer);                     \
    } while (0)

int sherd_config_create(sherd_config **config)
{
    REQUIRE_ARGUMENT(config);
    *config = calloc(1, sizeof **config);
    return *config ? 0 : SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory for a config");
}

void sherd_config_free(sherd_config *config)
{
    if (!config)
        return;
    sherd_arena_free(&config->overrides.arena);
    sherd_arena_free(&config->files.arena);
    sherd_arena_free(&config->expectations.arena);
    free(config);
}

int sherd_config_copy(const sherd_config *config, sherd_config **copy)
{
    REQUIRE_ARGUMENT(copy);
    *copy = NULL;
    REQUIRE_ARGUMENT(config);
    SHERD_TRY(sherd_config_create(copy));
    **copy = *config;
    (*copy)->overrides.arena = sherd_arena_share(&config->overrides.arena);
    (*copy)->files.arena = sherd_arena_share(&config->files.arena);
    (*copy)->expectations.arena = sherd_arena_share(&config->expectations.arena);
    return 0;
}

/* Reads one byte beyond the limit at most, so that a huge file or an endless pipe is refused at once. */
static int read_stream(sherd_config *config, const char *path, FILE *stream)
{
    char *text = malloc(SHERD_HJSON_MAX_BYTES + 2);
    if (!text)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory for reading %s", path);
    size_t length = fread(text, 1, SHERD_HJSON_MAX_BYTES + 1, stream);
    text[length] = '\0';
    int status = ferror(stream) ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot read the config %s", path)
                                : sherd_layer_read(&config->files, path, text, length);
    free(text);
    return status;
}

int sherd_config_read_file(sherd_config *config, const char *path)
{
    REQUIRE_ARGUMENT(config);
    REQUIRE_ARGUMENT(path);
    FILE *stream = fopen(path, "re");
    if (!stream)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the config %s", path);
    int status = read_stream(config, path, stream);
    fclose(stream);
    return status;
}

int sherd_config_read_string(sherd_config *config, const char *text)
{
    REQUIRE_ARGUMENT(config);
    REQUIRE_ARGUMENT(text);
    return sherd_layer_read(&config->files, NULL, text, strnlen(text, SHERD_HJSON_MAX_BYTES + 1));
}

int sherd_config_set(sherd_config *config, const char *key, const char *value)
{
    REQUIRE_ARGUMENT(config);
    REQUIRE_ARGUMENT(key);
    REQUIRE_ARGUMENT(value);
    return sherd_layer_assign(&config->overrides, SHERD_FROM_SET, key, value);
}

int sherd_config_expect(sherd_config *config, const char *key, const char *value)
{
    REQUIRE_ARGUMENT(config);
    REQUIRE_ARGUMENT(key);
    REQUIRE_ARGUMENT(value);
    return sherd_layer_assign(&config->expectations, SHERD_FROM_EXPECT, key, value);
}

int sherd_config_set_log(sherd_config *config, sherd_log_function log, void *context)
{
    REQUIRE_ARGUMENT(config);
    config->logger = (struct sherd_logger){.function = log, .context = context};
    return 0;
}

static int copy_value(int id, const struct sherd_value *value, char *text, int64_t size)
{
    struct sherd_value_text found = sherd_value_text(&sherd_keys[id], value);
    size_t needed = strlen(found.text) + 1;
    if (size < (int64_t)needed)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "sherd_config_get: %s needs %zu bytes, but size is %" PRId64,
                          sherd_keys[id].name, needed, size);
    memcpy(text, found.text, needed);
    return 0;
}

int sherd_config_get(const sherd_config *config, int ranks, const char *key, char *text, int64_t size)
{
    REQUIRE_ARGUMENT(config);
    REQUIRE_ARGUMENT(key);
    REQUIRE_ARGUMENT(text);
    int id = sherd_find_key(key);
    if (id < 0)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "sherd_config_get: unknown key %s%s", sherd_excerpt(key).text,
                          sherd_is_section(key) ? "; that is a section" : sherd_suggestion(key).text);
    struct sherd_resolution resolution;
    int status = sherd_resolve(&resolution, config, ranks, &(struct sherd_logger){.muted = true});
    if (!status)
        status = copy_value(id, &resolution.values[id], text, size);
    sherd_arena_free(&resolution.arena);
    return status;
}

static int visit_key(const struct sherd_resolution *resolution, int id, sherd_config_visitor visit,
                     void *context)
{
    const struct sherd_key *key = &sherd_keys[id];
    const struct sherd_value *value = &resolution->values[id];
    if (value->origin == 0)
        return 0;
    char source[sizeof(struct sherd_place) + 64] = "";
    sherd_append(source, sizeof source, "%s%s", sherd_value_place(value).text,
                 sherd_has_effect(resolution, id) ? "" : "; no effect");
    if (!value->text) {
        visit(context, key->name,
              value->origin == SHERD_FROM_NOWHERE ? "null" : sherd_value_text(key, value).text, value->origin,
              source);
        return 0;
    }
    char quoted[6 * SHERD_PATH_SIZE] = ""; /* an escape takes up to 6 bytes */
    json_t *string = key->flags & SHERD_MAY_BE_LIST ? sherd_path_list(value->text) : NULL;
    if (!string)
        string = json_string(value->text);
    size_t length = string ? json_dumpb(string, quoted, sizeof quoted - 1, JSON_ENCODE_ANY) : 0;
    json_decref(string);
    if (length == 0)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory for the value of %s", key->name);
    visit(context, key->name, quoted, value->origin, source);
    return 0;
}

int sherd_config_describe(const sherd_config *config, int ranks, sherd_config_visitor visit, void *context)
{
    REQUIRE_ARGUMENT(config);
    struct sherd_resolution resolution;
    int status = sherd_resolve(&resolution, config, ranks, &config->logger);
    for (int id = 0; id < SHERD_KEY_COUNT && visit && !status; id++)
        status = visit_key(&resolution, id, visit, context);
    sherd_arena_free(&resolution.arena);
    return status;
}
