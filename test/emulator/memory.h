#ifndef SHERD_TEST_EMULATOR_MEMORY_H
#define SHERD_TEST_EMULATOR_MEMORY_H

#include <stdint.h>

/* What a kernel on the selected GPU gets for 8 bytes of its arguments. An address on that GPU then leads to
   its contents, any other address faults, and what is no address stays as it is. The lower 4 bytes never
   change, since an int and its padding may look like an address. */
uint64_t emulator_kernels_view(uint64_t word);

/* The GPU whose allocation has that byte, or -1. */
int emulator_gpu_of(const void *data);

#endif
