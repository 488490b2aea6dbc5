#include "offload/pool.h"

#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"

static int planned_slots(const struct sherd_pool *pool)
{
    return pool->shape.small_slots + pool->shape.large_slots;
}

static int add_slot(struct sherd_pool *pool, int64_t bytes)
{
    struct sherd_region *slots = sherd_grow(pool->slots, pool->slot_count, sizeof *slots);
    if (!slots)
        return SHERD_OUT_OF_MEMORY();
    pool->slots = slots;
    struct sherd_region *slot = &slots[pool->slot_count];
    SHERD_TRY(pool->source.map        ? pool->source.map(pool->source.context, slot, bytes)
              : pool->shape.on_device ? sherd_region_map_device(slot, bytes, pool->ledger)
                                      : sherd_region_map(slot, bytes, false, pool->ledger));
    pool->slot_count++;
    return 0;
}

int sherd_pool_init(struct sherd_pool *pool, struct sherd_pool_shape shape, int most_loans,
                    struct sherd_slot_source source, struct sherd_ledger *ledger)
{
    *pool = (struct sherd_pool){.ledger = ledger, .source = source, .shape = shape};
    SHERD_TRY(SHERD_ALLOCATE(pool->loans, most_loans));
    for (int i = 0; i < planned_slots(pool); i++)
        SHERD_TRY(add_slot(pool, i < shape.small_slots ? shape.small_bytes : shape.large_bytes));
    return 0;
}

void sherd_pool_destroy(struct sherd_pool *pool)
{
    for (int i = 0; i < pool->slot_count; i++)
        sherd_region_unmap(&pool->slots[i], pool->ledger);
    free(pool->slots);
    free(pool->loans);
    *pool = (struct sherd_pool){0};
}

void sherd_pool_trim(struct sherd_pool *pool)
{
    int in_use = pool->loan_count ? pool->loans[pool->loan_count - 1].slot + 1 : 0;
    while (pool->slot_count > sherd_max(in_use, planned_slots(pool)))
        sherd_region_unmap(&pool->slots[--pool->slot_count], pool->ledger);
}

static char *address(const struct sherd_pool *pool, const struct sherd_loan *loan)
{
    return pool->slots[loan->slot].data + loan->offset;
}

static char *lend(struct sherd_pool *pool, struct sherd_loan loan, int position)
{
    struct sherd_loan *place = &pool->loans[position];
    memmove(place + 1, place, (size_t)(pool->loan_count++ - position) * sizeof loan);
    *place = loan;
    pool->lent_bytes += loan.bytes;
    return address(pool, place);
}

static char *lend_first_gap(struct sherd_pool *pool, int64_t bytes, bool from_large)
{
    struct sherd_loan loan = {.bytes = bytes};
    for (int next = 0; loan.slot < pool->slot_count; loan.slot++) {
        bool allowed = from_large || loan.slot < pool->shape.small_slots || loan.slot >= planned_slots(pool);
        loan.offset = 0;
        for (; next < pool->loan_count && pool->loans[next].slot == loan.slot; next++) {
            if (allowed && loan.offset + bytes <= pool->loans[next].offset)
                return lend(pool, loan, next);
            loan.offset = pool->loans[next].offset + pool->loans[next].bytes;
        }
        if (allowed && loan.offset + bytes <= pool->slots[loan.slot].bytes)
            return lend(pool, loan, next);
    }
    return NULL;
}

/* Neither of two loans is then in the way of whatever replaces the other. */
static char *lend_an_end(struct sherd_pool *pool, int64_t bytes)
{
    int count = 0;
    while (count < pool->loan_count && pool->loans[count].slot == 0)
        count++;
    int64_t size = pool->shape.large_bytes;
    if (bytes <= (count ? pool->loans[0].offset : size))
        return lend(pool, (struct sherd_loan){.bytes = bytes}, 0);
    if (count && pool->loans[count - 1].offset + pool->loans[count - 1].bytes + bytes <= size)
        return lend(pool, (struct sherd_loan){.offset = size - bytes, .bytes = bytes}, count);
    return NULL;
}

/* Even an empty buffer has an address of its own. */
static int64_t padded(int64_t bytes)
{
    return sherd_round_up(sherd_max(bytes, 1), SHERD_LOAN_ALIGNMENT);
}

char *sherd_pool_try(struct sherd_pool *pool, int64_t bytes)
{
    char *buffer = pool->shape.two_ended ? lend_an_end(pool, padded(bytes)) : NULL;
    return buffer ? buffer
                  : lend_first_gap(pool, padded(bytes),
                                   !pool->shape.two_ended && padded(bytes) > pool->shape.small_bytes);
}

int sherd_pool_take(struct sherd_pool *pool, int64_t bytes, char **buffer)
{
    *buffer = sherd_pool_try(pool, bytes);
    if (!*buffer)
        *buffer = lend_first_gap(pool, padded(bytes), true);
    if (*buffer)
        return 0;
    SHERD_TRY(add_slot(pool, padded(bytes)));
    *buffer = lend(pool, (struct sherd_loan){.slot = pool->slot_count - 1, .bytes = padded(bytes)},
                   pool->loan_count);
    return 0;
}

static int position_of(const struct sherd_pool *pool, const char *buffer)
{
    int position = pool->loan_count - 1;
    while (address(pool, &pool->loans[position]) != buffer)
        position--;
    return position;
}

const struct sherd_region *sherd_pool_slot_of(const struct sherd_pool *pool, const char *buffer)
{
    return &pool->slots[pool->loans[position_of(pool, buffer)].slot];
}

void sherd_pool_give(struct sherd_pool *pool, const char *buffer)
{
    int position = position_of(pool, buffer);
    struct sherd_loan *place = &pool->loans[position];
    pool->lent_bytes -= place->bytes;
    memmove(place, place + 1, (size_t)(--pool->loan_count - position) * sizeof *place);
}
