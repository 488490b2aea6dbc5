/* Takes over two choices that memory and timing make otherwise, so that small models reach every outcome. */
#ifndef SHERD_TEST_DEVICE_DEALER_H
#define SHERD_TEST_DEVICE_DEALER_H

#include <stdint.h>

/* Plans take this many of the extras in lib/plan/gpu_extras.h, as far as their settings allow. With 1 the GPU
   takes part in an offloaded update. A negative number leaves it to the budget. */
void deal_gpu_extras(int count);

/* The seed decides which processor takes each tile that both may take. With 0, whichever is free does. */
void deal_tiles(uint64_t seed);

#endif
