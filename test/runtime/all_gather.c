/* The all-gather without an engine, over messages and shared memory, and from each tier. */
#include "lib/runtime/all_gather.h"

#include "mpi/collective.h"
#include "test/runtime/modules.h"

static int advance(void *gather)
{
    return sherd_all_gather_advance(gather);
}

static struct modules *create(struct sherd_all_gather *gather, int node_ranks, const char *zero)
{
    test_context("nodes of %d, %s", node_ranks, zero);
    struct modules *modules = modules_create(node_ranks, zero, "");
    REQUIRE_OK(sherd_all_gather_init(gather, &modules->storage, modules->transport));
    modules->advance = advance;
    modules->module = gather;
    return modules;
}

static int64_t count_wrong(const float *values, int unit, float shift)
{
    int64_t wrong = 0;
    for (int64_t i = 0; i < unit_elements[unit]; i++)
        wrong += values[i] != pattern(unit, i) + shift;
    return wrong;
}

static void gather_new_weights(struct modules *modules, struct sherd_all_gather *gather, float shift)
{
    REQUIRE_OK(sherd_group_barrier(modules->context.group));
    for (int unit = 0; unit < UNITS; unit++) {
        modules_visit(modules, unit, SHERD_ARRAY_WEIGHTS, store_pattern, &shift);
        sherd_all_gather_invalidate(gather, unit);
    }
    for (int unit = 0; unit < UNITS; unit++) {
        REQUIRE_OK(sherd_all_gather_request(gather, unit));
        REQUIRE_OK(sherd_all_gather_await(gather, unit));
        CHECK_EQUAL(count_wrong((const float *)(void *)gather->units[unit].weights, unit, shift), 0);
        sherd_all_gather_drop(gather, unit);
    }
}

static void every_rank_gets_every_shard(void)
{
    static const char *const tiers[] = {"stage: 1", "stage: 3", "stage: 3, offload_param: {device: 'nvme'}"};
    for (int node_ranks = 0; node_ranks <= 3; node_ranks += node_ranks ? 1 : 2) {
        for (int tier = 0; tier < SHERD_COUNT_OF(tiers); tier++) {
            struct sherd_all_gather gather;
            struct modules *modules = create(&gather, node_ranks, tiers[tier]);
            gather_new_weights(modules, &gather, 0);
            gather_new_weights(modules, &gather, 5);
            modules_free(modules);
            sherd_all_gather_destroy(&gather);
        }
    }
}

static void a_shard_that_is_still_being_updated_is_not_sent(void)
{
    struct sherd_all_gather gather;
    struct modules *modules = create(&gather, 0, "stage: 3");
    sherd_all_gather_invalidate(&gather, 0);
    modules->storage.guards[0].pending_tiles = 1;
    REQUIRE_OK(sherd_all_gather_request(&gather, 0));
    REQUIRE_OK(sherd_group_barrier(modules->context.group));
    CHECK(!sherd_all_gather_is_idle(&gather));
    modules_visit(modules, 0, SHERD_ARRAY_WEIGHTS, store_pattern, NULL);
    modules->storage.guards[0].pending_tiles = 0;
    REQUIRE_OK(sherd_all_gather_await(&gather, 0));
    CHECK_EQUAL(count_wrong((const float *)(void *)gather.units[0].weights, 0, 0), 0);
    modules_free(modules);
    sherd_all_gather_destroy(&gather);
}

static void replicas_get_each_others_slices_of_a_sum(void)
{
    for (int node_ranks = 0; node_ranks <= 3; node_ranks += node_ranks ? 1 : 2) {
        struct sherd_all_gather gather;
        struct modules *modules = create(&gather, node_ranks, "stage: 0");
        float *sums[UNITS];
        bool scattered[UNITS];
        for (int id = 0; id < UNITS; id++) {
            const struct sherd_unit_plan *unit = &modules->plan.units[id];
            struct sherd_range own = sherd_member_elements(unit->layout.members, unit->slice);
            sums[id] = (float *)(void *)sherd_storage_view(&modules->storage, unit, SHERD_ARRAY_SUM).data;
            for (int64_t i = own.first; i < own.end; i++)
                sums[id][i] = pattern(id, i);
            scattered[id] = true;
        }
        REQUIRE_OK(sherd_all_gather_sums(&gather, (struct sherd_range){0, UNITS}, scattered));
        for (int id = 0; id < UNITS; id++)
            CHECK(!scattered[id] && count_wrong(sums[id], id, 0) == 0);
        modules_free(modules);
        sherd_all_gather_destroy(&gather);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(every_rank_gets_every_shard),
                                             TEST_CASE(a_shard_that_is_still_being_updated_is_not_sent),
                                             TEST_CASE(replicas_get_each_others_slices_of_a_sum),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
