/* Runs the threads of one block, in the order that is most likely to expose a missing barrier: a thread runs
   until it must meet others, and a warp until it must meet the block. */
#ifndef SHERD_TEST_EMULATOR_BLOCK_H
#define SHERD_TEST_EMULATOR_BLOCK_H

#include "test/emulator/hooks.h"

/* The caller has set blockIdx, blockDim and gridDim. `backwards` starts with the last warp and its last lane.
 */
void emulator_run_block(const struct emulator_kernel *kernel, void *const *arguments, bool backwards);

#endif
