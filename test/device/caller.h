/* Lets tests that were written for the CPU run on a device. The linker sends their calls through caller.c,
   which gives them copies in host memory, and moves those in a stream of its own as a caller's kernels would.

   TEST_DEVICE in the environment puts every engine on the device that the program was linked for, and
   TEST_DIRECT=1 then gives MPI addresses on it. */
#ifndef SHERD_TEST_DEVICE_CALLER_H
#define SHERD_TEST_DEVICE_CALLER_H

#include "lib/runtime/gpu/cuda.h"
#include "sherd.h"
#include "test/emulator/emulator.h"

/* Whether engines are put on the device. A program that chooses for itself switches it off. */
bool device_is_imposed(void);
void stop_imposing_the_device(void);

/* The stream that was named for an engine on a device. */
void *callers_stream(const sherd_engine *engine);

/* sherd_weights without the copy: the address on the device. */
int weights_on_device(sherd_engine *engine, int tensor, int type, const void **weights);

#endif
