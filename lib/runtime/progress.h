/* The optional thread that moves messages along while the caller computes. It has the engine whenever the
   caller is not inside a call. */
#ifndef SHERD_LIB_RUNTIME_PROGRESS_H
#define SHERD_LIB_RUNTIME_PROGRESS_H

#include "lib/runtime/all_gather.h"
#include "lib/runtime/reduce_scatter.h"

struct sherd_progress_thread;

/* Called inside a call: the engine stays the caller's until sherd_progress_resume. */
int sherd_progress_start(const struct sherd_all_gather *gather, const struct sherd_reduce_scatter *reduce,
                         struct sherd_progress_thread **thread);

/* These allow NULL. Pauses nest, and freeing needs none to be open. */
void sherd_progress_pause(struct sherd_progress_thread *thread);
void sherd_progress_resume(struct sherd_progress_thread *thread);
void sherd_progress_free(struct sherd_progress_thread *thread);

#endif
