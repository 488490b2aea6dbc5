#include "offload/pool.h"

#include "base/alloc.h"
#include "base/arith.h"
#include "base/hash.h"

static int planned_slots(const struct sherd_pool *pool)
{
    return pool->shape.small_slots + pool->shape.large_slots;
}

/* ---- Slots ---- */

static int map_slot(struct sherd_pool *pool, struct sherd_region *slot, int64_t bytes)
{
    return pool->source.map        ? pool->source.map(pool->source.context, slot, bytes)
           : pool->shape.on_device ? sherd_region_map_device(slot, bytes, pool->ledger)
                                   : sherd_region_map(slot, bytes, false, pool->ledger);
}

static int add_slot(struct sherd_pool *pool, int64_t bytes)
{
    struct sherd_region *slots = sherd_grow(pool->slots, pool->slot_count, sizeof *slots);
    if (!slots)
        return SHERD_OUT_OF_MEMORY();
    pool->slots = slots;
    struct sherd_loan *start = malloc(sizeof *start);
    int status = start ? map_slot(pool, &slots[pool->slot_count], bytes) : SHERD_OUT_OF_MEMORY();
    if (status || !start) {
        free(start);
        return status;
    }
    *start = (struct sherd_loan){.slot = pool->slot_count++, .gap = bytes};
    sherd_loans_append(&pool->loans, start);
    return 0;
}

static struct sherd_loan *last_loan_in(const struct sherd_pool *pool, int slot)
{
    return sherd_loans_before(pool->loans, slot, INT64_MAX);
}

static void remove_last_slot(struct sherd_pool *pool)
{
    int slot = --pool->slot_count;
    for (bool is_start = false; !is_start;) {
        struct sherd_loan *last = last_loan_in(pool, slot);
        sherd_loans_remove(&pool->loans, last);
        is_start = last->bytes == 0;
        if (is_start)
            free(last);
    }
    sherd_region_unmap(&pool->slots[slot], pool->ledger);
}

int sherd_pool_init(struct sherd_pool *pool, struct sherd_pool_shape shape, int most_loans,
                    struct sherd_slot_source source, struct sherd_ledger *ledger)
{
    *pool = (struct sherd_pool){.ledger = ledger, .source = source, .shape = shape, .most_loans = most_loans};
    SHERD_TRY(SHERD_ALLOCATE(pool->records, most_loans));
    pool->by_address = calloc((size_t)most_loans + 1, sizeof(struct sherd_loan *));
    if (!pool->by_address)
        return SHERD_OUT_OF_MEMORY();
    for (int i = 0; i < planned_slots(pool); i++)
        SHERD_TRY(add_slot(pool, i < shape.small_slots ? shape.small_bytes : shape.large_bytes));
    return 0;
}

void sherd_pool_destroy(struct sherd_pool *pool)
{
    while (pool->slot_count > 0)
        remove_last_slot(pool);
    free(pool->slots);
    free(pool->records);
    free(pool->by_address);
    *pool = (struct sherd_pool){0};
}

void sherd_pool_trim(struct sherd_pool *pool)
{
    while (pool->slot_count > planned_slots(pool) && last_loan_in(pool, pool->slot_count - 1)->bytes == 0)
        remove_last_slot(pool);
}

/* ---- Loans ---- */

static char *address(const struct sherd_pool *pool, const struct sherd_loan *loan)
{
    return pool->slots[loan->slot].data + loan->offset;
}

static struct sherd_loan **list_for(const struct sherd_pool *pool, const char *buffer)
{
    return &pool->by_address[sherd_hash_int(0, (intptr_t)buffer) % (uint64_t)pool->most_loans];
}

/* The link that points to the loan of a buffer that is lent out. */
static struct sherd_loan **look_up(const struct sherd_pool *pool, const char *buffer)
{
    struct sherd_loan **link = list_for(pool, buffer);
    while (address(pool, *link) != buffer)
        link = &(*link)->next;
    return link;
}

static char *lend(struct sherd_pool *pool, int slot, int64_t offset, int64_t bytes)
{
    struct sherd_loan *loan = pool->spare ? pool->spare : &pool->records[pool->records_used++];
    pool->spare = loan->next;
    *loan = (struct sherd_loan){.slot = slot, .offset = offset, .bytes = bytes};
    sherd_loans_insert(&pool->loans, loan);
    struct sherd_loan **list = list_for(pool, address(pool, loan));
    loan->next = *list;
    *list = loan;
    pool->lent_bytes += bytes;
    return address(pool, loan);
}

static char *lend_first_gap(struct sherd_pool *pool, int64_t bytes, bool from_large)
{
    const struct sherd_loan *before = sherd_loans_find_gap(pool->loans, 0, bytes);
    if (before && !from_large && before->slot >= pool->shape.small_slots)
        before = sherd_loans_find_gap(pool->loans, planned_slots(pool), bytes);
    return before ? lend(pool, before->slot, sherd_loan_end(before), bytes) : NULL;
}

/* Neither of two loans is then in the way of whatever replaces the other. */
static char *lend_an_end(struct sherd_pool *pool, int64_t bytes)
{
    if (bytes <= sherd_loans_before(pool->loans, 0, 0)->gap)
        return lend(pool, 0, 0, bytes);
    return bytes <= last_loan_in(pool, 0)->gap ? lend(pool, 0, pool->shape.large_bytes - bytes, bytes) : NULL;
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
    *buffer = lend(pool, pool->slot_count - 1, 0, padded(bytes));
    return 0;
}

const struct sherd_region *sherd_pool_slot_of(const struct sherd_pool *pool, const char *buffer)
{
    return &pool->slots[(*look_up(pool, buffer))->slot];
}

void sherd_pool_give(struct sherd_pool *pool, const char *buffer)
{
    struct sherd_loan **link = look_up(pool, buffer), *loan = *link;
    *link = loan->next;
    sherd_loans_remove(&pool->loans, loan);
    pool->lent_bytes -= loan->bytes;
    loan->next = pool->spare;
    pool->spare = loan;
}
