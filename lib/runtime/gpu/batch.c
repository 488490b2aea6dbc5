#include "lib/runtime/gpu/batch.h"

void sherd_batch_flush(struct sherd_batch *batch)
{
    if (batch->launch.strip_count > 0)
        sherd_device_launch(batch->device, batch->queue, &batch->launch);
    batch->launch.strip_count = 0;
}

void sherd_batch_append(struct sherd_batch *batch, struct sherd_strip strip)
{
    int real = strip.target.type == SHERD_F64 || strip.source.type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    if (batch->launch.pass == SHERD_PASS_UPDATE || batch->launch.pass == SHERD_PASS_MEASURE)
        real = strip.target.type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    if (batch->launch.real != real || batch->launch.strip_count == SHERD_LAUNCH_STRIPS)
        sherd_batch_flush(batch);
    batch->launch.real = real;
    batch->launch.strips[batch->launch.strip_count++] = strip;
}

bool sherd_next_strip(struct sherd_block *strip)
{
    strip->index += sherd_max(sherd_ceil_div(strip->count, SHERD_BLOCK) - 1, 0);
    if (!sherd_next_block(strip))
        return false;
    strip->count = sherd_min((strip->end - strip->index) * SHERD_BLOCK,
                             strip->member->origin + strip->member->count - strip->first);
    return true;
}
