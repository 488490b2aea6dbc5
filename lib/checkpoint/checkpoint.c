/* The public calls that open and describe a checkpoint without an engine. */
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "lib/checkpoint/catalog.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/user_data.h"

int sherd_checkpoint_open(const char *dir, const char *tag, sherd_checkpoint **checkpoint)
{
    struct sherd_name found;
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    *checkpoint = NULL;
    SHERD_TRY(sherd_check_folder_argument(dir));
    SHERD_TRY(sherd_folder_find(dir, tag, NULL, &found));
    SHERD_TRY(SHERD_ALLOCATE(*checkpoint, 1));
    int status = sherd_manifest_read(&(*checkpoint)->manifest, dir, found.text);
    if (status) {
        sherd_checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

void sherd_checkpoint_close(sherd_checkpoint *checkpoint)
{
    if (checkpoint)
        sherd_manifest_free(&checkpoint->manifest);
    free(checkpoint);
}

int sherd_checkpoint_stat(const sherd_checkpoint *checkpoint, const char *name, double *value)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    SHERD_TRY(sherd_check_pointer(name, "name"));
    SHERD_TRY(sherd_check_pointer(value, "value"));
    const struct sherd_manifest *manifest = &checkpoint->manifest;
    double parameters = 0, bytes = 0;
    for (int i = 0; i < manifest->tensor_count; i++)
        parameters += (double)manifest->tensors[i].count;
    for (int i = 0; i < manifest->shard_count; i++)
        bytes += (double)manifest->shards[i].bytes;
    const struct {
        const char *name;
        double value;
    } numbers[] = {
        {"version", (double)manifest->version},
        {"step", (double)manifest->counters.steps},
        {"updates", (double)manifest->counters.updates},
        {"skipped", (double)manifest->counters.skipped},
        {"working_type", manifest->working_type},
        {"tensors", manifest->tensor_count},
        {"parameters", parameters},
        {"shards", manifest->shard_count},
        {"bytes", bytes},
    };
    for (int i = 0; i < SHERD_COUNT_OF(numbers); i++) {
        if (strcmp(numbers[i].name, name) == 0) {
            *value = numbers[i].value;
            return 0;
        }
    }
    return SHERD_FAIL(SHERD_ERR_ARGUMENT, "a checkpoint has no statistic \"%s\"", sherd_excerpt(name).text);
}

int sherd_checkpoint_describe(const sherd_checkpoint *checkpoint, const char *name, const char **text)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    SHERD_TRY(sherd_check_pointer(name, "name"));
    SHERD_TRY(sherd_check_pointer(text, "text"));
    const struct sherd_manifest *manifest = &checkpoint->manifest;
    const char *const facts[][2] = {{"path", manifest->folder},
                                    {"writer", manifest->writer},
                                    {"time", manifest->time},
                                    {"precision", sherd_type_name(manifest->working_type)},
                                    {"optimizer", manifest->optimizer}};
    for (int i = 0; i < SHERD_COUNT_OF(facts); i++) {
        if (strcmp(facts[i][0], name) == 0) {
            *text = facts[i][1];
            return 0;
        }
    }
    return SHERD_FAIL(SHERD_ERR_ARGUMENT, "a checkpoint has no fact \"%s\"", sherd_excerpt(name).text);
}

int sherd_checkpoint_user_data(const sherd_checkpoint *checkpoint, const char *name, void *bytes,
                               int64_t capacity, int64_t *size)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    char escaped[SHERD_LONGEST_ESCAPED_NAME + 1];
    SHERD_TRY(sherd_check_user_data_query(name, bytes, capacity, size, escaped));
    const struct sherd_saved_value *value = sherd_manifest_find_value(&checkpoint->manifest, escaped);
    *size = value ? value->size : -1;
    return value && capacity > 0 ? sherd_manifest_read_value(&checkpoint->manifest, value, bytes, capacity)
                                 : 0;
}
