/* A model's weights as Hugging Face stores them: one safetensors file, or several and an index. */
#ifndef SHERD_LIB_CHECKPOINT_WEIGHT_FILES_H
#define SHERD_LIB_CHECKPOINT_WEIGHT_FILES_H

#include "lib/checkpoint/safetensors.h"

#define SHERD_SINGLE_WEIGHTS_NAME "model.safetensors"
#define SHERD_WEIGHT_INDEX_NAME   "model.safetensors.index.json"

struct sherd_weight_files {
    struct sherd_safetensors **files;
    int file_count;
    int64_t room; /* the memory that more tensors may take */
};

/* `path` is a file, an index or a folder, whose tables must fit in `room` bytes. The caller closes the set
   whether or not this succeeds. */
int sherd_weight_files_open(struct sherd_weight_files *set, const char *path, int64_t room);
void sherd_weight_files_close(struct sherd_weight_files *set);

/* NULL if there is no such tensor. As in transformers, one that the index leaves out counts too. */
struct sherd_stored_tensor *sherd_weight_files_find(const struct sherd_weight_files *set, const char *name);

/* The same, and then with `prefix`, unless that is NULL, put before the name or taken off it. */
struct sherd_stored_tensor *sherd_weight_files_match(const struct sherd_weight_files *set, const char *prefix,
                                                     const char *name);

#endif
