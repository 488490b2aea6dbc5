/* A manifest is checked in full as it is read, so that its users can trust every member. */
#include <math.h>
#include <stdio.h>
#include <string.h>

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
    struct sherd_manifest *manifest;
    json_t *members;            /* the small ones of the tensor that is being read */
    struct sherd_range *ranges; /* and those that it lists */
    int range_count, listing_count;
    int64_t elements;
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

/* ---- Small members ---- */

static void read_fields(struct parser *parser, struct sherd_manifest *manifest)
{
    const json_t *states = get_list(parser, manifest->json, "states", SHERD_MOST_STATES);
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
}

static void read_facts(struct parser *parser, struct sherd_manifest *manifest)
{
    const json_t *json = manifest->json;
    expect(parser, strcmp(get_text(parser, json, "format"), SHERD_FORMAT_NAME) == 0, "format");
    manifest->version = get_count(parser, json, "version");
    expect(parser, manifest->version > 0, "version");
    manifest->id = get_hex(parser, json, "id");
    manifest->serial = get_count(parser, json, "serial");
    manifest->writer = get_text(parser, json, "writer");
    manifest->time = get_text(parser, json, "time");
    manifest->working_type = get_precision(parser, json, "precision");
    manifest->optimizer = get_text(parser, json, "optimizer");
    manifest->ranks = json_integer_value(json_object_get(json, "ranks"));
    read_fields(parser, manifest);
    read_progress(parser, manifest);
}

/* ---- Objects, a member at a time ---- */

struct member {
    const char *key;          /* NULL ends a list */
    sherd_json_visitor visit; /* for each part of a large one; a small one is kept */
    char opening;
    bool is_optional;
};

static int verdict(const struct parser *parser)
{
    if (!parser->bad_key)
        return 0;
    return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: \"%s\" is missing or invalid",
                      parser->manifest->file.path, parser->bad_key);
}

/* A large member is noted in `kept` as true, and an unknown one not at all. */
static int read_member(struct parser *parser, struct sherd_json_reader *reader, const char *key,
                       const struct member *member, json_t *kept)
{
    while (member->key && strcmp(member->key, key) != 0)
        member++;
    if (!member->key)
        return sherd_json_skip(reader);
    if (!expect(parser, !json_object_get(kept, key), member->key) ||
        !expect(parser, !member->visit || sherd_json_peek(reader) == member->opening, member->key))
        return verdict(parser);
    json_t *value = json_true();
    SHERD_TRY(member->visit ? sherd_json_visit(reader, member->visit, parser)
                            : sherd_json_parse(reader, &value));
    return json_object_set(kept, key, value) == 0 ? 0 : SHERD_OUT_OF_MEMORY();
}

static int read_rate(struct sherd_json_reader *reader, const char *key, void *context)
{
    (void)key;
    struct parser *parser = context;
    struct sherd_manifest *manifest = parser->manifest;
    json_t *rate;
    SHERD_TRY(sherd_json_parse(reader, &rate));
    expect(parser, json_is_null(rate) || (json_is_number(rate) && json_number_value(rate) >= 0), "rates");
    SHERD_TRY_APPEND(manifest->rates, manifest->rate_count,
                     json_is_null(rate) ? -1 : json_number_value(rate));
    return verdict(parser);
}

static int read_shard(struct sherd_json_reader *reader, const char *key, void *context)
{
    (void)key;
    struct parser *parser = context;
    json_t *shard;
    SHERD_TRY(sherd_json_parse(reader, &shard));
    struct sherd_shard_record record = {.bytes = get_count(parser, shard, "bytes")};
    record.checksum = get_hex(parser, shard, "checksum");
    SHERD_TRY_APPEND(parser->manifest->shards, parser->manifest->shard_count, record);
    return verdict(parser);
}

/* ---- Tensors ---- */

static int read_range(struct sherd_json_reader *reader, const char *key, void *context)
{
    (void)key;
    struct parser *parser = context;
    json_t *pair;
    SHERD_TRY(sherd_json_parse(reader, &pair));
    struct sherd_range range = {as_count(parser, json_array_get(pair, 0), "ranges"),
                                as_count(parser, json_array_get(pair, 1), "ranges")};
    SHERD_TRY_APPEND(parser->ranges, parser->range_count, range);
    return verdict(parser);
}

static int read_tensor_member(struct sherd_json_reader *reader, const char *key, void *context)
{
    static const struct member members[] = {{.key = "name"},
                                            {.key = "dtype"},
                                            {.key = "shape"},
                                            {.key = "frozen"},
                                            {.key = "trainable"},
                                            {.key = "updates"},
                                            {"ranges", read_range, .opening = '['},
                                            {0}};
    struct parser *parser = context;
    return read_member(parser, reader, key, members, parser->members);
}

static int describe_tensor(struct parser *parser, const json_t *json, struct sherd_saved_tensor *tensor)
{
    const char *name = as_name(parser, json_object_get(json, "name"), "name");
    tensor->type = sherd_dtype_type(get_text(parser, json, "dtype"));
    expect(parser, tensor->type != SHERD_ABSENT, "dtype");
    const json_t *shape = get_list(parser, json, "shape", SHERD_MAX_DIMS);
    tensor->ndim = (int)json_array_size(shape);
    tensor->shape = malloc((size_t)tensor->ndim * sizeof *tensor->shape + strlen(name) + 1);
    if (!tensor->shape)
        return SHERD_OUT_OF_MEMORY();
    tensor->name = memcpy(tensor->shape + tensor->ndim, name, strlen(name) + 1);
    tensor->count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        tensor->shape[axis] = as_count(parser, json_array_get(shape, (size_t)axis), "shape");
        bool fits = sherd_checked_multiply(tensor->count, tensor->shape[axis], &tensor->count);
        expect(parser, fits && tensor->count <= LARGEST_COUNT, "shape");
    }
    if (expect(parser, tensor->count <= LARGEST_COUNT - parser->elements, "shape") && !parser->bad_key)
        parser->elements += tensor->count;
    tensor->frozen = get_flag(parser, json, "frozen");
    expect(parser, tensor->frozen || !sherd_type_is_integer(tensor->type), "frozen");
    tensor->trainable = get_flag(parser, json, "trainable");
    tensor->updates = get_count(parser, json, "updates");
    tensor->has_listed_ranges = json_object_get(json, "ranges") != NULL;
    return verdict(parser);
}

/* Checks a tensor's ranges, and keeps only their hashes. The shards may not have been counted yet. */
static int take_ranges(struct parser *parser, const struct sherd_saved_tensor *tensor)
{
    struct sherd_manifest *manifest = parser->manifest;
    const struct sherd_range *ranges = parser->ranges;
    if (!manifest->listings) {
        parser->listing_count = parser->range_count;
        SHERD_TRY(SHERD_ALLOCATE(manifest->listings, parser->listing_count));
    }
    if (!expect(parser, parser->range_count == parser->listing_count, "ranges"))
        return verdict(parser);
    for (int i = 0; i < parser->range_count; i++) {
        expect(parser, ranges[i].first <= ranges[i].end && ranges[i].end <= tensor->count, "ranges");
        manifest->listings[i] = sherd_extend_listing(manifest->listings[i], ranges[i]);
    }
    SHERD_TRY(verdict(parser));
    struct sherd_flaw flaw;
    SHERD_TRY(sherd_find_tiling_flaw(ranges, parser->range_count, tensor->count, &flaw));
    expect(parser, flaw.element < 0, "ranges");
    return verdict(parser);
}

static int read_tensor(struct sherd_json_reader *reader, const char *key, void *context)
{
    (void)key;
    struct parser *parser = context;
    struct sherd_manifest *manifest = parser->manifest;
    if (!expect(parser, sherd_json_peek(reader) == '{', "tensors"))
        return verdict(parser);
    SHERD_TRY_APPEND(manifest->tensors, manifest->tensor_count, (struct sherd_saved_tensor){0});
    json_object_clear(parser->members);
    parser->range_count = 0;
    SHERD_TRY(sherd_json_visit(reader, read_tensor_member, parser));
    struct sherd_saved_tensor *tensor = &manifest->tensors[manifest->tensor_count - 1];
    SHERD_TRY(describe_tensor(parser, parser->members, tensor));
    return tensor->has_listed_ranges ? take_ranges(parser, tensor) : 0;
}

static int compare_tensors(const void *left, const void *right)
{
    const struct sherd_saved_tensor *const *a = left, *const *b = right;
    return strcmp((*a)->name, (*b)->name);
}

static int index_tensors(struct parser *parser, struct sherd_manifest *manifest)
{
    // NOLINTNEXTLINE(bugprone-sizeof-expression): its elements are pointers
    SHERD_TRY(SHERD_ALLOCATE(manifest->by_name, manifest->tensor_count));
    for (int i = 0; i < manifest->tensor_count; i++)
        manifest->by_name[i] = &manifest->tensors[i];
    qsort(manifest->by_name, (size_t)manifest->tensor_count, sizeof(void *), compare_tensors);
    for (int i = 1; i < manifest->tensor_count; i++)
        expect(parser, compare_tensors(&manifest->by_name[i - 1], &manifest->by_name[i]) != 0, "name");
    return 0;
}

int sherd_manifest_find(const struct sherd_manifest *manifest, const char *name)
{
    const struct sherd_saved_tensor *key = &(struct sherd_saved_tensor){.name = name};
    const struct sherd_saved_tensor **found =
        bsearch(&key, manifest->by_name, (size_t)manifest->tensor_count, sizeof(void *), compare_tensors);
    return found ? (int)(*found - manifest->tensors) : -1;
}

/* ---- User data ---- */

struct unescaping {
    char *bytes;
    int64_t capacity, size; /* the size becomes -1 if the text is malformed */
};

/* A piece at a time, which never ends within an escape. */
static int unescape_string(struct sherd_json_reader *reader, const char *key, void *context)
{
    (void)key;
    struct unescaping *to = context;
    char piece[SHERD_LONGEST_ESCAPED_NAME + 1];
    for (int character = 0, length = 0, escape_ends = 0; character != EOF && to->size >= 0;) {
        SHERD_TRY(sherd_json_next_character(reader, &character));
        escape_ends = character == '%' ? length + 3 : escape_ends;
        if (character != EOF)
            piece[length++] = (char)(character > 0 && character <= '~' ? character : '\x7f');
        if (character != EOF && length < SHERD_LONGEST_ESCAPED_NAME &&
            (length < SHERD_LONGEST_SAVED_NAME || length < escape_ends))
            continue;
        piece[length] = '\0';
        length = escape_ends = 0;
        int64_t room = to->capacity - to->size,
                size = sherd_unescape(piece, room > 0 ? to->bytes + to->size : NULL, room);
        to->size = size < 0 ? -1 : to->size + size;
    }
    return 0;
}

static int read_value(struct sherd_json_reader *reader, const char *name, void *context)
{
    struct parser *parser = context;
    struct sherd_manifest *manifest = parser->manifest;
    int64_t offset = sherd_json_offset(reader);
    struct unescaping measured = {0};
    if (expect(parser, sherd_is_escaped_name(name) && sherd_json_peek(reader) == '"', "user_data"))
        SHERD_TRY(unescape_string(reader, name, &measured));
    expect(parser, measured.size >= 0, "user_data");
    SHERD_TRY(verdict(parser));
    SHERD_TRY_APPEND(manifest->user_data, manifest->value_count,
                     (struct sherd_saved_value){strdup(name), offset, measured.size});
    return manifest->user_data[manifest->value_count - 1].name ? 0 : SHERD_OUT_OF_MEMORY();
}

static int compare_values(const void *left, const void *right)
{
    const struct sherd_saved_value *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static void index_values(struct parser *parser, struct sherd_saved_value *values, int count)
{
    if (count > 0)
        qsort(values, (size_t)count, sizeof *values, compare_values);
    for (int i = 1; i < count; i++)
        expect(parser, compare_values(&values[i - 1], &values[i]) != 0, "user_data");
}

const struct sherd_saved_value *sherd_manifest_find_value(const struct sherd_manifest *manifest,
                                                          const char *name)
{
    struct sherd_saved_value key = {.name = (char *)name};
    return manifest->user_data
               ? bsearch(&key, manifest->user_data, (size_t)manifest->value_count, sizeof key, compare_values)
               : NULL;
}

int sherd_manifest_read_value(const struct sherd_manifest *manifest, const struct sherd_saved_value *value,
                              void *bytes, int64_t capacity)
{
    /* A byte takes at most three characters, and each of those at most six in JSON. */
    int64_t longest = sherd_min(18 * value->size + 2, manifest->file.size - value->offset);
    struct unescaping to = {.bytes = bytes, .capacity = capacity};
    SHERD_TRY(sherd_json_read_at(&manifest->file, value->offset, longest, unescape_string, &to));
    return to.size == value->size
               ? 0
               : SHERD_FAIL(SHERD_ERR_IO, "%s has changed since it was opened", manifest->file.path);
}

int sherd_manifest_load_value(const struct sherd_manifest *manifest, const struct sherd_saved_value *value,
                              struct sherd_user_data *data)
{
    char *bytes;
    SHERD_TRY(sherd_user_data_make(data, value->name, value->size, &bytes));
    return sherd_manifest_read_value(manifest, value, bytes, value->size);
}

/* ---- The whole ---- */

static int check_checksum(const struct sherd_input_file *file)
{
    enum { BEFORE = sizeof SHERD_MANIFEST_OPENING - 1, AFTER = sizeof SHERD_MANIFEST_OPENING_ENDS - 1 };
    char line[BEFORE + SHERD_HEX_DIGITS + AFTER] = "";
    uint64_t stated, found;
    SHERD_TRY(sherd_input_read(file, 0, sherd_min(file->size, sizeof line), line));
    if (memcmp(line, SHERD_MANIFEST_OPENING, BEFORE) != 0 || !sherd_scan_hex(line + BEFORE, &stated) ||
        memcmp(line + sizeof line - AFTER, SHERD_MANIFEST_OPENING_ENDS, AFTER) != 0)
        return SHERD_FAIL(SHERD_ERR_FORMAT,
                          "%s is damaged, or not Sherd's: it does not start with a checksum", file->path);
    SHERD_TRY(sherd_input_hash(file, sizeof line, &found));
    if (found != stated)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it does not match its checksum", file->path);
    return 0;
}

static const struct member manifest_members[] = {{.key = "format"},
                                                 {.key = "version"},
                                                 {.key = "id"},
                                                 {.key = "serial"},
                                                 {.key = "writer"},
                                                 {.key = "time"},
                                                 {.key = "precision"},
                                                 {.key = "optimizer"},
                                                 {.key = "ranks", .is_optional = true},
                                                 {.key = "states"},
                                                 {.key = "counters"},
                                                 {.key = "loss_scaler"},
                                                 {"rates", read_rate, .opening = '['},
                                                 {"user_data", read_value, .opening = '{'},
                                                 {"tensors", read_tensor, .opening = '['},
                                                 {"shards", read_shard, .opening = '['},
                                                 {0}};

static int read_manifest_member(struct sherd_json_reader *reader, const char *key, void *context)
{
    struct parser *parser = context;
    const struct sherd_manifest *manifest = parser->manifest;
    SHERD_TRY(read_member(parser, reader, key, manifest_members, manifest->json));
    long long version = json_integer_value(json_object_get(manifest->json, "version"));
    if (version <= SHERD_FORMAT_VERSION)
        return 0;
    return SHERD_FAIL(SHERD_ERR_UNSUPPORTED,
                      "%s has format version %lld, which needs a newer Sherd; this one reads version %d",
                      manifest->file.path, version, SHERD_FORMAT_VERSION);
}

static int parse(struct parser *parser, struct sherd_manifest *manifest)
{
    const struct sherd_input_file *file = &manifest->file;
    SHERD_TRY(file->size > SHERD_MOST_JSON_BYTES ? 0 : check_checksum(file)); /* the next call refuses that */
    SHERD_TRY(sherd_json_read_object(file, 0, file->size, read_manifest_member, parser));
    read_facts(parser, manifest);
    for (const struct member *member = manifest_members; member->key; member++)
        expect(parser, member->is_optional || json_object_get(manifest->json, member->key), member->key);
    expect(parser, manifest->shard_count > 0, "shards");
    expect(parser, !manifest->listings || parser->listing_count == manifest->shard_count, "ranges");
    index_values(parser, manifest->user_data, manifest->value_count);
    SHERD_TRY(index_tensors(parser, manifest));
    return verdict(parser);
}

int sherd_manifest_read(struct sherd_manifest *manifest, const char *dir, const char *tag)
{
    *manifest = (struct sherd_manifest){0};
    if (strcmp(tag, ".") == 0)
        snprintf(manifest->folder, sizeof manifest->folder, "%s", dir);
    else
        SHERD_TRY(sherd_join_path(manifest->folder, dir, tag));
    SHERD_TRY(sherd_input_open(&manifest->file, manifest->folder, SHERD_MANIFEST_NAME));
    manifest->json = json_object();
    struct parser parser = {.manifest = manifest, .members = json_object()};
    int status = manifest->json && parser.members ? parse(&parser, manifest) : SHERD_OUT_OF_MEMORY();
    json_decref(parser.members);
    free(parser.ranges);
    return status;
}

void sherd_manifest_free(struct sherd_manifest *manifest)
{
    sherd_input_close(&manifest->file);
    json_decref(manifest->json);
    for (int i = 0; i < manifest->tensor_count; i++)
        free(manifest->tensors[i].shape);
    for (int i = 0; i < manifest->value_count; i++)
        free(manifest->user_data[i].name);
    free(manifest->tensors);
    free(manifest->by_name);
    free(manifest->shards);
    free(manifest->listings);
    free(manifest->rates);
    free(manifest->user_data);
    *manifest = (struct sherd_manifest){0};
}
