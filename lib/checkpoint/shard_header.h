/* The header of a shard that this rank writes. Its text is made as it is taken, so that many tensors need no
   more memory than few. */
#ifndef SHERD_LIB_CHECKPOINT_SHARD_HEADER_H
#define SHERD_LIB_CHECKPOINT_SHARD_HEADER_H

#include "lib/checkpoint/header.h"
#include "lib/checkpoint/slice_reader.h"

struct sherd_shard_header {
    int64_t size, data_bytes;

    const struct sherd_contents *contents;
    int tensor;                     /* whose range comes next */
    struct sherd_fragment fragment; /* whose entry comes next */
    int64_t entered_bytes;
    bool is_closed;
    struct sherd_range at_hand; /* the header's bytes that are in `text` */
    char text[2 * SHERD_ENTRY_SIZE];
};

/* Sets the sizes for the shard that starts with `first`. */
int sherd_shard_header_begin(struct sherd_shard_header *header, const struct sherd_contents *contents,
                             uint64_t id, struct sherd_fragment first);

/* Returns *size bytes from `offset`, which is below the header's size and never falls or leaps. */
const char *sherd_shard_header_text(struct sherd_shard_header *header, int64_t offset, int64_t *size);

#endif
