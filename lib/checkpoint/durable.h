/* Writing files and folders so that they outlive a power cut, with errors that name them. */
#ifndef SHERD_LIB_CHECKPOINT_DURABLE_H
#define SHERD_LIB_CHECKPOINT_DURABLE_H

#include <stdint.h>

/* Opens a new file for writing, in place of any file or link of that name. Only on success is there a
   descriptor to close. */
int sherd_create_file(const char *path, int *descriptor);

/* Claims disk space ahead of the writes, where the file system can. */
int sherd_reserve_file(int descriptor, const char *path, int64_t size);

int sherd_write_at(int descriptor, const char *path, int64_t offset, const void *bytes, int64_t size);

/* Syncs the file unless `status` is a failure already, closes it, and returns the first failure. */
int sherd_sync_and_close(int descriptor, const char *path, int status);

/* Creates, writes and syncs a file. */
int sherd_write_file(const char *path, const void *bytes, int64_t size);

int sherd_sync_folder(const char *path);

/* Creates a folder and its parents, where they are missing. */
int sherd_create_folder(const char *path);

/* Renames a file within `folder`, and syncs that. */
int sherd_rename_in(const char *folder, const char *from, const char *to);

/* Deletes a file of `folder`, if it exists. */
int sherd_delete_in(const char *folder, const char *name);

#endif
