/* Writes whole weights as Hugging Face stores them. One process creates the files as drafts, and any number
   put ranges into them. */
#ifndef SHERD_LIB_CHECKPOINT_EXPORT_FILES_H
#define SHERD_LIB_CHECKPOINT_EXPORT_FILES_H

#include "kernels/kernels.h"
#include "lib/checkpoint/names.h"
#include "lib/checkpoint/page_writer.h"
#include "lib/checkpoint/user_data.h"

struct sherd_exported_tensor {
    const char *name;
    int type, ndim;
    const int64_t *shape;
    int64_t bytes;
    int file;
    int64_t offset; /* among that file's data */
};

struct sherd_exported_file {
    int first_tensor, end_tensor;
    int64_t header_bytes, data_bytes;
};

struct sherd_export {
    /* The caller sets these and zeroes the rest. */
    const char *dir;
    int type;                                /* of floating tensors */
    int64_t file_bytes;                      /* as for sherd_export_weights */
    const struct sherd_user_data *user_data; /* with the model's config, its tokenizer's hashes and folder */
    const struct sherd_kernels *kernels;
    struct sherd_page_writer pages; /* the caller finishes it */

    struct sherd_exported_tensor *tensors;
    int tensor_count;
    struct sherd_exported_file *files;
    int file_count;
};

int sherd_check_export_arguments(const char *dir, int type, int64_t file_bytes);

/* `name` and `shape` must outlive the export. */
int sherd_export_add(struct sherd_export *export, const char *name, int type, int ndim, const int64_t *shape);

/* Divides the tensors among files. */
int sherd_export_lay_out(struct sherd_export *export);

/* Opens the page writer, for files that are laid out. The arguments are its own. */
int sherd_export_open_pages(struct sherd_export *export, struct sherd_group *group, int64_t page,
                            int64_t buffer_bytes, struct sherd_ledger *ledger);

/* Creates the files at their full sizes, with their headers. */
int sherd_export_create_drafts(const struct sherd_export *export);

/* Writes `count` values of `type`, from element `first` of the tensor that was added as that number. */
int sherd_export_put(struct sherd_export *export, int tensor, int64_t first, int64_t count, int type,
                     const void *values);

/* The name that a file has in the end. */
struct sherd_name sherd_export_file_name(const struct sherd_export *export, int file);

int sherd_export_write_index(const struct sherd_export *export, const char *name);

void sherd_export_free(struct sherd_export *export);

#endif
