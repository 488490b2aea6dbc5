/* Checks a launch against CUDA's limits, and later runs its blocks one by one. */
#include <string.h>

#include "base/arith.h"
#include "test/emulator/block.h"
#include "test/emulator/memory.h"
#include "test/emulator/runtime.h"
#include "test/emulator/shared.h"

enum { MOST_ARGUMENT_BYTES = 4096, ARGUMENT_ALIGNMENT = 16, MOST_KERNELS = 1024, X86_NO_OP = 0x90 };

struct launch {
    struct emulator_kernel kernel;
    struct uint3 grid, block;
    bool backwards;
    _Alignas(ARGUMENT_ALIGNMENT) uint64_t arguments[MOST_ARGUMENT_BYTES / sizeof(uint64_t)];
};

static size_t words_of(size_t bytes)
{
    return (size_t)sherd_round_up((int64_t)bytes, ARGUMENT_ALIGNMENT) / sizeof(uint64_t);
}

static uint64_t volume(struct uint3 extents)
{
    return (uint64_t)extents.x * extents.y * extents.z;
}

/* ---- Running ---- */

/* Neighbouring blocks run their threads in opposite orders. */
static void run(void *argument)
{
    struct launch *launch = argument;
    void *arguments[EMULATOR_MOST_ARGUMENTS];
    uint64_t *word = launch->arguments;
    for (int i = 0; i < launch->kernel.argument_count; word += words_of(launch->kernel.sizes[i++]))
        arguments[i] = word;

    gridDim = launch->grid;
    blockDim = launch->block;
    for (uint64_t turn = 0, count = volume(gridDim); turn < count; turn++) {
        uint64_t index = launch->backwards ? count - 1 - turn : turn, row = index / gridDim.x;
        blockIdx = (struct uint3){(unsigned)(index % gridDim.x), (unsigned)(row % gridDim.y),
                                  (unsigned)(row / gridDim.y)};
        emulator_run_block(&launch->kernel, arguments, launch->backwards != __builtin_parityll(index));
        emulator_spoil_shared_memory(turn == 0 || turn == count - 1);
    }
}

/* ---- Queueing ---- */

/* The Thue-Morse sequence over each kernel's launches: the first two differ, and it has no period that a
   program's loop could fall in step with. */
static bool runs_backwards(void (*function)(void))
{
    static struct history {
        void (*function)(void);
        unsigned launches;
    } histories[MOST_KERNELS];
    struct history *history = histories;
    while (history->function && history->function != function)
        EMULATOR_DEMAND(++history < histories + MOST_KERNELS, "there are too many kernels");
    history->function = function;
    return __builtin_parity(history->launches++);
}

/* Padding may put a few more no-ops before the code, so a bound of less than a warp is taken for none. */
static uint64_t bound_of(const struct emulator_kernel *kernel)
{
    const unsigned char *code;
    memcpy(&code, &kernel->function, sizeof code);
    int64_t no_ops = 0;
    while (kernel->states_bound && no_ops < EMULATOR_MOST_THREADS && code[-1 - no_ops] == X86_NO_OP)
        no_ops++;
    return no_ops < EMULATOR_WARP ? EMULATOR_MOST_THREADS : (uint64_t)no_ops;
}

static bool is_within(struct uint3 extents, unsigned x, unsigned y, unsigned z)
{
    return volume(extents) > 0 && extents.x <= x && extents.y <= y && extents.z <= z;
}

/* Returns where they end. */
static uint64_t *copy_arguments(struct launch *launch, void *const *arguments)
{
    uint64_t *word = launch->arguments;
    for (int i = 0; i < launch->kernel.argument_count; i++) {
        size_t size = launch->kernel.sizes[i];
        uint64_t *end = word + words_of(size);
        EMULATOR_DEMAND((size_t)(end - launch->arguments) * sizeof *end <= MOST_ARGUMENT_BYTES,
                        "a kernel's arguments exceed 4 KiB");
        end[-1] = end[-2] = 0;
        for (memcpy(word, arguments[i], size); word < end; word++)
            *word = *word ? emulator_kernels_view(*word) : 0;
    }
    return word;
}

cudaError_t emulator_launch(const struct emulator_kernel *kernel, struct uint3 grid, struct uint3 block,
                            void *const *arguments, size_t shared_bytes, cudaStream_t stream)
{
    EMULATOR_DEMAND(is_within(grid, INT32_MAX, UINT16_MAX, UINT16_MAX),
                    "a grid of %u x %u x %u is empty or too large", grid.x, grid.y, grid.z);
    EMULATOR_DEMAND(is_within(block, EMULATOR_MOST_THREADS, EMULATOR_MOST_THREADS, 64) &&
                        volume(block) <= bound_of(kernel),
                    "a block of %u x %u x %u is empty or too large", block.x, block.y, block.z);
    EMULATOR_DEMAND(shared_bytes == 0, "there is no dynamic shared memory");
    if (emulator.launches_fail)
        return emulator_fail(cudaErrorLaunchFailure);

    emulator_lock();
    struct launch launch = {*kernel, grid, block, .backwards = runs_backwards(kernel->function)};
    const char *end = (const char *)copy_arguments(&launch, arguments);
    emulator_enqueue(stream, run, &launch, (size_t)(end - (const char *)&launch));
    emulator_unlock();
    return cudaSuccess;
}
