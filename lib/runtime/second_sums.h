/* With sherd.reproducible, a unit's second hand-in of each micro-step goes into a sum of its own, which joins
   the first at the boundary. In one sum the terms would come as a0 b0 a1 b1 on one rank, and as a0 a1 b0 b1
   on two. A second sum covers this rank's slice, lives in the tier of the first, and is allocated when
   needed. */
#ifndef SHERD_LIB_RUNTIME_SECOND_SUMS_H
#define SHERD_LIB_RUNTIME_SECOND_SUMS_H

#include "lib/runtime/adder.h"

struct sherd_second_sum {
    struct sherd_unit_plan view; /* the unit, with this in place of its sum */
    bool is_allocated, has_terms;
    struct sherd_annex annex; /* may have those of other units too */
};

struct sherd_second_sums {
    struct sherd_storage *storage;
    struct sherd_plan *plan;        /* which grows with them */
    struct sherd_second_sum *units; /* NULL until one is needed */
    int count;
};

/* (C) Allocates the unit's second sum, unless it has one, and counts it in the plan. */
int sherd_second_sums_allocate(struct sherd_second_sums *sums, int unit);

/* The unit with its second sum in place of the first; or NULL if that has no terms. */
static inline const struct sherd_unit_plan *sherd_second_sum_of(const struct sherd_second_sums *sums,
                                                                int unit)
{
    return unit < sums->count && sums->units[unit].has_terms ? &sums->units[unit].view : NULL;
}

bool sherd_second_sums_have_terms(const struct sherd_second_sums *sums);

/* Adds every second sum to its first, and forgets it. No reduction may be under way. */
int sherd_second_sums_merge(struct sherd_second_sums *sums, const struct sherd_adder *adder);

void sherd_second_sums_forget(struct sherd_second_sums *sums);

/* Gives their memory back, unless any has terms; and takes it again. */
void sherd_second_sums_vacate(struct sherd_second_sums *sums);
int sherd_second_sums_occupy(struct sherd_second_sums *sums);

/* After the storage is closed. */
void sherd_second_sums_destroy(struct sherd_second_sums *sums);

#endif
