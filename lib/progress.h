/* The optional thread that moves messages along while the caller computes. It has the engine whenever the
   caller is not inside a call. */
#ifndef SHERD_LIB_PROGRESS_H
#define SHERD_LIB_PROGRESS_H

#include "sherd.h"

struct sherd_progress_thread;

/* Called inside a call: the engine stays the caller's until sherd_progress_resume. */
int sherd_progress_start(sherd_engine *engine, struct sherd_progress_thread **thread);

/* These allow NULL. Pauses nest, and freeing needs none to be open. */
void sherd_progress_pause(struct sherd_progress_thread *thread);
void sherd_progress_resume(struct sherd_progress_thread *thread);
void sherd_progress_free(struct sherd_progress_thread *thread);

#endif
