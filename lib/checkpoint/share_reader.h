/* Delivers a rank's extents as one sequence of bytes, while it opens only the shards that its share reaches.
   It asks other ranks for the rest, and reads for them in turn. */
#ifndef SHERD_LIB_CHECKPOINT_SHARE_READER_H
#define SHERD_LIB_CHECKPOINT_SHARE_READER_H

#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/share.h"

enum { SHERD_FAR_PARTS = 256 };

/* A far extent, or a part of one, that has been fetched. */
struct sherd_far_part {
    int shard;
    struct sherd_range bytes; /* of the file; those that have not been delivered */
    const char *data;
};

/* All zero is closed. An open one must not be moved. */
struct sherd_share_reader {
    const struct sherd_manifest *manifest;
    struct sherd_storage *storage;
    struct sherd_shard_share share;
    struct sherd_extent_reader near;

    const struct sherd_extent *current, *next, *end;
    struct sherd_range rest; /* the current extent's bytes that have not been delivered */
    struct sherd_far_part parts[SHERD_FAR_PARTS];
    int next_part, part_count;

    int reply_bytes; /* the most in one reply; 0 if no rank has a far extent */
    struct {
        int number;
        struct sherd_input_file file;
    } served[SHERD_FILE_SLOTS];
    int next_to_close;
};

/* (C) Marks the far extents. Returns this rank's failure, on which the ranks must then agree. The manifest
   and the extents must outlive the reader. Close it even if this fails. */
int sherd_share_reader_open(struct sherd_share_reader *reader, const struct sherd_manifest *manifest,
                            struct sherd_extents extents, struct sherd_storage *storage);

/* The caller must take no more than the extents have. A failure must stop the group. */
int sherd_share_reader_copy(struct sherd_share_reader *reader, void *bytes, int64_t size);

/* (C) Goes on reading for the others, until they too have finished. */
int sherd_share_reader_finish(struct sherd_share_reader *reader);

void sherd_share_reader_close(struct sherd_share_reader *reader);

#endif
