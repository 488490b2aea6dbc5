#ifndef SHERD_TEST_CLOCK_STREAMS_H
#define SHERD_TEST_CLOCK_STREAMS_H

#include "test/clock/clock.h"
#include "test/emulator/include/cuda_runtime_api.h"

/* Queues a copy in that direction. */
void clock_queue_copy(cudaStream_t stream, enum clock_resource direction, double bytes);

/* The one that was created last. */
cudaStream_t clock_newest_stream(void);

#endif
