#include "lib/runtime/mappings.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/pages.h"
#include "mpi/collective.h"

static int check_size(int64_t bytes, uint64_t leaders_bytes, int leader)
{
    if ((uint64_t)bytes == leaders_bytes)
        return 0;
    return SHERD_FAIL(SHERD_ERR_MISMATCH,
                      "sherd_map_shared asks for %lld bytes, but for %lld on rank %d of the same node",
                      (long long)bytes, (long long)leaders_bytes, leader);
}

/* Leaves the segment without data if there is no room. */
static int map_together(struct sherd_mappings *mappings, const struct sherd_context *context,
                        const int *leaders, int64_t bytes, struct sherd_segment *segment)
{
    struct sherd_neighbours neighbours = sherd_find_neighbours(context->group, leaders);
    uint64_t leaders_bytes = (uint64_t)bytes;
    SHERD_TRY(sherd_group_value_of(context->group, neighbours.leader, &leaders_bytes));
    SHERD_TRY(sherd_group_require(context->group, check_size(bytes, leaders_bytes, neighbours.leader)));
    int refusal = 0;
    SHERD_TRY(sherd_segment_map(segment, context->group, neighbours,
                                sherd_ceil_div(bytes, sherd_max(neighbours.count, 1)), &refusal));
    if (refusal && !mappings->has_given_notice)
        sherd_logf(context->logger, SHERD_LOG_NOTICE,
                   "%s; so each rank has a copy of what its node would share", sherd_last_error());
    mappings->has_given_notice |= refusal != 0;
    return 0;
}

static int map_alone(int64_t bytes, struct sherd_segment *segment)
{
    int64_t size = sherd_shared_part_bytes(bytes);
    void *data = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, errno, "cannot map %lld bytes of memory", (long long)bytes);
    *segment = (struct sherd_segment){.data = data, .part_bytes = size, .neighbours.count = 1};
    return 0;
}

int sherd_mappings_add(struct sherd_mappings *mappings, const struct sherd_context *context, int part,
                       int64_t bytes, struct sherd_segment *segment, int *verdict)
{
    struct sherd_segment *segments = sherd_grow(mappings->segments, mappings->count, sizeof *segments);
    if (!segments)
        return SHERD_OUT_OF_MEMORY();
    mappings->segments = segments;
    int *leaders;
    SHERD_TRY(SHERD_ALLOCATE(leaders, context->group->ranks));
    bool may_share = context->settings->shared_memory && context->group->ranks > 1;
    int status = may_share ? sherd_group_find_leaders(context->group, (uint64_t)part, leaders) : 0;
    if (may_share && !status)
        status = map_together(mappings, context, leaders, bytes, segment);
    free(leaders);
    if (!status)
        status = sherd_group_agree(context->group, segment->data ? 0 : map_alone(bytes, segment), verdict);
    if (status || *verdict)
        sherd_segment_unmap(segment);
    else
        segments[mappings->count++] = *segment;
    return status;
}

int sherd_mappings_remove(struct sherd_mappings *mappings, const void *memory)
{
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
