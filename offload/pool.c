#include "offload/pool.h"

#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"

enum { ALIGNMENT = 64 };

static int add_chunk(struct sherd_pool *pool, int64_t bytes)
{
    struct sherd_region *chunks = sherd_grow(pool->chunks, pool->chunk_count, sizeof *chunks);
    if (!chunks)
        return SHERD_OUT_OF_MEMORY();
    pool->chunks = chunks;
    SHERD_TRY(sherd_region_map(&chunks[pool->chunk_count], bytes, false, pool->ledger));
    pool->chunk_count++;
    return 0;
}

int sherd_pool_init(struct sherd_pool *pool, int64_t planned_bytes, int most_loans,
                    struct sherd_ledger *ledger)
{
    *pool = (struct sherd_pool){.ledger = ledger};
    SHERD_TRY(SHERD_ALLOCATE(pool->loans, most_loans));
    return add_chunk(pool, planned_bytes);
}

void sherd_pool_destroy(struct sherd_pool *pool)
{
    for (int i = 0; i < pool->chunk_count; i++)
        sherd_region_unmap(&pool->chunks[i], pool->ledger);
    free(pool->chunks);
    free(pool->loans);
    *pool = (struct sherd_pool){0};
}

static char *address(const struct sherd_pool *pool, const struct sherd_loan *loan)
{
    return pool->chunks[loan->chunk].data + loan->offset;
}

/* Places `loan` in the first gap that is large enough, or else at the start of a chunk yet to be added.
   Returns its position among the loans. */
static int find_gap(const struct sherd_pool *pool, struct sherd_loan *loan)
{
    int next = 0;
    for (loan->chunk = 0; loan->chunk < pool->chunk_count; loan->chunk++) {
        loan->offset = 0;
        for (; next < pool->loan_count && pool->loans[next].chunk == loan->chunk; next++) {
            if (loan->offset + loan->bytes <= pool->loans[next].offset)
                return next;
            loan->offset = pool->loans[next].offset + pool->loans[next].bytes;
        }
        if (loan->offset + loan->bytes <= pool->chunks[loan->chunk].bytes)
            return next;
    }
    loan->offset = 0;
    return next;
}

int sherd_pool_take(struct sherd_pool *pool, int64_t bytes, char **buffer)
{
    struct sherd_loan loan = {.bytes = sherd_round_up(sherd_max(bytes, 1), ALIGNMENT)};
    int position = find_gap(pool, &loan);
    if (loan.chunk == pool->chunk_count)
        SHERD_TRY(add_chunk(pool, loan.bytes));
    struct sherd_loan *place = &pool->loans[position];
    memmove(place + 1, place, (size_t)(pool->loan_count++ - position) * sizeof loan);
    *place = loan;
    pool->lent_bytes += loan.bytes;
    *buffer = address(pool, place);
    return 0;
}

void sherd_pool_give(struct sherd_pool *pool, const char *buffer)
{
    int position = pool->loan_count - 1;
    while (address(pool, &pool->loans[position]) != buffer)
        position--;
    struct sherd_loan *place = &pool->loans[position];
    pool->lent_bytes -= place->bytes;
    memmove(place, place + 1, (size_t)(--pool->loan_count - position) * sizeof *place);
}
