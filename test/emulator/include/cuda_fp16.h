/* CUDA's fp16, for conversions alone. */
#ifndef SHERD_TEST_EMULATOR_CUDA_FP16_H
#define SHERD_TEST_EMULATOR_CUDA_FP16_H

#include "test/emulator/include/cuda_runtime.h"

struct __half {
    unsigned short bits;
};

static inline __half __float2half_rn(float value)
{
    return {emulator_round_to_f16(value)};
}

static inline float __half2float(__half value)
{
    return emulator_widen_f16(value.bits);
}

static inline unsigned short __half_as_ushort(__half value)
{
    return value.bits;
}

static inline __half __ushort_as_half(unsigned short bits)
{
    return {bits};
}

#endif
