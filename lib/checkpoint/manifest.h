/* A checkpoint's manifest; docs/checkpoint-format.md defines it. Names are kept in their escaped form. */
#ifndef SHERD_LIB_CHECKPOINT_MANIFEST_H
#define SHERD_LIB_CHECKPOINT_MANIFEST_H

#include <jansson.h>

#include "lib/engine.h"

#define SHERD_FORMAT_NAME   "sherd-checkpoint"
#define SHERD_WEIGHTS_FIELD "weights"

/* The first line is these two around the checksum of all other lines. */
#define SHERD_MANIFEST_OPENING      "{\"checksum\": \""
#define SHERD_MANIFEST_OPENING_ENDS "\",\n"

enum { SHERD_FORMAT_VERSION = 1 };

struct sherd_saved_tensor {
    const char *name;
    int type, ndim; /* the type of all its fields */
    int64_t shape[SHERD_MAX_DIMS], count;
    bool frozen, trainable;
    int64_t updates;
    struct sherd_range *ranges; /* by shard, where they need not be in order; else NULL */
};

struct sherd_shard_record {
    int64_t bytes;
    uint64_t checksum;
};

/* All zero is empty. */
struct sherd_manifest {
    json_t *json; /* owns the strings */
    uint64_t id;
    int64_t version;
    int64_t serial; /* greater for a later save in the same folder */
    const char *writer, *time, *optimizer;
    int working_type;

    const char *fields[1 + SHERD_MAX_STATES]; /* the weights, then the optimizer's states */
    int field_count;
    struct sherd_saved_tensor *tensors;
    int tensor_count;
    json_t *tensor_numbers; /* by name */
    struct sherd_shard_record *shards;
    int shard_count;

    struct sherd_counters counters;
    struct sherd_loss_scaler scaler; /* without its rule */
    json_t *rates;                   /* by group: the caller's rate, or null */
    json_t *user_data;
};

/* ---- Reading; free the manifest even if it fails ---- */

int sherd_manifest_read(struct sherd_manifest *manifest, const char *folder);

/* `text` has `size` bytes and then a NUL. `path` is for messages. */
int sherd_manifest_parse(struct sherd_manifest *manifest, const char *path, const char *text, int64_t size);

void sherd_manifest_free(struct sherd_manifest *manifest);

/* The number of the tensor with this escaped name, or -1. */
int sherd_manifest_find(const struct sherd_manifest *manifest, const char *name);

/* ---- Writing ---- */

static inline int sherd_shard_count(const sherd_engine *engine)
{
    return engine->plan.ranks * (int)sherd_max(engine->model.most_pieces, 1);
}

/* Shards are numbered in the order of their ranges, which with shard groups is not that of the ranks. */
static inline int sherd_shard_number(const sherd_engine *engine, int piece, int rank)
{
    return piece * engine->plan.ranks + sherd_slice_number(engine->plan.partition, rank);
}

const char *sherd_manifest_optimizer(const sherd_engine *engine);

/* All of a manifest but its shards, from the engine as it is now. The caller releases *draft in any case. */
int sherd_manifest_draft(const sherd_engine *engine, uint64_t id, int64_t serial, json_t **draft);

/* Completes the draft. The caller frees *text in any case. */
int sherd_manifest_print(json_t *draft, const struct sherd_shard_record *shards, int shard_count,
                         char **text);

#endif
