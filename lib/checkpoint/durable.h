/* Writing files and folders so that they outlive a power cut, with errors that name them. */
#ifndef SHERD_LIB_CHECKPOINT_DURABLE_H
#define SHERD_LIB_CHECKPOINT_DURABLE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* All zero is closed. */
struct sherd_output_file {
    bool is_open;
    int descriptor;
    char path[PATH_MAX];
};

/* Opens a new file, in place of any file or link of that name. */
int sherd_output_create(struct sherd_output_file *file, const char *folder, const char *name);

/* Claims disk space ahead of the writes, where the file system can. */
int sherd_output_reserve(const struct sherd_output_file *file, int64_t size);

int sherd_output_resize(const struct sherd_output_file *file, int64_t size);
int sherd_output_write(const struct sherd_output_file *file, int64_t offset, const void *bytes, int64_t size);

/* Closes the file if it is open, and returns the first failure. With `syncs` it is made durable first, unless
   `status` is a failure already. */
int sherd_output_close(struct sherd_output_file *file, bool syncs, int status);

/* Creates, writes and syncs a file. */
int sherd_write_file(const char *folder, const char *name, const void *bytes, int64_t size);

int sherd_sync_folder(const char *path);

/* Creates a folder and its parents, where they are missing. */
int sherd_create_folder(const char *path);

/* Renames a file within `folder`, and syncs that. */
int sherd_rename_in(const char *folder, const char *from, const char *to);

/* Deletes a file of `folder`, if it exists. */
int sherd_delete_in(const char *folder, const char *name);

#endif
