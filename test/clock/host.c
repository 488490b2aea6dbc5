/* The host: its update takes time, and its arrays are never touched, so they may be of any size. */
#include <math.h>
#include <sys/mman.h>

#include "base/parallel.h"
#include "lib/optim/tile.h"
#include "offload/cgroup.h"
#include "test/clock/machine.h"
#include "test/clock/threads.h"

void clock_update_on_host(double parameters, double bytes)
{
    struct clock_job job = {CLOCK_CORES,
                            .seconds = clock_rates.latency + parameters / clock_rates.host_update,
                            .host_bytes = bytes, .finish = clock_wake, .context = &job};
    clock_submit(&job);
    clock_sleep_on(&job);
    clock_counts.host_parameters += parameters;
}

/* ---- The library's loops ---- */

/* The one whose loop comes next. */
static const struct sherd_tile *announced;

/* The sum is read. Weights with a master are written. All else is read and written. */
static double bytes_per_parameter(const struct sherd_tile *tile, const struct sherd_member *member)
{
    bool has_master = sherd_view_type(tile->views[SHERD_ARRAY_MASTER], member) != SHERD_ABSENT;
    int64_t bytes = 0;
    for (int array = 0; array < tile->storage->plan->array_count; array++) {
        bool one_way = array == SHERD_ARRAY_SUM || (array == SHERD_ARRAY_WEIGHTS && has_master);
        if (tile->views[array].data)
            bytes += (one_way ? 1 : 2) * sherd_type_size(sherd_view_type(tile->views[array], member));
    }
    return (double)bytes;
}

static void charge_for(const struct sherd_tile *tile, struct sherd_range blocks)
{
    const struct sherd_unit_layout *layout = &tile->unit->layout;
    double parameters = 0, bytes = 0;
    for (const struct sherd_member *member = layout->members; member < layout->members + layout->member_count;
         member++) {
        double count = fmax((double)sherd_range_size(sherd_member_elements(member, blocks)), 0);
        if (tile->tensors[member->tensor].is_updated) {
            parameters += count;
            bytes += count * bytes_per_parameter(tile, member);
        }
    }
    clock_update_on_host(parameters, bytes);
}

int __real_sherd_update_on_host(const struct sherd_tile *tile);

int __wrap_sherd_update_on_host(const struct sherd_tile *tile)
{
    announced = tile;
    return __real_sherd_update_on_host(tile);
}

void __wrap_sherd_parallel_for(int threads, struct sherd_range range, sherd_loop_body body, void *context)
{
    (void)threads;
    (void)body;
    (void)context;
    const struct sherd_tile *tile = announced;
    announced = NULL;
    if (tile)
        charge_for(tile, range);
    else
        clock_counts.free_loops++;
}

/* ---- Memory ---- */

void *__real_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset);

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset)
{
    return __real_mmap(address, bytes, protection, flags | MAP_NORESERVE, file, offset);
}

int64_t __wrap_sherd_node_memory(void)
{
    return INT64_MAX;
}

struct sherd_memory_limit __wrap_sherd_cgroup_memory_limit(const char *root)
{
    (void)root;
    return (struct sherd_memory_limit){.bytes = INT64_MAX};
}
