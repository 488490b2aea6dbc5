/* Lends out buffers from slots of two sizes: a large one for a unit that stands out, such as an embedding,
   and small ones for the rest. Lesser buffers share a slot. So the loans that it was planned for always fit,
   in whatever order they come. Beyond those it grows, and a pattern of loans that repeats soon stops
   allocating. */
#ifndef SHERD_OFFLOAD_POOL_H
#define SHERD_OFFLOAD_POOL_H

#include "offload/loans.h"
#include "offload/memory.h"

enum { SHERD_LOAN_ALIGNMENT = 64 };

struct sherd_pool_shape {
    int small_slots, large_slots;
    int64_t small_bytes, large_bytes; /* multiples of the alignment */
    bool on_device;
    bool two_ended; /* one large slot only, which lends from both ends */
};

static inline int64_t sherd_pool_shape_bytes(struct sherd_pool_shape shape)
{
    return shape.small_slots * shape.small_bytes + shape.large_slots * shape.large_bytes;
}

/* Maps slots in place of the pool, unless `map` is NULL. */
struct sherd_slot_source {
    int (*map)(void *context, struct sherd_region *slot, int64_t bytes);
    void *context;
};

struct sherd_pool {
    struct sherd_ledger *ledger;
    struct sherd_slot_source source;
    struct sherd_pool_shape shape;
    struct sherd_region *slots; /* the small, the large, and then those added later */
    int slot_count;
    struct sherd_loan *loans;
    struct sherd_loan *records, *spare; /* room for them, and a list of the records that have come back */
    struct sherd_loan **by_address;     /* a hash table of lists */
    int records_used, most_loans;
    int64_t lent_bytes;
};

/* At most `most_loans` buffers are ever out at once. */
int sherd_pool_init(struct sherd_pool *pool, struct sherd_pool_shape shape, int most_loans,
                    struct sherd_slot_source source, struct sherd_ledger *ledger);
void sherd_pool_destroy(struct sherd_pool *pool);

/* An aligned buffer with arbitrary contents; or NULL if no slot of its own size has room. */
char *sherd_pool_try(struct sherd_pool *pool, int64_t bytes);

/* The same from any slot, or from a new one. */
int sherd_pool_take(struct sherd_pool *pool, int64_t bytes, char **buffer);

void sherd_pool_give(struct sherd_pool *pool, const char *buffer);

/* The slot that a lent buffer is in. */
const struct sherd_region *sherd_pool_slot_of(const struct sherd_pool *pool, const char *buffer);

/* Unmaps the added slots that come after the last one in use. */
void sherd_pool_trim(struct sherd_pool *pool);

#endif
