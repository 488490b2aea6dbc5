/* A manifest is checked in full as it is read, so that its users can trust every member. */
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/tiling.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/names.h"
#include "lib/checkpoint/safetensors.h"

/* With this, no count of bytes overflows, and no counter does by counting on. */
#define LARGEST_COUNT (INT64_C(1) << 53)

/* The readers below return a harmless value for a bad one, and note the first key that had one. */
struct parser {
    const char *bad_key;
};

static bool expect(struct parser *parser, bool holds, const char *key)
{
    if (!holds && !parser->bad_key)
        parser->bad_key = key;
    return holds;
}

static int64_t as_count(struct parser *parser, const json_t *value, const char *key)
{
    int64_t count = json_integer_value(value);
    return expect(parser, json_is_integer(value) && count >= 0 && count <= LARGEST_COUNT, key) ? count : 0;
}

static const char *as_text(struct parser *parser, const json_t *value, const char *key)
{
    const char *text = json_string_value(value);
    return expect(parser, text && sherd_unescape(text, NULL, 0) >= 0, key) ? text : "";
}

static const char *as_name(struct parser *parser, const json_t *value, const char *key)
{
    const char *text = as_text(parser, value, key);
    return expect(parser, sherd_is_escaped_name(text), key) ? text : "";
}

static int64_t get_count(struct parser *parser, const json_t *object, const char *key)
{
    return as_count(parser, json_object_get(object, key), key);
}

static const char *get_text(struct parser *parser, const json_t *object, const char *key)
{
    return as_text(parser, json_object_get(object, key), key);
}

static bool get_flag(struct parser *parser, const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return expect(parser, json_is_boolean(value), key) && json_is_true(value);
}

static double get_real(struct parser *parser, const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    const char *word = json_string_value(value);
    if (word && strcmp(word, "nan") == 0)
        return NAN;
    if (word && strcmp(word, "inf") == 0)
        return INFINITY;
    expect(parser, json_is_number(value), key);
    return json_number_value(value);
}

static uint64_t get_hex(struct parser *parser, const json_t *object, const char *key)
{
    const char *text = get_text(parser, object, key);
    uint64_t value;
    expect(parser, sherd_scan_hex(text, &value) && strlen(text) == SHERD_HEX_DIGITS, key);
    return value;
}

static int get_precision(struct parser *parser, const json_t *object, const char *key)
{
    const char *name = get_text(parser, object, key);
    int type = SHERD_F16;
    while (type > SHERD_F64 && strcmp(name, sherd_type_name(type)) != 0)
        type--;
    expect(parser, strcmp(name, sherd_type_name(type)) == 0, key);
    return type;
}

static json_t *get_list(struct parser *parser, const json_t *object, const char *key, size_t most)
{
    json_t *list = json_object_get(object, key);
    return expect(parser, json_is_array(list) && json_array_size(list) <= most, key) ? list : NULL;
}

/* ---- The members ---- */

static void read_fields(struct parser *parser, struct sherd_manifest *manifest)
{
    const json_t *states = get_list(parser, manifest->json, "states", SHERD_MAX_STATES);
    manifest->fields[manifest->field_count++] = SHERD_WEIGHTS_FIELD;
    for (size_t i = 0; i < json_array_size(states); i++) {
        const char *name = as_name(parser, json_array_get(states, i), "states");
        for (int other = 0; other < manifest->field_count; other++)
            expect(parser, strcmp(manifest->fields[other], name) != 0, "states");
        manifest->fields[manifest->field_count++] = name;
    }
}

static void read_progress(struct parser *parser, struct sherd_manifest *manifest)
{
    const json_t *json = json_object_get(manifest->json, "counters");
    struct sherd_counters *counters = &manifest->counters;
    counters->steps = get_count(parser, json, "step");
    counters->updates = get_count(parser, json, "updates");
    counters->skipped = get_count(parser, json, "skipped");
    counters->samples = get_count(parser, json, "samples");
    counters->hopeless_skips = get_count(parser, json, "hopeless_skips");
    counters->applied = get_flag(parser, json, "applied");
    counters->grad_norm = get_real(parser, json, "grad_norm");
    counters->lr = get_real(parser, json, "lr");

    json = json_object_get(manifest->json, "loss_scaler");
    struct sherd_loss_scaler *scaler = &manifest->scaler;
    scaler->dynamic = !json_is_null(json);
    if (scaler->dynamic) {
        scaler->scale = get_real(parser, json, "scale");
        expect(parser, isfinite(scaler->scale) && scaler->scale > 0, "scale");
        scaler->patience = get_count(parser, json, "patience");
        scaler->clean_steps = get_count(parser, json, "clean_steps");
    }

    manifest->rates = get_list(parser, manifest->json, "rates", INT_MAX);
    for (size_t i = 0; i < json_array_size(manifest->rates); i++) {
        const json_t *rate = json_array_get(manifest->rates, i);
        expect(parser, json_is_null(rate) || (json_is_number(rate) && json_number_value(rate) >= 0), "rates");
    }
}

static void read_user_data(struct parser *parser, struct sherd_manifest *manifest)
{
    json_t *data = manifest->user_data = json_object_get(manifest->json, "user_data");
    expect(parser, json_is_object(data), "user_data");
    for (void *item = json_object_iter(data); item; item = json_object_iter_next(data, item)) {
        expect(parser, sherd_is_escaped_name(json_object_iter_key(item)), "user_data");
        as_text(parser, json_object_iter_value(item), "user_data");
    }
}

static void read_tensor(struct parser *parser, const json_t *json, struct sherd_saved_tensor *tensor)
{
    tensor->name = as_name(parser, json_object_get(json, "name"), "name");
    tensor->type = sherd_dtype_type(get_text(parser, json, "dtype"));
    expect(parser, tensor->type != SHERD_ABSENT, "dtype");
    const json_t *shape = get_list(parser, json, "shape", SHERD_MAX_DIMS);
    tensor->ndim = (int)json_array_size(shape);
    tensor->count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        tensor->shape[axis] = as_count(parser, json_array_get(shape, (size_t)axis), "shape");
        bool fits = sherd_checked_multiply(tensor->count, tensor->shape[axis], &tensor->count);
        expect(parser, fits && tensor->count <= LARGEST_COUNT, "shape");
    }
    tensor->frozen = get_flag(parser, json, "frozen");
    expect(parser, tensor->frozen || !sherd_type_is_integer(tensor->type), "frozen");
    tensor->trainable = get_flag(parser, json, "trainable");
    tensor->updates = get_count(parser, json, "updates");
}

static int read_ranges(struct parser *parser, const json_t *list, int shard_count,
                       struct sherd_saved_tensor *tensor)
{
    if (!list || !expect(parser, json_array_size(list) == (size_t)shard_count, "ranges"))
        return 0;
    SHERD_TRY(SHERD_ALLOCATE(tensor->ranges, shard_count));
    for (int i = 0; i < shard_count; i++) {
        const json_t *pair = json_array_get(list, (size_t)i);
        struct sherd_range *range = &tensor->ranges[i];
        range->first = as_count(parser, json_array_get(pair, 0), "ranges");
        range->end = as_count(parser, json_array_get(pair, 1), "ranges");
        expect(parser, range->first <= range->end && range->end <= tensor->count, "ranges");
    }
    struct sherd_flaw flaw;
    SHERD_TRY(sherd_find_tiling_flaw(tensor->ranges, shard_count, tensor->count, &flaw));
    expect(parser, flaw.element < 0, "ranges");
    return 0;
}

static int read_tensors(struct parser *parser, struct sherd_manifest *manifest)
{
    const json_t *list = get_list(parser, manifest->json, "tensors", INT_MAX);
    manifest->tensor_count = (int)json_array_size(list);
    manifest->tensor_numbers = json_object();
    SHERD_TRY(SHERD_ALLOCATE(manifest->tensors, manifest->tensor_count));
    int64_t elements = 0;
    for (int i = 0; i < manifest->tensor_count && !parser->bad_key; i++) {
        struct sherd_saved_tensor *tensor = &manifest->tensors[i];
        const json_t *json = json_array_get(list, (size_t)i);
        read_tensor(parser, json, tensor);
        SHERD_TRY(read_ranges(parser, json_object_get(json, "ranges"), manifest->shard_count, tensor));
        if (expect(parser, tensor->count <= LARGEST_COUNT - elements, "shape"))
            elements += tensor->count;
        expect(parser, sherd_manifest_find(manifest, tensor->name) < 0, "name");
        if (json_object_set_new(manifest->tensor_numbers, tensor->name, json_integer(i)) != 0)
            return SHERD_OUT_OF_MEMORY();
    }
    return 0;
}

static int read_shards(struct parser *parser, struct sherd_manifest *manifest)
{
    const json_t *list = get_list(parser, manifest->json, "shards", INT_MAX);
    manifest->shard_count = (int)json_array_size(list);
    expect(parser, manifest->shard_count > 0, "shards");
    SHERD_TRY(SHERD_ALLOCATE(manifest->shards, manifest->shard_count));
    for (int i = 0; i < manifest->shard_count; i++) {
        manifest->shards[i].bytes = get_count(parser, json_array_get(list, (size_t)i), "bytes");
        manifest->shards[i].checksum = get_hex(parser, json_array_get(list, (size_t)i), "checksum");
    }
    return 0;
}

/* ---- The whole ---- */

static int check_checksum(const char *path, const char *text, int64_t size)
{
    size_t before = strlen(SHERD_MANIFEST_OPENING), after = strlen(SHERD_MANIFEST_OPENING_ENDS);
    size_t opening = before + SHERD_HEX_DIGITS + after;
    uint64_t checksum;
    if (strncmp(text, SHERD_MANIFEST_OPENING, before) != 0 || !sherd_scan_hex(text + before, &checksum) ||
        strncmp(text + opening - after, SHERD_MANIFEST_OPENING_ENDS, after) != 0)
        return SHERD_FAIL(SHERD_ERR_FORMAT,
                          "%s is damaged, or not Sherd's: it does not start with a checksum", path);
    if (checksum != XXH3_64bits(text + opening, (size_t)size - opening))
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it does not match its checksum", path);
    return 0;
}

int sherd_manifest_parse(struct sherd_manifest *manifest, const char *path, const char *text, int64_t size)
{
    *manifest = (struct sherd_manifest){0};
    SHERD_TRY(check_checksum(path, text, size));
    SHERD_TRY(sherd_parse_json(path, text, size, &manifest->json));
    const json_t *json = manifest->json;
    struct parser parser = {0};
    expect(&parser, strcmp(get_text(&parser, json, "format"), SHERD_FORMAT_NAME) == 0, "format");
    int64_t version = manifest->version = get_count(&parser, json, "version");
    if (expect(&parser, version > 0, "version") && version > SHERD_FORMAT_VERSION)
        return SHERD_FAIL(SHERD_ERR_UNSUPPORTED,
                          "%s has format version %lld, which needs a newer Sherd; this one reads version %d",
                          path, (long long)version, SHERD_FORMAT_VERSION);
    manifest->id = get_hex(&parser, json, "id");
    manifest->serial = get_count(&parser, json, "serial");
    manifest->writer = get_text(&parser, json, "writer");
    manifest->time = get_text(&parser, json, "time");
    manifest->working_type = get_precision(&parser, json, "precision");
    manifest->optimizer = get_text(&parser, json, "optimizer");
    read_fields(&parser, manifest);
    read_progress(&parser, manifest);
    read_user_data(&parser, manifest);
    SHERD_TRY(read_shards(&parser, manifest));
    SHERD_TRY(read_tensors(&parser, manifest));
    if (parser.bad_key)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: \"%s\" is missing or invalid", path,
                          parser.bad_key);
    return 0;
}

int sherd_manifest_read(struct sherd_manifest *manifest, const char *folder)
{
    *manifest = (struct sherd_manifest){0};
    char path[PATH_MAX], *text;
    int64_t size;
    SHERD_TRY(sherd_join_path(path, folder, SHERD_MANIFEST_NAME));
    int status = sherd_read_text_file(path, &text, &size);
    if (!status)
        status = sherd_manifest_parse(manifest, path, text, size);
    free(text);
    return status;
}

void sherd_manifest_free(struct sherd_manifest *manifest)
{
    json_decref(manifest->json);
    json_decref(manifest->tensor_numbers);
    for (int i = 0; manifest->tensors && i < manifest->tensor_count; i++)
        free(manifest->tensors[i].ranges);
    free(manifest->tensors);
    free(manifest->shards);
    *manifest = (struct sherd_manifest){0};
}

int sherd_manifest_find(const struct sherd_manifest *manifest, const char *name)
{
    const json_t *number = json_object_get(manifest->tensor_numbers, name);
    return number ? (int)json_integer_value(number) : -1;
}
