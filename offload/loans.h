/* A pool's loans, in order of slot and offset, with the gaps between them. Every operation takes a time
   that grows with the logarithm of their number, since a gather scope has a loan for each unit. */
#ifndef SHERD_OFFLOAD_LOANS_H
#define SHERD_OFFLOAD_LOANS_H

#include <stdint.h>

/* Each slot begins with a loan of no bytes, so that every gap follows a loan. */
struct sherd_loan {
    int slot;
    int64_t offset, bytes;
    int64_t gap; /* up to the next loan, or the end of the slot */

    struct sherd_loan *left, *right;
    int64_t widest_gap;      /* in this loan and those below it */
    struct sherd_loan *next; /* the pool's to use */
};

/* `loans` is the root of a tree, and NULL if there are none. */

/* Adds the empty loan that begins a slot, after all other slots; its gap is the slot's size. */
void sherd_loans_append(struct sherd_loan **loans, struct sherd_loan *start);

/* Adds a loan whose bytes lie in a gap. */
void sherd_loans_insert(struct sherd_loan **loans, struct sherd_loan *loan);

void sherd_loans_remove(struct sherd_loan **loans, const struct sherd_loan *loan);

/* The first loan, in `slot` or a later one, that has a gap of at least `bytes`; or NULL. */
struct sherd_loan *sherd_loans_find_gap(struct sherd_loan *loans, int slot, int64_t bytes);

/* The last loan of the slot that ends at or before `offset`. */
struct sherd_loan *sherd_loans_before(struct sherd_loan *loans, int slot, int64_t offset);

static inline int64_t sherd_loan_end(const struct sherd_loan *loan)
{
    return loan->offset + loan->bytes;
}

#endif
