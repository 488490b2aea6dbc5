/* A strict reader of safetensors files. Opening checks the whole header, so later reads stay in bounds. */
#ifndef SHERD_LIB_CHECKPOINT_SAFETENSORS_H
#define SHERD_LIB_CHECKPOINT_SAFETENSORS_H

#include "lib/checkpoint/json_reader.h"
#include "sherd.h"

enum { SHERD_HEADER_LENGTH_SIZE = 8 };

/* Sherd's types as the format spells them, and back; SHERD_ABSENT for any other word. */
const char *sherd_dtype_name(int type);
int sherd_dtype_type(const char *name);

struct sherd_stored_tensor {
    const struct sherd_input_file *file;
    const char *name;
    const char *dtype;  /* as the format spells it */
    int type;           /* SHERD_ABSENT for a dtype that Sherd lacks */
    int ndim;           /* may exceed SHERD_MAX_DIMS */
    int64_t *shape;     /* the leading extents, up to that many */
    int64_t begin, end; /* bytes from the start of the file */
    bool is_listed;     /* by an index */
    bool is_used;       /* by an import */
};

/* ---- A header as it streams by ---- */

typedef int (*sherd_tensor_visitor)(const struct sherd_stored_tensor *tensor, void *context);

/* Takes one visitor. `metadata` gets the strings of __metadata__, and nothing further is read. `tensor` gets
   each entry, checked by itself, for the length of the call. */
int sherd_safetensors_visit(const struct sherd_input_file *file, sherd_json_visitor metadata,
                            sherd_tensor_visitor tensor, void *context, int64_t *data_start);

/* ---- A header as a table ---- */

/* All zero is a closed file. An open one must not be moved, since its tensors point into it. */
struct sherd_safetensors {
    struct sherd_input_file file;
    struct sherd_stored_tensor *tensors; /* sorted by name */
    size_t tensor_count;
    int64_t room; /* the memory that more tensors may take */
};

/* Its table must fit in `room` bytes of the budget. Close the file even if this fails. */
int sherd_safetensors_open(struct sherd_safetensors *reader, const char *path, int64_t room);
void sherd_safetensors_close(struct sherd_safetensors *reader);

/* NULL if there is no such tensor. */
struct sherd_stored_tensor *sherd_safetensors_find(const struct sherd_safetensors *reader, const char *name);

/* Copies `count` elements as they are stored. The tensor's type must be one of Sherd's. */
int sherd_safetensors_read(const struct sherd_stored_tensor *tensor, int64_t first, int64_t count,
                           void *values);

#endif
