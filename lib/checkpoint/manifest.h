/* A checkpoint's manifest; docs/checkpoint-format.md defines it. Names are kept in their escaped form. */
#ifndef SHERD_LIB_CHECKPOINT_MANIFEST_H
#define SHERD_LIB_CHECKPOINT_MANIFEST_H

#include <jansson.h>
#include <limits.h>

#include "base/hash.h"
#include "lib/checkpoint/contents.h"
#include "lib/checkpoint/input_file.h"

struct sherd_text_file;

#define SHERD_FORMAT_NAME   "sherd-checkpoint"
#define SHERD_WEIGHTS_FIELD "weights"

/* The first line is these two around the checksum of all other lines. */
#define SHERD_MANIFEST_OPENING      "{\"checksum\": \""
#define SHERD_MANIFEST_OPENING_ENDS "\",\n"

enum { SHERD_FORMAT_VERSION = 1 };

struct sherd_saved_tensor {
    int64_t *shape; /* in one allocation with the name */
    const char *name;
    int type, ndim; /* the type of all its fields */
    int64_t count, updates;
    bool frozen, trainable;
    bool has_listed_ranges; /* which need not be in the order of the shards */
};

/* One of the user data, whose bytes stay in the file until they are asked for. */
struct sherd_saved_value {
    char *name;
    int64_t offset, size;
};

struct sherd_shard_record {
    int64_t bytes;
    uint64_t checksum;
};

/* All zero is empty. */
struct sherd_manifest {
    char folder[PATH_MAX];
    struct sherd_input_file file;
    json_t *json; /* the small members; it owns their strings */
    uint64_t id;
    int64_t version;
    int64_t serial; /* greater for a later save in the same folder */
    const char *writer, *time, *optimizer;
    int working_type;

    const char *fields[1 + SHERD_MOST_STATES]; /* the weights, then the optimizer's states */
    int field_count;
    struct sherd_saved_tensor *tensors;
    int tensor_count;
    const struct sherd_saved_tensor **by_name;
    struct sherd_shard_record *shards;
    int shard_count;
    int64_t ranks; /* that saved it, or 0. It is not checked, and only the cost of a load depends on it. */
    /* By shard, a hash of the ranges that are listed for it, or NULL if none are. The ranges themselves would
       grow with the ranks times the local tensors, and each shard has its own. */
    uint64_t *listings;

    struct sherd_counters counters;
    struct sherd_loss_scaler scaler; /* without its rule */
    double *rates;                   /* by group: the caller's rate, or a negative number */
    int rate_count;
    struct sherd_saved_value *user_data; /* sorted by name */
    int value_count;
};

/* A listing starts as 0, and takes the ranges in the order of the tensors. */
static inline uint64_t sherd_extend_listing(uint64_t listing, struct sherd_range range)
{
    return sherd_hash_int(sherd_hash_int(listing, range.first), range.end);
}

/* The public handle. */
struct sherd_checkpoint {
    struct sherd_manifest manifest;
};

/* ---- Reading; free the manifest even if it fails ---- */

/* The tag "." means `dir` itself. */
int sherd_manifest_read(struct sherd_manifest *manifest, const char *dir, const char *tag);

void sherd_manifest_free(struct sherd_manifest *manifest);

/* The number of the tensor with this escaped name, or -1. */
int sherd_manifest_find(const struct sherd_manifest *manifest, const char *name);

/* NULL if the user data lack this escaped name. */
const struct sherd_saved_value *sherd_manifest_find_value(const struct sherd_manifest *manifest,
                                                          const char *name);

/* Copies as much of the value as fits. */
int sherd_manifest_read_value(const struct sherd_manifest *manifest, const struct sherd_saved_value *value,
                              void *bytes, int64_t capacity);

/* Copies it into the user data. */
int sherd_manifest_load_value(const struct sherd_manifest *manifest, const struct sherd_saved_value *value,
                              struct sherd_user_data *data);

/* ---- Writing ---- */

static inline int sherd_shard_count(const struct sherd_contents *contents)
{
    return contents->context->plan->ranks * (int)sherd_max(contents->context->model->most_pieces, 1);
}

/* Shards are numbered in the order of their ranges, which with shard groups is not that of the ranks. */
static inline int sherd_shard_number(const struct sherd_contents *contents, int piece, int rank)
{
    return piece * contents->context->plan->ranks +
           sherd_slice_number(contents->context->plan->partition, rank);
}

/* Writes a manifest up to its tensors, from the contents as they are now, into an empty file. */
int sherd_manifest_begin(struct sherd_text_file *draft, const struct sherd_contents *contents, uint64_t id,
                         int64_t serial);

/* (C) Adds the tensors. Only rank 0 has a draft, and sets *written to the status of its writing. */
int sherd_manifest_list_tensors(struct sherd_text_file *draft, const struct sherd_contents *contents,
                                int *written);

/* Completes the file, and makes it durable. */
int sherd_manifest_finish(struct sherd_text_file *draft, const struct sherd_shard_record *shards,
                          int shard_count);

#endif
