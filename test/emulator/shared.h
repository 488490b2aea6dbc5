/* Shared memory: every static variable of a .cu file that has no initialiser. */
#ifndef SHERD_TEST_EMULATOR_SHARED_H
#define SHERD_TEST_EMULATOR_SHARED_H

#include <stdbool.h>

/* Leaves garbage in it after a block. Looking through all kernels' arrays takes long, so unless `thoroughly`
   it sees only to those that the last thorough look found in use. */
void emulator_spoil_shared_memory(bool thoroughly);

#endif
