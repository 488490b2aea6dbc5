/* One shard of a checkpoint: a safetensors file that says which range of each tensor it holds. */
#ifndef SHERD_LIB_CHECKPOINT_SHARD_H
#define SHERD_LIB_CHECKPOINT_SHARD_H

#include "base/arith.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/safetensors.h"

#define SHERD_SHARD_ID_KEY     "sherd.id"
#define SHERD_SHARD_NUMBER_KEY "sherd.shard"
#define SHERD_SHARD_RANGES_KEY "sherd.ranges"

/* From two escaped names. The caller frees the result, which is NULL if memory runs out. */
char *sherd_shard_entry_name(const char *field, const char *tensor);

/* All zero is closed. An open one must not be moved. */
struct sherd_shard {
    const struct sherd_manifest *manifest;
    int number;
    struct sherd_safetensors contents;
    struct sherd_range *ranges; /* of elements, by the manifest's tensors */
};

/* Checks the file's size and header against the manifest. Close it even if this fails. */
int sherd_shard_open(struct sherd_shard *shard, const char *folder, const struct sherd_manifest *manifest,
                     int number);
void sherd_shard_close(struct sherd_shard *shard);

/* Finds one of the manifest's fields of a tensor whose range is not empty. */
int sherd_shard_entry(const struct sherd_shard *shard, int tensor, int field,
                      const struct sherd_stored_tensor **entry);

#endif
