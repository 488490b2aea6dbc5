/* Spreads a loop over OpenMP threads. */
#ifndef SHERD_BASE_PARALLEL_H
#define SHERD_BASE_PARALLEL_H

#include "base/arith.h"

typedef void (*sherd_loop_body)(void *context, struct sherd_range part);

/* Calls `body` on disjoint parts that make up `range`, on at most `threads` threads. With one thread, or a
   short range, OpenMP is not entered at all. */
void sherd_parallel_for(int threads, struct sherd_range range, sherd_loop_body body, void *context);

/* What OpenMP allows: 1 in a build without it. */
int sherd_thread_limit(void);

#endif
