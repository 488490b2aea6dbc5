/* One shard of a checkpoint: a safetensors file that says which range of each tensor it holds. */
#ifndef SHERD_LIB_CHECKPOINT_SHARD_H
#define SHERD_LIB_CHECKPOINT_SHARD_H

#include "base/arith.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/safetensors.h"

#define SHERD_SHARD_ID_KEY     "sherd.id"
#define SHERD_SHARD_NUMBER_KEY "sherd.shard"
#define SHERD_SHARD_RANGES_KEY "sherd.ranges"

/* All zero is closed. */
struct sherd_shard {
    const struct sherd_manifest *manifest;
    int number;
    struct sherd_input_file file;
    struct sherd_range *ranges; /* of elements, by the manifest's tensors */
    int64_t *begins;            /* in the file, by tensor and field; NULL until one is asked for */
};

/* Checks the file's size and metadata against the manifest. Close it even if this fails. */
int sherd_shard_open(struct sherd_shard *shard, const struct sherd_manifest *manifest, int number);
void sherd_shard_close(struct sherd_shard *shard);

/* Finds where one of the manifest's fields begins, for a tensor whose range is not empty. */
int sherd_shard_locate(struct sherd_shard *shard, int tensor, int field, int64_t *begin);

#endif
