#include "lib/runtime/access/route.h"

#include <string.h>

#include "mpi/collective.h"

/* What all ranks together ask for. Unlike a table of their requests, it does not grow with their number. */
struct census {
    struct sherd_range hull, common; /* of the ranges that are not empty */
    int askers, first_asker;         /* the ranks that have such a range */
    int dependants;                  /* those among them that cannot do without other ranks */
    int has_two_sums;
};

static void merge_censuses(void *into, const void *item)
{
    struct census *a = into;
    const struct census *b = item;
    *a = (struct census){{sherd_min(a->hull.first, b->hull.first), sherd_max(a->hull.end, b->hull.end)},
                         sherd_intersect(a->common, b->common),
                         a->askers + b->askers,
                         (int)sherd_min(a->first_asker, b->first_asker),
                         a->dependants + b->dependants,
                         a->has_two_sums | b->has_two_sums};
}

static struct census own_census(const struct sherd_walk *walk)
{
    const struct sherd_plan *plan = walk->context->plan;
    const struct sherd_tensor *tensor = sherd_walk_tensor(walk);
    struct sherd_range range = walk->access->range;
    int64_t lacking = sherd_range_size(range);
    bool has_two_sums = walk->array == SHERD_ARRAY_SUM &&
                        sherd_second_sums_have_terms(walk->accessor->gradients->second_sums);
    if (lacking == 0)
        return (struct census){{tensor->count, 0}, {0, tensor->count}, 0, plan->ranks, 0, has_two_sums};
    for (int piece = 0; piece < tensor->piece_count; piece++)
        lacking -= sherd_range_size(sherd_intersect(
            range, sherd_plan_owned(plan, sherd_plan_piece(plan, walk->access->tensor, piece))));
    bool has_replicas = plan->replicated && !tensor->is_local;
    return (struct census){range,       range, 1, plan->rank, lacking > 0 || (walk->writing && has_replicas),
                           has_two_sums};
}

static int share_requests(const struct sherd_walk *walk)
{
    const struct sherd_plan *plan = walk->context->plan;
    size_t size = (size_t)plan->ranks * sizeof *walk->accessor->requests;
    memset(walk->accessor->requests, 0, size);
    walk->accessor->requests[plan->rank] =
        (struct sherd_access_request){walk->access->range, walk->divisor, sherd_walk_tensor(walk)->held,
                                      sherd_plan_member(plan, walk->access->tensor)->first_block};
    return sherd_group_share(walk->context->group, walk->accessor->requests, (int64_t)size);
}

int sherd_choose_route(struct sherd_walk *walk)
{
    struct census all = own_census(walk);
    SHERD_TRY(sherd_group_combine(walk->context->group, &all, 1, sizeof all, merge_censuses));
    walk->hull = all.hull;
    walk->askers = all.askers;
    walk->first_asker = all.first_asker;
    bool is_one_range = sherd_range_size(all.common) == sherd_range_size(all.hull);
    /* Trees need holders whose parts are in order, unlike those of a local tensor or a second sum. */
    walk->route = all.has_two_sums                                     ? SHERD_ROUTE_IN_PAIRS
                  : all.dependants == 0                                ? SHERD_ROUTE_ALONE
                  : is_one_range && !sherd_walk_tensor(walk)->is_local ? SHERD_ROUTE_BY_TREES
                                                                       : SHERD_ROUTE_IN_PAIRS;
    return walk->route == SHERD_ROUTE_IN_PAIRS ? share_requests(walk) : 0;
}
