/* The linker's --wrap option fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier)
#include "test/device/dealer.h"

#include "lib/optim/tile_queue.h"
#include "test/support/harness.h"

static int extras = -1;
static uint64_t random_state; /* 0: no tiles are dealt */
static enum sherd_side next_side;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int __real_sherd_affordable_extras(const struct sherd_plan_request *request, int most, int64_t free_bytes);
bool __real_sherd_tile_queue_take(struct sherd_tile_queue *queue, enum sherd_side side,
                                  struct sherd_queued_tile *tile);

void deal_gpu_extras(int count)
{
    extras = count;
}

void deal_tiles(uint64_t seed)
{
    pthread_mutex_lock(&lock);
    random_state = seed;
    pthread_mutex_unlock(&lock);
}

int __wrap_sherd_affordable_extras(const struct sherd_plan_request *request, int most, int64_t free_bytes)
{
    return extras < 0 ? __real_sherd_affordable_extras(request, most, free_bytes)
                      : (int)sherd_min(extras, most);
}

bool __wrap_sherd_tile_queue_take(struct sherd_tile_queue *queue, enum sherd_side side,
                                  struct sherd_queued_tile *tile)
{
    pthread_mutex_lock(&lock);
    bool is_others_turn = random_state && queue->storage->plan->gpu.used && side != next_side &&
                          sherd_tile_queue_has_any(queue, next_side);
    bool taken = !is_others_turn && __real_sherd_tile_queue_take(queue, side, tile);
    if (taken && random_state)
        next_side = (enum sherd_side)(test_random(&random_state) % SHERD_SIDES);
    pthread_mutex_unlock(&lock);
    return taken;
}
// NOLINTEND(bugprone-reserved-identifier)
