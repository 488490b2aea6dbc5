/* What kernels call, through the headers in include/. */
#ifndef SHERD_TEST_EMULATOR_HOOKS_H
#define SHERD_TEST_EMULATOR_HOOKS_H

#include <stdbool.h>
#include <stdint.h>

#include "test/emulator/include/cuda_runtime_api.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { EMULATOR_WARP = 32, EMULATOR_MOST_THREADS = 1024, EMULATOR_MOST_ARGUMENTS = 32 };

struct uint3 {
    unsigned x, y, z;
};

/* Of the thread that is running. */
extern struct uint3 threadIdx, blockIdx, blockDim, gridDim;

struct emulator_kernel {
    void (*function)(void);
    void (*call)(void (*function)(void), void *const *arguments); /* with the function's real type */
    bool states_bound;                                            /* see EMULATOR_STATES_BOUNDS */
    int argument_count;
    size_t sizes[EMULATOR_MOST_ARGUMENTS];
};

cudaError_t emulator_launch(const struct emulator_kernel *kernel, struct uint3 grid, struct uint3 block,
                            void *const *arguments, size_t shared_bytes, cudaStream_t stream);

/* `place` names a line of source, which all threads that meet must have reached. */
void emulator_meet_block(const char *place);

/* Returns every lane's value, which lasts until the warp's next meeting. */
const uint64_t *emulator_meet_warp(const char *place, unsigned mask, uint64_t value);
int emulator_lane(void);

uint16_t emulator_round_to_bf16(float value);
uint16_t emulator_round_to_f16(float value);
float emulator_widen_f16(uint16_t bits);

#ifdef __cplusplus
}
#endif

#endif
