/* Heap memory for bookkeeping; arrays of numbers come from offload/memory.h. */
#ifndef SHERD_BASE_ALLOC_H
#define SHERD_BASE_ALLOC_H

#include <stdlib.h>

#include "base/status.h"

/* Sets `pointer` to `count` zeroed elements, and evaluates to a status. */
#define SHERD_ALLOCATE(pointer, count)                                                                       \
    (((pointer) = calloc((size_t)(count) + 1, sizeof *(pointer))) ? 0 : SHERD_OUT_OF_MEMORY())

#define SHERD_OUT_OF_MEMORY() SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory in %s", __func__)

/* Returns `array`, which holds `count` elements, with room for one more; or NULL, leaving it as it was.
   Capacities are powers of two, so none need be stored. */
static inline void *sherd_grow(void *array, int count, size_t element_size)
{
    if (count & (count - 1))
        return array;
    return realloc(array, (count ? 2 * (size_t)count : 1) * element_size);
}

/* Adds an element to such an array and counts it, or returns from the calling function. */
#define SHERD_TRY_APPEND(array, count, ...)                                                                  \
    do {                                                                                                     \
        /* NOLINTNEXTLINE(bugprone-sizeof-expression): the elements may be pointers */                       \
        void *grown_array = sherd_grow(array, (int)(count), sizeof *(array));                                \
        if (!grown_array)                                                                                    \
            return SHERD_OUT_OF_MEMORY();                                                                    \
        (array) = grown_array;                                                                               \
        (array)[count] = (__VA_ARGS__);                                                                      \
        ++(count);                                                                                           \
    } while (0)

#endif
