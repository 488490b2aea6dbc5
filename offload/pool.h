/* Lends out buffers of any size, first fit. It grows when the caller holds more than was planned and never
   shrinks, so a pattern of loans that repeats soon stops allocating. */
#ifndef SHERD_OFFLOAD_POOL_H
#define SHERD_OFFLOAD_POOL_H

#include "offload/memory.h"

struct sherd_loan {
    int chunk;
    int64_t offset, bytes;
};

struct sherd_pool {
    struct sherd_ledger *ledger;
    struct sherd_region *chunks;
    int chunk_count;
    struct sherd_loan *loans; /* by chunk, then by offset */
    int loan_count;
    int64_t lent_bytes;
};

/* At most `most_loans` buffers are ever out at once. */
int sherd_pool_init(struct sherd_pool *pool, int64_t planned_bytes, int most_loans,
                    struct sherd_ledger *ledger);
void sherd_pool_destroy(struct sherd_pool *pool);

/* The buffer is aligned to 64 bytes, and its contents are arbitrary. */
int sherd_pool_take(struct sherd_pool *pool, int64_t bytes, char **buffer);
void sherd_pool_give(struct sherd_pool *pool, const char *buffer);

#endif
