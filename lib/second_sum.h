/* With sherd.reproducible, a unit's second hand-in of each micro-step goes into a sum of its own, which joins
   the first at the boundary. In one sum the terms would come as a0 b0 a1 b1 on one rank, and as a0 a1 b0 b1
   on two. A second sum covers this rank's slice, lives in the tier of the first, and is allocated when
   needed. */
#ifndef SHERD_LIB_SECOND_SUM_H
#define SHERD_LIB_SECOND_SUM_H

#include "lib/storage.h"

struct sherd_second_sum {
    struct sherd_unit_plan view; /* the unit, with this in place of its sum */
    bool is_allocated, has_terms;
    struct sherd_annex annex; /* may have those of other units too */
};

/* (C) Allocates the unit's second sum, unless it has one, and counts it in the plan. */
int sherd_second_sum_allocate(sherd_engine *engine, int unit);

/* The unit with its second sum in place of the first; or NULL if that has no terms. */
const struct sherd_unit_plan *sherd_second_sum_view(const sherd_engine *engine, int unit);

bool sherd_second_sums_have_terms(const sherd_engine *engine);

/* Adds every second sum to its first. No reduction may be under way. */
int sherd_second_sums_merge(sherd_engine *engine);

void sherd_second_sums_forget(sherd_engine *engine);

/* Gives their memory back, unless any has terms; and takes it again. */
void sherd_second_sums_vacate(sherd_engine *engine);
int sherd_second_sums_occupy(sherd_engine *engine);

/* After the storage is closed. */
void sherd_second_sums_destroy(sherd_engine *engine);

#endif
