/* Reading a regular file, with errors that name it. */
#ifndef SHERD_LIB_CHECKPOINT_INPUT_FILE_H
#define SHERD_LIB_CHECKPOINT_INPUT_FILE_H

#include <stdint.h>

/* The limit that safetensors sets for its header. */
enum { SHERD_MOST_JSON_BYTES = 100000000 };

/* All zero is a closed file. */
struct sherd_input_file {
    char *path;
    int descriptor;
    int64_t size;
};

/* Without a folder, `name` is the whole path. The caller closes the file whether or not this succeeds. */
int sherd_input_open(struct sherd_input_file *file, const char *folder, const char *name);
void sherd_input_close(struct sherd_input_file *file);

/* Reads exactly `size` bytes. */
int sherd_input_read(const struct sherd_input_file *file, int64_t offset, int64_t size, void *bytes);

/* Hashes the file from `offset` to its end. */
int sherd_input_hash(const struct sherd_input_file *file, int64_t offset, uint64_t *checksum);

/* Makes a string of as much of a file as fits in `capacity` bytes. *size is that of the whole file. */
int sherd_read_start(const char *folder, const char *name, char *text, int64_t capacity, int64_t *size);

#endif
