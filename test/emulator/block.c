/* There is no scheduler of its own: a thread that stops picks the next. A thread that ends leaves its fiber
   to the next if that has not begun, so a kernel without meetings runs on one fiber and never switches. */
#include "test/emulator/block.h"

#include "test/emulator/emulator.h"
#include "test/emulator/fiber.h"

struct uint3 threadIdx, blockIdx, blockDim, gridDim;

enum reason { ENDED, MEETS_WARP, MEETS_BLOCK };

struct stop {
    enum reason reason;
    const char *place;
};

/* Threads are numbered by their turn, so in a block that runs backwards the last is first. */
static struct {
    const struct emulator_kernel *kernel;
    void *const *arguments;
    bool backwards;
    int size, turn;
    int warp_first, warp_end; /* the turns of the running warp */
    struct stop warps_stop, blocks_stop;
    uint64_t values[2][EMULATOR_WARP]; /* of this meeting and the last, which slower lanes still read */
    unsigned meetings;
    struct fiber *fibers[EMULATOR_MOST_THREADS]; /* by turn; NULL for a thread that is not under way */
    struct uint3 indices[EMULATOR_MOST_THREADS], indexed;
} block;

static struct fiber host, fibers[EMULATOR_MOST_THREADS], *idle[EMULATOR_MOST_THREADS], *running;
static int fiber_count, idle_count;

static int thread_of(int turn)
{
    return block.backwards ? block.size - 1 - turn : turn;
}

int emulator_lane(void)
{
    return thread_of(block.turn) % EMULATOR_WARP;
}

/* ---- Whose turn it is ---- */

static void give_turn(int turn)
{
    block.turn = turn;
    threadIdx = block.indices[thread_of(turn)];
}

static void begin_warp(int turn)
{
    int lane = thread_of(turn) % EMULATOR_WARP;
    int end = turn + (block.backwards ? lane + 1 : EMULATOR_WARP);
    block.warp_first = turn;
    block.warp_end = end < block.size ? end : block.size;
    give_turn(turn);
}

static void agree(struct stop *agreed, struct stop stop, bool is_first, const char *group)
{
    if (is_first)
        *agreed = stop;
    EMULATOR_DEMAND(agreed->reason == stop.reason && agreed->place == stop.place,
                    "a %s diverges: some threads are at %s, and others at %s", group, agreed->place,
                    stop.place);
}

/* Returns false when all threads have ended. */
static bool pass_turn(struct stop stop)
{
    agree(&block.warps_stop, stop, block.turn == block.warp_first, "warp");
    if (block.turn + 1 < block.warp_end) {
        give_turn(block.turn + 1);
        return true;
    }
    if (stop.reason == MEETS_WARP) {
        EMULATOR_DEMAND(block.warp_end - block.warp_first == EMULATOR_WARP, "the warp at %s is not whole",
                        stop.place);
        block.meetings++;
        give_turn(block.warp_first);
        return true;
    }
    agree(&block.blocks_stop, stop, block.warp_first == 0, "block");
    bool is_last = block.warp_end == block.size;
    begin_warp(is_last ? 0 : block.warp_end);
    return !is_last || stop.reason != ENDED;
}

/* ---- Fibers ---- */

static void serve(void);

static void switch_to(struct fiber *next)
{
    struct fiber *previous = running;
    running = next;
    if (next != previous)
        fiber_switch(previous, next);
}

/* Goes to the thread whose turn it is. */
static void yield(void)
{
    struct fiber **fiber = &block.fibers[block.turn], *previous = running;
    if (!*fiber && idle_count > 0)
        *fiber = idle[--idle_count];
    if (*fiber) {
        switch_to(*fiber);
        return;
    }
    running = *fiber = &fibers[fiber_count++];
    fiber_start(previous, serve);
}

static void serve(void)
{
    for (;;) {
        block.kernel->call(block.kernel->function, block.arguments);
        block.fibers[block.turn] = NULL;
        idle[idle_count++] = running;
        if (pass_turn((struct stop){ENDED, "the kernel's end"}))
            yield();
        else
            switch_to(&host);
    }
}

static void index_threads(void)
{
    if (block.indexed.x == blockDim.x && block.indexed.y == blockDim.y && block.indexed.z == blockDim.z)
        return;
    block.indexed = blockDim;
    block.size = 0;
    for (unsigned z = 0; z < blockDim.z; z++)
        for (unsigned y = 0; y < blockDim.y; y++)
            for (unsigned x = 0; x < blockDim.x; x++)
                block.indices[block.size++] = (struct uint3){x, y, z};
}

void emulator_run_block(const struct emulator_kernel *kernel, void *const *arguments, bool backwards)
{
    block.kernel = kernel;
    block.arguments = arguments;
    block.backwards = backwards;
    index_threads();
    begin_warp(0);
    running = &host;
    yield();
}

/* ---- Meetings ---- */

void emulator_meet_block(const char *place)
{
    pass_turn((struct stop){MEETS_BLOCK, place});
    yield();
}

const uint64_t *emulator_meet_warp(const char *place, unsigned mask, uint64_t value)
{
    EMULATOR_DEMAND(mask == ~0U, "the mask at %s is not full", place);
    uint64_t *values = block.values[block.meetings % 2];
    values[emulator_lane()] = value;
    pass_turn((struct stop){MEETS_WARP, place});
    yield();
    return values;
}
