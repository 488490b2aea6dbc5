/* The file that sherd.trace names: all ranks' timelines in the Trace Event format. Each rank makes the text
   of its own, and rank 0 writes it. */
#ifndef SHERD_LIB_RUNTIME_TRACE_H
#define SHERD_LIB_RUNTIME_TRACE_H

#include "lib/runtime/context.h"

struct sherd_trace_file;

/* The host memory that a trace takes on each rank. */
int64_t sherd_trace_file_bytes(void);

/* (C) Creates the file, gives the context a timeline, and has its device timed. Without a path it does
   nothing, and *file stays NULL; the other calls allow that. Free the file even if this fails. */
int sherd_trace_file_open(struct sherd_trace_file **file, struct sherd_context *context);

/* (C) Writes and closes it. A failure to write is every rank's *verdict, and does not stop the group. */
int sherd_trace_file_write(struct sherd_trace_file *file, int *verdict);

/* If that has not happened, because the group has stopped, rank 0 writes its own timeline. */
void sherd_trace_file_salvage(struct sherd_trace_file *file);

/* Only once no thread adds to the timeline, and MPI has let go of all buffers. */
void sherd_trace_file_free(struct sherd_trace_file *file);

#endif
