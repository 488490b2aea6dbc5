/* Writes whole weights as Hugging Face stores them. One process creates the files as drafts, any number write
   ranges into them, and the first gives them their names. */
#ifndef SHERD_LIB_CHECKPOINT_EXPORT_FILES_H
#define SHERD_LIB_CHECKPOINT_EXPORT_FILES_H

#include <limits.h>

#include "kernels/kernels.h"
#include "lib/checkpoint/header.h"
#include "offload/memory.h"

struct sherd_exported_tensor {
    char *name;
    int type, ndim;
    const int64_t *shape;
    int64_t bytes;
    int file;
    int64_t offset; /* among that file's data */
};

struct sherd_export {
    /* The caller sets these and zeroes the rest. */
    const char *dir;
    int type; /* of floating tensors */
    const struct sherd_kernels *kernels;
    struct sherd_ledger *ledger;

    struct sherd_exported_tensor *tensors;
    int tensor_count;
    struct sherd_header *headers;
    int file_count;

    struct sherd_region converted;
    bool is_open; /* one draft at a time */
    int open_file, descriptor;
    char open_path[PATH_MAX];
};

int sherd_check_export(const char *dir, int type, int64_t file_bytes);

/* Takes over `name`, which is NULL if memory has run out. `shape` must outlive the export. */
int sherd_export_add(struct sherd_export *files, char *name, int type, int ndim, const int64_t *shape);

/* Divides the tensors among files; `file_bytes` is as for sherd_export_weights. */
int sherd_export_lay_out(struct sherd_export *files, int64_t file_bytes, int64_t buffer_bytes);

int sherd_export_create_drafts(const struct sherd_export *files);

/* Writes `count` values of `type`, from element `first` of the tensor that was added as that number. */
int sherd_export_put(struct sherd_export *files, int tensor, int64_t first, int64_t count, int type,
                     const void *values);

/* Makes what this process has put durable, unless `status` is a failure, and returns the first failure. */
int sherd_export_sync(struct sherd_export *files, int status);

/* Gives the drafts their names, and writes any config.json among the user data. */
int sherd_export_commit(const struct sherd_export *files, const json_t *user_data);

void sherd_export_delete_drafts(const struct sherd_export *files);
void sherd_export_free(struct sherd_export *files);

#endif
