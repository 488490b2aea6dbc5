#include "lib/mappings.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "lib/call.h"
#include "mpi/collective.h"

#define MOST_BYTES (INT64_C(1) << 56)

static int find_neighbours(sherd_engine *engine, int *leaders, struct sherd_neighbours *found)
{
    struct sherd_group *group = engine->group;
    SHERD_TRY(sherd_group_find_leaders(group, (uint64_t)engine->site.part, leaders));
    *found = (struct sherd_neighbours){.leader = leaders[group->rank]};
    for (int rank = found->leader; rank < group->ranks; rank++) {
        found->count += leaders[rank] == found->leader;
        found->index += leaders[rank] == found->leader && rank < group->rank;
    }
    return 0;
}

static int check_size(int64_t bytes, uint64_t leaders_bytes, int leader)
{
    if ((uint64_t)bytes == leaders_bytes)
        return 0;
    return SHERD_FAIL(SHERD_ERR_MISMATCH,
                      "sherd_map_shared asks for %lld bytes, but for %lld on rank %d of the same node",
                      (long long)bytes, (long long)leaders_bytes, leader);
}

/* Leaves the segment without data if there is no room. */
static int map_together(sherd_engine *engine, int *leaders, int64_t bytes, struct sherd_segment *segment)
{
    struct sherd_neighbours neighbours;
    SHERD_TRY(find_neighbours(engine, leaders, &neighbours));
    uint64_t leaders_bytes = (uint64_t)bytes;
    SHERD_TRY(sherd_group_value_of(engine->group, neighbours.leader, &leaders_bytes));
    SHERD_TRY(sherd_succeed_together(engine, check_size(bytes, leaders_bytes, neighbours.leader)));
    int refusal = 0;
    SHERD_TRY(sherd_segment_map(segment, engine->group, neighbours,
                                sherd_ceil_div(bytes, sherd_max(neighbours.count, 1)), &refusal));
    if (refusal && !engine->mappings.has_given_notice)
        sherd_logf(&engine->logger, SHERD_LOG_NOTICE,
                   "%s; so each rank has a copy of what its node would share", sherd_last_error());
    engine->mappings.has_given_notice |= refusal != 0;
    return 0;
}

static int map_alone(int64_t bytes, struct sherd_segment *segment)
{
    int64_t size = sherd_segment_part_bytes(bytes);
    void *data = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, errno, "cannot map %lld bytes of memory", (long long)bytes);
    *segment = (struct sherd_segment){.data = data, .part_bytes = size, .neighbours.count = 1};
    return 0;
}

static int map(sherd_engine *engine, int64_t bytes, struct sherd_segment *segment, int *verdict)
{
    struct sherd_mappings *mappings = &engine->mappings;
    struct sherd_segment *segments = sherd_grow(mappings->segments, mappings->count, sizeof *segments);
    if (!segments)
        return SHERD_OUT_OF_MEMORY();
    mappings->segments = segments;
    int *leaders;
    SHERD_TRY(SHERD_ALLOCATE(leaders, engine->group->ranks));
    bool may_share = engine->settings.shared_memory && engine->group->ranks > 1;
    int status = may_share ? map_together(engine, leaders, bytes, segment) : 0;
    free(leaders);
    if (!status)
        status = sherd_group_agree(engine->group, segment->data ? 0 : map_alone(bytes, segment), verdict);
    if (status || *verdict)
        sherd_segment_unmap(segment);
    else
        segments[mappings->count++] = *segment;
    return status;
}

static int check_map(const sherd_engine *engine, int64_t bytes, bool has_outputs)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    if (!has_outputs)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "sherd_map_shared: an argument is NULL");
    if (bytes < 0 || bytes > MOST_BYTES)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%lld bytes cannot be mapped", (long long)bytes);
    return 0;
}

int sherd_map_shared(sherd_engine *engine, int64_t bytes, void **memory, int *place, int *sharers)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_MAP_SHARED, 0, 0,
                               check_map(engine, bytes, memory && place && sharers)));
    struct sherd_segment segment = {0};
    int verdict = 0;
    SHERD_TRY(sherd_call_end(engine, map(engine, bytes, &segment, &verdict)));
    if (!verdict && memory && place && sharers) {
        *memory = segment.data;
        *place = segment.neighbours.index;
        *sharers = segment.neighbours.count;
    }
    return verdict;
}

int sherd_unmap_shared(sherd_engine *engine, void *memory)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    struct sherd_mappings *mappings = &engine->mappings;
    for (int i = 0; i < mappings->count; i++) {
        if (mappings->segments[i].data == memory) {
            sherd_segment_unmap(&mappings->segments[i]);
            mappings->segments[i] = mappings->segments[--mappings->count];
            return 0;
        }
    }
    return memory ? SHERD_FAIL(SHERD_ERR_ARGUMENT, "that memory is not from this engine's sherd_map_shared")
                  : 0;
}

void sherd_mappings_destroy(struct sherd_mappings *mappings)
{
    for (int i = 0; i < mappings->count; i++)
        sherd_segment_unmap(&mappings->segments[i]);
    free(mappings->segments);
}
