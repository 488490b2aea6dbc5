/* The conversions behind cuda_bf16.h and cuda_fp16.h, kept apart so that their names stay out of kernels. */
#include "kernels/half.h"

#include "test/emulator/hooks.h"

uint16_t emulator_round_to_bf16(float value)
{
    return round_to_bf16(value);
}

uint16_t emulator_round_to_f16(float value)
{
    return round_to_f16(value);
}

float emulator_widen_f16(uint16_t bits)
{
    return widen_f16(bits);
}
