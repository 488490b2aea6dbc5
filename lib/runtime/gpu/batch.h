/* A pass over blocks on the GPU: strips of tensors, launched as many at a time as fit. */
#ifndef SHERD_LIB_RUNTIME_GPU_BATCH_H
#define SHERD_LIB_RUNTIME_GPU_BATCH_H

#include "kernels/launch.h"
#include "lib/runtime/storage.h"

struct sherd_batch {
    struct sherd_device *device;
    enum sherd_queue queue;
    struct sherd_launch launch;
};

void sherd_batch_append(struct sherd_batch *batch, struct sherd_strip strip);
void sherd_batch_flush(struct sherd_batch *batch);

/* As sherd_next_block, but takes all the tensor's blocks in the range at once. */
bool sherd_next_strip(struct sherd_block *strip);

static inline struct sherd_operand sherd_operand_at(struct sherd_view view, const struct sherd_block *at)
{
    return (struct sherd_operand){sherd_view_at(view, at->member, at->first),
                                  sherd_view_type(view, at->member)};
}

static inline void *sherd_gpu_table(const struct sherd_storage *storage, enum sherd_gpu_table name)
{
    return storage->regions[SHERD_STORE_DEVICE].data + storage->plan->gpu.table_offsets[name];
}

#endif
