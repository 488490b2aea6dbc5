/* Passes over the blocks of a gradient, on the host's threads or on the GPU. */
#ifndef SHERD_LIB_ADDITION_H
#define SHERD_LIB_ADDITION_H

#include <limits.h>

#include "lib/plan.h"

/* In place of a term's rank: it is the sum of several ranks' terms; or its sum is not one that this rank
 * keeps. */
enum { SHERD_SEVERAL_RANKS = INT_MAX - 1, SHERD_UNRECORDED = -1 };

/* sum += weight * term, over some of a unit's blocks. */
struct sherd_addition {
    sherd_engine *engine;
    const struct sherd_unit_plan *unit;
    struct sherd_view sum, term; /* a term without data is zero */
    double weight;
    bool fresh;
    int source; /* the term's rank */
};

void sherd_add_blocks(struct sherd_addition *addition, struct sherd_range blocks);

/* The same for views of host memory, even where the engine has a GPU. */
void sherd_add_blocks_on_host(struct sherd_addition *addition, struct sherd_range blocks);

void sherd_convert_unit(sherd_engine *engine, const struct sherd_unit_layout *unit, struct sherd_view to,
                        struct sherd_view from);

/* Notes a block's sum of squares after rank `source` has changed it. */
void sherd_reduce_record(sherd_engine *engine, const struct sherd_unit_plan *unit,
                         const struct sherd_block *block, double squares, int source);

/* Sums travel divided by this power of two, which goes beside them, because sample weights that add up to
   `weight` could take them out of the range of fp16. */
double sherd_magnitude(double weight);

#endif
