#include "lib/checkpoint/shard.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/hash.h"
#include "lib/checkpoint/names.h"

/* ---- Metadata ---- */

struct metadata {
    struct sherd_shard *shard;
    bool has_id, has_number; /* the expected ones */
    int valid_ranges;
    uint64_t listing;
};

/* Reads a count and the character after it. One that is missing or greater than `most` becomes -1. */
static int scan_count(struct sherd_json_reader *reader, int64_t most, int64_t *count, int *after)
{
    int digits = 0;
    for (*count = 0; *count <= most; digits++) {
        SHERD_TRY(sherd_json_next_character(reader, after));
        if (*after < '0' || *after > '9')
            break;
        *count = 10 * *count + (*after - '0');
    }
    *count = digits > 0 && *count <= most ? *count : -1;
    return 0;
}

static int read_ranges(struct sherd_json_reader *reader, struct metadata *found)
{
    const struct sherd_shard *shard = found->shard;
    const struct sherd_manifest *manifest = shard->manifest;
    int after = 0;
    found->listing = 0;
    for (found->valid_ranges = 0; found->valid_ranges < manifest->tensor_count; found->valid_ranges++) {
        const struct sherd_saved_tensor *tensor = &manifest->tensors[found->valid_ranges];
        struct sherd_range *range = &shard->ranges[found->valid_ranges];
        SHERD_TRY(scan_count(reader, tensor->count, &range->first, &after));
        if (range->first < 0 || after != ':')
            break;
        SHERD_TRY(scan_count(reader, tensor->count, &range->end, &after));
        if (range->end < range->first ||
            after != (found->valid_ranges + 1 < manifest->tensor_count ? ' ' : EOF))
            break;
        if (tensor->has_listed_ranges)
            found->listing = sherd_extend_listing(found->listing, *range);
    }
    while (after != EOF)
        SHERD_TRY(sherd_json_next_character(reader, &after));
    return 0;
}

static int compare_text(struct sherd_json_reader *reader, const char *expected, bool *is_equal)
{
    json_t *text;
    SHERD_TRY(sherd_json_parse(reader, &text));
    *is_equal = strcmp(json_string_value(text), expected) == 0;
    return 0;
}

static int read_metadata(struct sherd_json_reader *reader, const char *key, void *context)
{
    struct metadata *found = context;
    if (strcmp(key, SHERD_SHARD_ID_KEY) == 0)
        return compare_text(reader, sherd_hex(found->shard->manifest->id).text, &found->has_id);
    if (strcmp(key, SHERD_SHARD_NUMBER_KEY) == 0)
        return compare_text(reader, sherd_namef("%d", found->shard->number).text, &found->has_number);
    return strcmp(key, SHERD_SHARD_RANGES_KEY) == 0 ? read_ranges(reader, found) : sherd_json_skip(reader);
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

int sherd_shard_open(struct sherd_shard *shard, const struct sherd_manifest *manifest, int number)
{
    *shard = (struct sherd_shard){.manifest = manifest, .number = number};
    char path[PATH_MAX];
    SHERD_TRY(sherd_join_path(path, manifest->folder, sherd_shard_name(manifest->id, number).text));
    SHERD_TRY(SHERD_ALLOCATE(shard->ranges, manifest->tensor_count));
    /* Of several faults the most telling is reported: a foreign file often has another size too, and a short
       one also has a header that promises too much. */
    struct metadata found = {.shard = shard};
    int64_t data_start;
    int opened = sherd_input_open(&shard->file, NULL, path);
    if (!opened)
        opened = sherd_safetensors_visit(&shard->file, read_metadata, NULL, &found, &data_start);
    if (!opened && !(found.has_id && found.has_number))
        return SHERD_FAIL(SHERD_ERR_FORMAT, "the shard %s belongs to another %s", path,
                          found.has_id ? "rank" : "checkpoint");
    SHERD_TRY(check_size(path, manifest->shards[number].bytes));
    SHERD_TRY(opened);
    if (found.valid_ranges < manifest->tensor_count)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it has no valid range for tensor \"%s\"", path,
                          manifest->tensors[found.valid_ranges].name);
    if (manifest->listings && found.listing != manifest->listings[number])
        return SHERD_FAIL(SHERD_ERR_FORMAT,
                          "%s is damaged: its ranges of local tensors are not the manifest's", path);
    return 0;
}

void sherd_shard_close(struct sherd_shard *shard)
{
    sherd_input_close(&shard->file);
    free(shard->begins);
    free(shard->ranges);
    *shard = (struct sherd_shard){0};
}

/* ---- Entries ---- */

struct entries {
    struct sherd_shard *shard;
    /* Entries tile the data only if each one's end is another's beginning, so this cancels out but for the
       data's two ends. It needs no table of them. */
    uint64_t loose_ends;
};

static uint64_t mark_of(int64_t begin, int64_t end)
{
    return sherd_hash_int(0, end) - sherd_hash_int(0, begin);
}

static int note_entry(const struct sherd_stored_tensor *entry, void *context)
{
    struct entries *entries = context;
    const struct sherd_shard *shard = entries->shard;
    const struct sherd_manifest *manifest = shard->manifest;
    entries->loose_ends += mark_of(entry->begin, entry->end);
    for (int field = 0; field < manifest->field_count; field++) {
        size_t length = strlen(manifest->fields[field]);
        if (strncmp(entry->name, manifest->fields[field], length) != 0 || entry->name[length] != ':')
            continue;
        int tensor = sherd_manifest_find(manifest, entry->name + length + 1);
        if (tensor < 0 || entry->type != manifest->tensors[tensor].type || entry->ndim != 1 ||
            entry->shape[0] != sherd_range_size(shard->ranges[tensor]))
            continue;
        int64_t *begin = &shard->begins[(int64_t)tensor * manifest->field_count + field];
        if (*begin)
            return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: \"%s\" is a duplicate", shard->file.path,
                              entry->name);
        *begin = entry->begin;
    }
    return 0;
}

static int read_entries(struct sherd_shard *shard)
{
    struct entries entries = {.shard = shard};
    int64_t data_start;
    SHERD_TRY(
        SHERD_ALLOCATE(shard->begins, (int64_t)shard->manifest->tensor_count * shard->manifest->field_count));
    SHERD_TRY(sherd_safetensors_visit(&shard->file, NULL, note_entry, &entries, &data_start));
    if (entries.loose_ends == mark_of(data_start, shard->file.size))
        return 0;
    return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: its entries overlap or leave a gap",
                      shard->file.path);
}

int sherd_shard_locate(struct sherd_shard *shard, int tensor, int field, int64_t *begin)
{
    const struct sherd_manifest *manifest = shard->manifest;
    SHERD_TRY(shard->begins ? 0 : read_entries(shard));
    *begin = shard->begins[(int64_t)tensor * manifest->field_count + field];
    if (*begin)
        return 0;
    return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it lacks its range of the %s of tensor \"%s\"",
                      shard->file.path, manifest->fields[field], manifest->tensors[tensor].name);
}
