/* The memory that a save, a load or an export takes while it runs. */
#ifndef SHERD_LIB_PLAN_FILE_BUFFERS_H
#define SHERD_LIB_PLAN_FILE_BUFFERS_H

#include "lib/plan/plan.h"

enum { SHERD_FILE_SLOTS = 8 };

/* For a shard file on its way to or from the disk. The plan may be NULL. */
struct sherd_stream_plan sherd_plan_file_stream(const struct sherd_plan *plan);

/* For tiles of one array on their way out of a swap file. */
struct sherd_stream_plan sherd_plan_slice_stream(const struct sherd_plan *plan);

int64_t sherd_checkpoint_buffer_bytes(const struct sherd_plan *plan);

/* For what a manifest or a header says of the model's tensors. A load takes the most. */
int64_t sherd_checkpoint_table_bytes(const struct sherd_plan *plan, const struct sherd_model *model);

#endif
