/* Delivers a list of extents as one sequence of bytes. It reads ahead, past the page cache where it can, and
   has only a few files open however many shards there are. */
#ifndef SHERD_LIB_CHECKPOINT_EXTENT_READER_H
#define SHERD_LIB_CHECKPOINT_EXTENT_READER_H

#include "lib/checkpoint/extents.h"
#include "lib/checkpoint/input_file.h"
#include "lib/plan/file_buffers.h"
#include "lib/runtime/storage.h"

struct sherd_open_shard {
    int number;
    int64_t last_use; /* in the stream's count of slots, from 1; 0 if it is not open */
    struct sherd_input_file input;
    struct sherd_file file;
};

/* All zero is closed. An open one must not be moved. */
struct sherd_extent_reader {
    const struct sherd_manifest *manifest;
    struct sherd_group *group;
    struct sherd_ledger *ledger, own_ledger;
    struct sherd_stream stream;

    const struct sherd_extent *next, *end; /* those not yet requested in full */
    int64_t requested;                     /* bytes of the next */
    struct sherd_open_shard shards[SHERD_FILE_SLOTS];
    struct sherd_range unread[SHERD_FILE_SLOTS]; /* the bytes of the file that each slot has yet to deliver */
};

/* With an engine's storage, which may be NULL, it stays within the plan and answers the other ranks. `slots`
   is at most SHERD_FILE_SLOTS. It passes over far extents. The manifest and the extents must outlive it.
   Close it even if this fails. */
int sherd_extent_reader_open(struct sherd_extent_reader *reader, const struct sherd_manifest *manifest,
                             struct sherd_extents extents, struct sherd_storage *storage, int slots);
void sherd_extent_reader_close(struct sherd_extent_reader *reader);

/* Lends the next bytes, at least one and at most *size, until the next call. */
int sherd_extent_reader_lend(struct sherd_extent_reader *reader, const char **bytes, int64_t *size);

int sherd_extent_reader_copy(struct sherd_extent_reader *reader, void *bytes, int64_t size);

#endif
