#include "base/tiling.h"

#include "base/alloc.h"

static int compare_starts(const void *left, const void *right)
{
    const struct sherd_range *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

int sherd_find_tiling_flaw(const struct sherd_range *ranges, int count, int64_t total,
                           struct sherd_flaw *flaw)
{
    struct sherd_range *sorted;
    SHERD_TRY(SHERD_ALLOCATE(sorted, count + 1));
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (sherd_range_size(ranges[i]) > 0)
            sorted[kept++] = ranges[i];
    qsort(sorted, (size_t)kept, sizeof *sorted, compare_starts);
    sorted[kept].first = total;

    *flaw = (struct sherd_flaw){.element = -1};
    int64_t covered = 0;
    for (int i = 0; i <= kept && flaw->element < 0; covered = sorted[i++].end)
        if (sorted[i].first != covered)
            *flaw = (struct sherd_flaw){sherd_min(sorted[i].first, covered), sorted[i].first < covered};
    free(sorted);
    return 0;
}
