/* Where in a checkpoint's shards the values lie that a reader wants, in the order of reading. */
#ifndef SHERD_LIB_CHECKPOINT_EXTENTS_H
#define SHERD_LIB_CHECKPOINT_EXTENTS_H

#include "lib/checkpoint/shard.h"

struct sherd_extent {
    int64_t turn, first_element;
    int shard;
    bool is_far;              /* another rank reads it for this one */
    struct sherd_range bytes; /* of the file; never empty */
};

struct sherd_extents {
    struct sherd_extent *items;
    int count;
};

/* What one shard has of one field of a tensor. */
struct sherd_holding {
    int shard, field; /* the manifest's numbers */
    int element_bytes;
    struct sherd_range elements;
    int64_t begin; /* in the file */
};

/* For one of the manifest's tensors, whose range in the shard is not empty. */
int sherd_find_holding(struct sherd_shard *shard, int tensor, int field, struct sherd_holding *holding);

/* A reader's extents while they are found. All zero is empty. */
struct sherd_extent_list {
    struct sherd_extents extents;
    struct {
        int extent;   /* the field's latest */
        int64_t turn; /* that may lengthen it, or 0: no extent comes before the first turn */
    } tails[1 + SHERD_MOST_STATES];
};

/* Adds what the holding has of `wanted`, which is all that the reader takes in that turn. */
int sherd_add_extent(struct sherd_extent_list *list, const struct sherd_holding *holding,
                     struct sherd_range wanted, int64_t turn);

/* Puts them in the order of reading, and joins neighbours. */
void sherd_order_extents(struct sherd_extents *extents);

/* Lists the weights of every tensor, from shards that have been verified. It can check that they have the
   states too. The caller frees the items in any case. */
int sherd_find_all_extents(const struct sherd_manifest *manifest, bool checks_states,
                           struct sherd_extents *extents);

#endif
