#include "lib/checkpoint/shard.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "lib/checkpoint/names.h"

char *sherd_shard_entry_name(const char *field, const char *tensor)
{
    char *name;
    return asprintf(&name, "%s:%s", field, tensor) < 0 ? NULL : name;
}

static int check_size(const char *path, int64_t expected)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? SHERD_FAIL(SHERD_ERR_FORMAT, "the shard %s is missing", path)
                               : SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open %s", path);
    if (S_ISREG(facts.st_mode) && facts.st_size != expected)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "the shard %s is %s: it has %lld bytes, not %lld", path,
                          facts.st_size < expected ? "cut short" : "too long", (long long)facts.st_size,
                          (long long)expected);
    return 0;
}

static const char *metadata(const struct sherd_shard *shard, const char *key)
{
    const char *text =
        json_string_value(json_object_get(json_object_get(shard->contents.header, "__metadata__"), key));
    return text ? text : "";
}

static int check_origin(const struct sherd_shard *shard)
{
    const char *path = shard->contents.file.path;
    char number[16];
    snprintf(number, sizeof number, "%d", shard->number);
    if (strcmp(metadata(shard, SHERD_SHARD_ID_KEY), sherd_hex(shard->manifest->id).text) != 0)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "the shard %s belongs to another checkpoint", path);
    if (strcmp(metadata(shard, SHERD_SHARD_NUMBER_KEY), number) != 0)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "the shard %s belongs to another rank", path);
    return 0;
}

/* Reads a count no greater than `most`, and the character `after` it. */
static bool scan_count(const char **text, char after, int64_t most, int64_t *count)
{
    const char *digit = *text;
    for (*count = 0; *digit >= '0' && *digit <= '9' && *count <= most; digit++)
        *count = 10 * *count + (*digit - '0');
    bool found = digit > *text && *digit == after && *count <= most;
    *text = digit + (found && after);
    return found;
}

static int read_ranges(struct sherd_shard *shard)
{
    const struct sherd_manifest *manifest = shard->manifest;
    SHERD_TRY(SHERD_ALLOCATE(shard->ranges, manifest->tensor_count));
    const char *text = metadata(shard, SHERD_SHARD_RANGES_KEY);
    for (int i = 0; i < manifest->tensor_count; i++) {
        const struct sherd_saved_tensor *tensor = &manifest->tensors[i];
        struct sherd_range *range = &shard->ranges[i];
        if (!scan_count(&text, ':', tensor->count, &range->first) ||
            !scan_count(&text, i + 1 < manifest->tensor_count ? ' ' : '\0', tensor->count, &range->end) ||
            range->end < range->first ||
            (tensor->ranges && memcmp(range, &tensor->ranges[shard->number], sizeof *range) != 0))
            return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it has no valid range for tensor \"%s\"",
                              shard->contents.file.path, tensor->name);
    }
    return 0;
}

int sherd_shard_open(struct sherd_shard *shard, const char *folder, const struct sherd_manifest *manifest,
                     int number)
{
    *shard = (struct sherd_shard){.manifest = manifest, .number = number};
    char path[PATH_MAX];
    SHERD_TRY(sherd_join_path(path, folder, sherd_shard_name(manifest->id, number).text));
    /* Of several faults the most telling is reported: a foreign file often has another size too, and a short
       one also has a header that promises too much. */
    int opened = sherd_safetensors_open(&shard->contents, path);
    if (!opened)
        SHERD_TRY(check_origin(shard));
    SHERD_TRY(check_size(path, manifest->shards[number].bytes));
    return opened ? opened : read_ranges(shard);
}

void sherd_shard_close(struct sherd_shard *shard)
{
    sherd_safetensors_close(&shard->contents);
    free(shard->ranges);
    *shard = (struct sherd_shard){0};
}

int sherd_shard_entry(const struct sherd_shard *shard, int tensor, int field,
                      const struct sherd_stored_tensor **entry)
{
    const struct sherd_saved_tensor *saved = &shard->manifest->tensors[tensor];
    char *name = sherd_shard_entry_name(shard->manifest->fields[field], saved->name);
    if (!name)
        return SHERD_OUT_OF_MEMORY();
    const struct sherd_stored_tensor *found = *entry = sherd_safetensors_find(&shard->contents, name);
    free(name);
    if (found && found->type == saved->type && found->ndim == 1 &&
        found->shape[0] == sherd_range_size(shard->ranges[tensor]))
        return 0;
    return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it lacks its range of the %s of tensor \"%s\"",
                      shard->contents.file.path, shard->manifest->fields[field], saved->name);
}
