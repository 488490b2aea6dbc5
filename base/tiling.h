/* Whether ranges, in any order, cover an array exactly. */
#ifndef SHERD_BASE_TILING_H
#define SHERD_BASE_TILING_H

#include "base/arith.h"

struct sherd_flaw {
    int64_t element; /* the first that is not covered once, or -1 */
    bool is_repeated;
};

/* The ranges lie between 0 and `total`. It fails only if memory runs out. */
int sherd_find_tiling_flaw(const struct sherd_range *ranges, int count, int64_t total,
                           struct sherd_flaw *flaw);

#endif
