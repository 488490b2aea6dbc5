/* What all parts of the emulator share. */
#ifndef SHERD_TEST_EMULATOR_RUNTIME_H
#define SHERD_TEST_EMULATOR_RUNTIME_H

#include "test/emulator/emulator.h"
#include "test/emulator/include/cuda_runtime_api.h"

/* One recursive lock guards all state, and is held while work runs. */
void emulator_lock(void);
void emulator_unlock(void);

int emulator_selected_gpu(void);

/* Keeps the error for cudaGetLastError, and returns it. */
cudaError_t emulator_fail(cudaError_t error);

void emulator_count_wait(void);

/* Zeros, or an abort. */
void *emulator_calloc(size_t size);

#endif
