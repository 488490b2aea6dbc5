#include "lib/checkpoint/header.h"

#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/types.h"
#include "lib/checkpoint/safetensors.h"
#include "offload/io_queue.h"

int sherd_header_begin(struct sherd_header *header, json_t *metadata)
{
    header->entries = json_pack("{s:o}", "__metadata__", metadata);
    return header->entries ? 0 : SHERD_OUT_OF_MEMORY();
}

json_t *sherd_shape_json(int ndim, const int64_t *shape)
{
    json_t *extents = json_array();
    for (int axis = 0; axis < ndim; axis++) {
        if (json_array_append_new(extents, json_integer(shape[axis])) != 0) {
            json_decref(extents);
            return NULL;
        }
    }
    return extents;
}

int sherd_header_add(struct sherd_header *header, const char *name, int type, int ndim, const int64_t *shape)
{
    json_int_t begin = header->data_bytes, bytes = sherd_type_size(type);
    for (int axis = 0; axis < ndim; axis++)
        bytes *= shape[axis];
    header->data_bytes += bytes;
    json_t *entry = json_pack("{s:s, s:o, s:[I,I]}", "dtype", sherd_dtype_name(type), "shape",
                              sherd_shape_json(ndim, shape), "data_offsets", begin, begin + bytes);
    return json_object_set_new(header->entries, name, entry) == 0 ? 0 : SHERD_OUT_OF_MEMORY();
}

int sherd_header_seal(struct sherd_header *header)
{
    uint64_t declared;
    size_t length = json_dumpb(header->entries, NULL, 0, JSON_COMPACT);
    header->size = sherd_round_up((int64_t)(sizeof declared + length), SHERD_SMALLEST_PAGE);
    declared = (uint64_t)header->size - sizeof declared;
    if (declared > SHERD_MOST_JSON_BYTES)
        return SHERD_FAIL(SHERD_ERR_UNSUPPORTED,
                          "the tensors need a header of %zu bytes, but safetensors allows only %d", length,
                          SHERD_MOST_JSON_BYTES);
    SHERD_TRY(SHERD_ALLOCATE(header->bytes, header->size));
    memset(header->bytes, ' ', (size_t)header->size);
    memcpy(header->bytes, &declared, sizeof declared);
    if (length == 0 ||
        json_dumpb(header->entries, header->bytes + sizeof declared, length, JSON_COMPACT) == 0)
        return SHERD_OUT_OF_MEMORY();
    json_decref(header->entries);
    header->entries = NULL;
    return 0;
}

void sherd_header_free(struct sherd_header *header)
{
    json_decref(header->entries);
    free(header->bytes);
    *header = (struct sherd_header){0};
}
