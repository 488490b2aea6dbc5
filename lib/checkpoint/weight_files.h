/* A model's weights as Hugging Face stores them: one safetensors file, or several and an index. */
#ifndef SHERD_LIB_CHECKPOINT_WEIGHT_FILES_H
#define SHERD_LIB_CHECKPOINT_WEIGHT_FILES_H

#include "lib/checkpoint/safetensors.h"

#define SHERD_SINGLE_WEIGHTS_NAME "model.safetensors"
#define SHERD_WEIGHT_INDEX_NAME   "model.safetensors.index.json"

struct sherd_weight_files {
    struct sherd_safetensors *files;
    size_t file_count;
    json_t *file_of_tensor; /* tensor name to position in `files`; NULL without an index */
};

/* `path` is a file or a folder. The caller closes the set whether or not this succeeds. */
int sherd_weight_files_open(struct sherd_weight_files *set, const char *path);
void sherd_weight_files_close(struct sherd_weight_files *set);

/* NULL if there is no such tensor. */
const struct sherd_stored_tensor *sherd_weight_files_find(const struct sherd_weight_files *set,
                                                          const char *name);

#endif
