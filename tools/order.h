/* The order in which samples are taken. */
#ifndef SHERD_TOOLS_ORDER_H
#define SHERD_TOOLS_ORDER_H

#include <stdbool.h>
#include <stdint.h>

struct order {
    int64_t samples; /* at least 1 */
    int64_t seed;
    bool sequential;
};

/* The sample at a position, which runs on from epoch to epoch. Each epoch is a permutation that depends on
   the seed and the epoch alone, and needs no table. */
int64_t order_sample(struct order order, int64_t position);

#endif
