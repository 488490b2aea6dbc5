/* Consecutive blocks of one tensor, as the kernels of either processor take them. */
#ifndef SHERD_KERNELS_STRIP_H
#define SHERD_KERNELS_STRIP_H

#include <stdint.h>

#include "kernels/rules.h"

/* Without data, a source stands for zeros. */
struct sherd_operand {
    void *data;
    int type;
};

/* As in sherd_init_random, whose header needs MPI. */
enum { SHERD_DRAW_NORMAL = 1, SHERD_DRAW_UNIFORM, SHERD_DRAW_CONSTANT };

struct sherd_distribution {
    int64_t kind;
    double scale;
    uint64_t key;
};

/* An update changes the weights by the sum in `source`. They are the `master`, which is then rounded to
   nearest into `target`; or without one, the target itself. Weights and states are of the arithmetic's type,
   or in bf16 and then rounded stochastically. */
struct sherd_strip {
    int64_t first, count; /* elements of the tensor, at least 1 */
    struct sherd_operand target, source;
    void *master, *states[SHERD_RULE_STATES];
    int master_type, state_type;
    struct sherd_update update;
    double term_weight; /* unless it is 0, the source is one term, and the sum is 0 + this times that */
    double *squares;    /* by block, or NULL: the sum's; or in pairs, Lamb's weights' and direction's */
    int *culprit;       /* becomes the launch's `suspect` if it is 0 and a sum's squares are not finite */
};

SHERD_FORMULA int64_t sherd_strip_blocks(const struct sherd_strip *strip)
{
    return (strip->count + SHERD_BLOCK - 1) / SHERD_BLOCK;
}

SHERD_FORMULA struct sherd_operand sherd_strip_weights(const struct sherd_strip *strip)
{
    struct sherd_operand master = {strip->master, strip->master_type};
    return master.data ? master : strip->target;
}

SHERD_FORMULA struct sherd_operand sherd_strip_state(const struct sherd_strip *strip, int state)
{
    struct sherd_operand operand = {strip->states[state], strip->state_type};
    return operand;
}

/* What random_draw takes for the strip's first element; each further element adds 1. */
SHERD_FORMULA uint32_t sherd_strip_counter(const struct sherd_strip *strip)
{
    return strip->update.seed + (uint32_t)strip->first;
}

#endif
