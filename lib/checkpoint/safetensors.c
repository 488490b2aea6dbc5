#include "lib/checkpoint/safetensors.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/types.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "safetensors are little-endian, and this reader does not swap bytes"
#endif

enum { LENGTH_SIZE = SHERD_HEADER_LENGTH_SIZE, SEEN_ENOUGH = INT_MIN };

#define DAMAGED(file, format, ...)                                                                           \
    SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: " format, (file)->path, __VA_ARGS__)

/* Types that Sherd lacks are listed too: their tensors can be checked and passed over. */
static const struct dtype {
    const char *name;
    int bits, type;
} dtypes[] = {
    {"F64", 64, SHERD_F64},       {"F32", 32, SHERD_F32},       {"BF16", 16, SHERD_BF16},
    {"F16", 16, SHERD_F16},       {"I64", 64, SHERD_I64},       {"I32", 32, SHERD_I32},
    {"I16", 16, SHERD_ABSENT},    {"I8", 8, SHERD_ABSENT},      {"U64", 64, SHERD_ABSENT},
    {"U32", 32, SHERD_ABSENT},    {"U16", 16, SHERD_ABSENT},    {"U8", 8, SHERD_ABSENT},
    {"BOOL", 8, SHERD_ABSENT},    {"C64", 64, SHERD_ABSENT},    {"F8_E5M2", 8, SHERD_ABSENT},
    {"F8_E4M3", 8, SHERD_ABSENT}, {"F8_E8M0", 8, SHERD_ABSENT}, {"F6_E2M3", 6, SHERD_ABSENT},
    {"F6_E3M2", 6, SHERD_ABSENT}, {"F4", 4, SHERD_ABSENT},
};

static const struct dtype *find_dtype(const char *name)
{
    for (int i = 0; name && i < SHERD_COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    return NULL;
}

const char *sherd_dtype_name(int type)
{
    const struct dtype *dtype = dtypes;
    while (dtype->type != type && dtype->type != SHERD_ABSENT)
        dtype++;
    return dtype->name;
}

int sherd_dtype_type(const char *name)
{
    const struct dtype *dtype = find_dtype(name);
    return dtype ? dtype->type : SHERD_ABSENT;
}

/* ---- A header as it streams by ---- */

/* Negative unless `value` is an integer that can count something. */
static int64_t as_count(const json_t *value)
{
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

/* Multiplies *bits by each extent. */
static int parse_shape(struct sherd_stored_tensor *tensor, const json_t *shape, int64_t *bits)
{
    if (!json_is_array(shape))
        return DAMAGED(tensor->file, "tensor \"%s\" has no shape", tensor->name);
    tensor->ndim = (int)json_array_size(shape);
    for (int axis = 0; axis < tensor->ndim; axis++) {
        int64_t extent = as_count(json_array_get(shape, (size_t)axis));
        if (extent < 0 || !sherd_checked_multiply(*bits, extent, bits))
            return DAMAGED(tensor->file, "tensor \"%s\" has an impossible shape", tensor->name);
        if (axis < SHERD_MAX_DIMS)
            tensor->shape[axis] = extent;
    }
    return 0;
}

static int parse_tensor(struct sherd_stored_tensor *tensor, const json_t *entry, int64_t data_start)
{
    const struct sherd_input_file *file = tensor->file;
    const struct dtype *dtype = find_dtype(json_string_value(json_object_get(entry, "dtype")));
    if (!dtype)
        return DAMAGED(file, "tensor \"%s\" has no known dtype", tensor->name);
    tensor->dtype = dtype->name;
    tensor->type = dtype->type;

    int64_t bits = dtype->bits;
    SHERD_TRY(parse_shape(tensor, json_object_get(entry, "shape"), &bits));

    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t begin = as_count(json_array_get(offsets, 0)), end = as_count(json_array_get(offsets, 1));
    if (json_array_size(offsets) != 2 || begin < 0 || end < begin)
        return DAMAGED(file, "tensor \"%s\" has no valid data_offsets", tensor->name);
    if (bits % 8 != 0 || end - begin != bits / 8)
        return DAMAGED(file, "the %" PRId64 " bytes of tensor \"%s\" do not match its shape and dtype",
                       end - begin, tensor->name);
    if (end > file->size - data_start)
        return DAMAGED(file, "it is cut short: tensor \"%s\" ends beyond the file's %" PRId64 " bytes",
                       tensor->name, file->size);
    tensor->begin = data_start + begin;
    tensor->end = data_start + end;
    return 0;
}

struct header_visit {
    const struct sherd_input_file *file;
    sherd_json_visitor metadata; /* one of these two is NULL */
    sherd_tensor_visitor tensor;
    void *context;
    int64_t data_start;
};

static int refuse_metadata(const struct header_visit *visit)
{
    return DAMAGED(visit->file, "%s must map strings to strings", "__metadata__");
}

static int visit_string(struct sherd_json_reader *reader, const char *key, void *context)
{
    const struct header_visit *visit = context;
    if (sherd_json_peek(reader) != '"')
        return refuse_metadata(visit);
    return visit->metadata ? visit->metadata(reader, key, visit->context) : sherd_json_skip(reader);
}

static int visit_entry(struct sherd_json_reader *reader, const char *name, void *context)
{
    struct header_visit *visit = context;
    if (strcmp(name, "__metadata__") == 0) {
        char first = sherd_json_peek(reader);
        SHERD_TRY(first == '{'   ? sherd_json_visit(reader, visit_string, visit)
                  : first == 'n' ? sherd_json_skip(reader)
                                 : refuse_metadata(visit));
        return visit->metadata ? SEEN_ENOUGH : 0;
    }
    int64_t shape[SHERD_MAX_DIMS];
    struct sherd_stored_tensor tensor = {.file = visit->file, .name = name, .shape = shape};
    json_t *entry;
    SHERD_TRY(sherd_json_parse(reader, &entry));
    SHERD_TRY(parse_tensor(&tensor, entry, visit->data_start));
    return visit->tensor ? visit->tensor(&tensor, visit->context) : 0;
}

int sherd_safetensors_visit(const struct sherd_input_file *file, sherd_json_visitor metadata,
                            sherd_tensor_visitor tensor, void *context, int64_t *data_start)
{
    if (file->size < LENGTH_SIZE)
        return DAMAGED(file, "its %" PRId64 " bytes cannot hold a header", file->size);
    char start[LENGTH_SIZE];
    SHERD_TRY(sherd_input_read(file, 0, LENGTH_SIZE, start));
    if (memcmp(start, "version ", LENGTH_SIZE) == 0)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is a Git LFS pointer; `git lfs pull` fetches the weights",
                          file->path);
    uint64_t header_size;
    memcpy(&header_size, start, LENGTH_SIZE);
    if (header_size > (uint64_t)(file->size - LENGTH_SIZE))
        return DAMAGED(file, "it declares a header of %" PRIu64 " bytes, but has %" PRId64 " in all",
                       header_size, file->size);
    *data_start = LENGTH_SIZE + (int64_t)header_size;
    struct header_visit visit = {file, metadata, tensor, context, *data_start};
    int status = sherd_json_read_object(file, LENGTH_SIZE, (int64_t)header_size, visit_entry, &visit);
    return status == SEEN_ENOUGH ? 0 : status;
}

/* ---- A header as a table ---- */

/* The name is kept in one allocation with the shape. */
static int keep_tensor(const struct sherd_stored_tensor *tensor, void *context)
{
    struct sherd_safetensors *reader = context;
    size_t extents = (size_t)sherd_min(tensor->ndim, SHERD_MAX_DIMS), name_size = strlen(tensor->name) + 1;
    enum { MALLOC_OVERHEAD = 32 };
    reader->room -= (int64_t)(2 * sizeof *tensor + extents * sizeof(int64_t) + name_size + MALLOC_OVERHEAD);
    if (reader->room < 0)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "%s lists more tensors than sherd.host_memory has room for",
                          reader->file.path);
    SHERD_TRY_APPEND(reader->tensors, reader->tensor_count, *tensor);
    struct sherd_stored_tensor *kept = &reader->tensors[reader->tensor_count - 1];
    if (!(kept->shape = malloc(extents * sizeof *kept->shape + name_size)))
        return SHERD_OUT_OF_MEMORY();
    memcpy(kept->shape, tensor->shape, extents * sizeof *kept->shape);
    kept->name = memcpy(kept->shape + extents, tensor->name, name_size);
    return 0;
}

/* An empty tensor comes before another that begins at the same byte. */
static int compare_offsets(const void *left, const void *right)
{
    const struct sherd_stored_tensor *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int compare_names(const void *left, const void *right)
{
    const struct sherd_stored_tensor *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static void sort_tensors(struct sherd_safetensors *reader, int (*compare)(const void *, const void *))
{
    if (reader->tensor_count > 0)
        qsort(reader->tensors, reader->tensor_count, sizeof *reader->tensors, compare);
}

static int check_tiling(struct sherd_safetensors *reader, int64_t data_start)
{
    sort_tensors(reader, compare_offsets);
    int64_t covered = data_start;
    for (size_t i = 0; i < reader->tensor_count; i++) {
        const struct sherd_stored_tensor *tensor = &reader->tensors[i];
        if (tensor->begin != covered)
            return DAMAGED(&reader->file, "tensor \"%s\" %s", tensor->name,
                           tensor->begin < covered ? "overlaps another" : "follows a gap");
        covered = tensor->end;
    }
    if (covered != reader->file.size)
        return DAMAGED(&reader->file, "%" PRId64 " bytes follow the last tensor",
                       reader->file.size - covered);
    return 0;
}

int sherd_safetensors_open(struct sherd_safetensors *reader, const char *path, int64_t room)
{
    *reader = (struct sherd_safetensors){.room = room};
    int64_t data_start;
    SHERD_TRY(sherd_input_open(&reader->file, NULL, path));
    SHERD_TRY(sherd_safetensors_visit(&reader->file, NULL, keep_tensor, reader, &data_start));
    SHERD_TRY(check_tiling(reader, data_start));
    sort_tensors(reader, compare_names);
    for (size_t i = 1; i < reader->tensor_count; i++)
        if (compare_names(&reader->tensors[i - 1], &reader->tensors[i]) == 0)
            return DAMAGED(&reader->file, "tensor \"%s\" has a duplicate", reader->tensors[i].name);
    return 0;
}

void sherd_safetensors_close(struct sherd_safetensors *reader)
{
    sherd_input_close(&reader->file);
    for (size_t i = 0; i < reader->tensor_count; i++)
        free(reader->tensors[i].shape);
    free(reader->tensors);
    *reader = (struct sherd_safetensors){0};
}

struct sherd_stored_tensor *sherd_safetensors_find(const struct sherd_safetensors *reader, const char *name)
{
    struct sherd_stored_tensor key = {.name = name};
    return reader->tensors ? bsearch(&key, reader->tensors, reader->tensor_count, sizeof key, compare_names)
                           : NULL;
}

int sherd_safetensors_read(const struct sherd_stored_tensor *tensor, int64_t first, int64_t count,
                           void *values)
{
    int64_t size = sherd_type_size(tensor->type);
    if (size == 0 || first < 0 || count < 0 || count > (tensor->end - tensor->begin) / size - first)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%s: tensor \"%s\" has no such range", tensor->file->path,
                          tensor->name);
    return sherd_input_read(tensor->file, tensor->begin + first * size, count * size, values);
}
