/* Facts about the element types. */
#ifndef SHERD_BASE_TYPES_H
#define SHERD_BASE_TYPES_H

#include <stdbool.h>

#include "sherd_base.h"

/* The type of an array that does not exist; its elements have size 0. */
enum { SHERD_ABSENT = 0 };

static inline bool sherd_type_is_valid(int type)
{
    return type >= SHERD_F64 && type <= SHERD_I64;
}

static inline bool sherd_type_is_integer(int type)
{
    return type == SHERD_I32 || type == SHERD_I64;
}

static inline int64_t sherd_type_size(int type)
{
    static const int64_t sizes[] = {[SHERD_F64] = 8, [SHERD_F32] = 4, [SHERD_BF16] = 2,
                                    [SHERD_F16] = 2, [SHERD_I32] = 4, [SHERD_I64] = 8};
    return sizes[type];
}

static inline const char *sherd_type_name(int type)
{
    static const char *const names[] = {[SHERD_F64] = "fp64", [SHERD_F32] = "fp32",  [SHERD_BF16] = "bf16",
                                        [SHERD_F16] = "fp16", [SHERD_I32] = "int32", [SHERD_I64] = "int64"};
    return sherd_type_is_valid(type) ? names[type] : "an unknown type";
}

#endif
