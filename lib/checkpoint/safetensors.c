#include "lib/checkpoint/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/status.h"
#include "base/types.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "safetensors are little-endian, and this reader does not swap bytes"
#endif

enum { LENGTH_SIZE = 8 };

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

static bool is_valid_metadata(json_t *metadata)
{
    for (void *item = json_object_iter(metadata); item; item = json_object_iter_next(metadata, item))
        if (!json_is_string(json_object_iter_value(item)))
            return false;
    return json_is_object(metadata) || json_is_null(metadata);
}

static int parse_header(struct sherd_safetensors *reader, int64_t data_start)
{
    json_t *header = reader->header;
    reader->tensors = calloc(json_object_size(header) + 1, sizeof *reader->tensors);
    if (!reader->tensors)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory while reading %s", reader->file.path);

    for (void *item = json_object_iter(header); item; item = json_object_iter_next(header, item)) {
        const char *name = json_object_iter_key(item);
        json_t *entry = json_object_iter_value(item);
        if (strcmp(name, "__metadata__") != 0) {
            struct sherd_stored_tensor *tensor = &reader->tensors[reader->tensor_count++];
            *tensor = (struct sherd_stored_tensor){.file = &reader->file, .name = name};
            SHERD_TRY(parse_tensor(tensor, entry, data_start));
        } else if (!is_valid_metadata(entry)) {
            return DAMAGED(&reader->file, "%s must map strings to strings", name);
        }
    }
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

static int check_tiling(struct sherd_safetensors *reader, int64_t data_start)
{
    qsort(reader->tensors, reader->tensor_count, sizeof *reader->tensors, compare_offsets);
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

int sherd_safetensors_open(struct sherd_safetensors *reader, const char *path)
{
    *reader = (struct sherd_safetensors){0};
    struct sherd_input_file *file = &reader->file;
    SHERD_TRY(sherd_input_open(file, path));
    if (file->size < LENGTH_SIZE)
        return DAMAGED(file, "its %" PRId64 " bytes cannot hold a header", file->size);

    char start[LENGTH_SIZE];
    SHERD_TRY(sherd_input_read(file, 0, LENGTH_SIZE, start));
    if (memcmp(start, "version ", LENGTH_SIZE) == 0)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is a Git LFS pointer; `git lfs pull` fetches the weights",
                          path);
    uint64_t header_size;
    memcpy(&header_size, start, LENGTH_SIZE);
    if (header_size > (uint64_t)(file->size - LENGTH_SIZE))
        return DAMAGED(file, "it declares a header of %" PRIu64 " bytes, but has %" PRId64 " in all",
                       header_size, file->size);

    int64_t data_start = LENGTH_SIZE + (int64_t)header_size;
    SHERD_TRY(sherd_input_read_json(file, LENGTH_SIZE, (int64_t)header_size, &reader->header));
    SHERD_TRY(parse_header(reader, data_start));
    SHERD_TRY(check_tiling(reader, data_start));
    qsort(reader->tensors, reader->tensor_count, sizeof *reader->tensors, compare_names);
    return 0;
}

void sherd_safetensors_close(struct sherd_safetensors *reader)
{
    sherd_input_close(&reader->file);
    json_decref(reader->header);
    free(reader->tensors);
    *reader = (struct sherd_safetensors){0};
}

const struct sherd_stored_tensor *sherd_safetensors_find(const struct sherd_safetensors *reader,
                                                         const char *name)
{
    struct sherd_stored_tensor key = {.name = name};
    return bsearch(&key, reader->tensors, reader->tensor_count, sizeof key, compare_names);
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
