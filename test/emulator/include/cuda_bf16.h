/* CUDA's bf16, for conversions alone. */
#ifndef SHERD_TEST_EMULATOR_CUDA_BF16_H
#define SHERD_TEST_EMULATOR_CUDA_BF16_H

#include "test/emulator/include/cuda_runtime.h"

struct __nv_bfloat16 {
    unsigned short bits;
};

static inline __nv_bfloat16 __float2bfloat16_rn(float value)
{
    return {emulator_round_to_bf16(value)};
}

static inline float __bfloat162float(__nv_bfloat16 value)
{
    return __uint_as_float(static_cast<unsigned>(value.bits) << 16);
}

static inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 value)
{
    return value.bits;
}

static inline __nv_bfloat16 __ushort_as_bfloat16(unsigned short bits)
{
    return {bits};
}

#endif
