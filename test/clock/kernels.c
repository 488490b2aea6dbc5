/* The price of the engine's kernels: the bytes that each reads and writes. */
#include "kernels/cuda.h"
#include "lib/plan/layout.h"
#include "test/clock/clock.h"
#include "test/emulator/runtime.h"

static int64_t size_of(struct sherd_operand operand)
{
    return operand.data ? sherd_type_size(operand.type) : 0;
}

static int64_t bytes_per_element(const struct sherd_launch *launch, const struct sherd_strip *strip)
{
    if (launch->pass == SHERD_PASS_TALLY)
        return sizeof(double);
    bool updates = launch->pass == SHERD_PASS_UPDATE || launch->pass == SHERD_PASS_MEASURE;
    bool reads_target = updates ? !strip->master : launch->pass == SHERD_PASS_ADD && !launch->fresh;
    int64_t kept = size_of((struct sherd_operand){strip->master, strip->master_type});
    for (int i = 0; i < SHERD_RULE_STATES; i++)
        kept += size_of(sherd_strip_state(strip, i));
    return size_of(strip->source) + (1 + reads_target) * size_of(strip->target) + 2 * kept;
}

static cudaError_t queue(const struct sherd_launch *launch, cudaStream_t stream)
{
    int64_t bytes = 0;
    for (const struct sherd_strip *strip = launch->strips; strip < launch->strips + launch->strip_count;
         strip++)
        bytes += strip->count * bytes_per_element(launch, strip);
    clock_queue_kernel(stream, 0, (double)bytes);
    return cudaSuccess;
}

cudaError_t __wrap_sherd_cuda_launch_f32(const struct sherd_launch *launch, cudaStream_t stream)
{
    return queue(launch, stream);
}

cudaError_t __wrap_sherd_cuda_launch_f64(const struct sherd_launch *launch, cudaStream_t stream)
{
    return queue(launch, stream);
}

/* ---- What the emulator's kernels and stand-ins refer to. No price has been set for what gets here. ---- */

#define UNPRICED(name)                                                                                       \
    void __wrap_##name(void)                                                                                 \
    {                                                                                                        \
        emulator_violation("the clock has no price for work that calls " #name);                             \
    }

UNPRICED(emulator_launch)
UNPRICED(emulator_enqueue)
UNPRICED(emulator_is_allocated)
UNPRICED(emulator_translate)
