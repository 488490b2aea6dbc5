/* The reduce-scatter without an engine, over messages and shared memory, against closed forms. */
#include "lib/runtime/reduce_scatter.h"

#include <math.h>

#include "test/runtime/modules.h"

static struct sherd_reduce_scatter reduce;

static int advance(void *module)
{
    return sherd_reduce_scatter_advance(module);
}

static struct modules *create(int node_ranks, const char *zero, const char *rest)
{
    test_context("nodes of %d, %s", node_ranks, zero);
    struct modules *modules = modules_create(node_ranks, zero, rest);
    REQUIRE_OK(sherd_reduce_scatter_init(&reduce, &modules->storage, &modules->adder, modules->transport));
    modules->advance = advance;
    modules->module = &reduce;
    return modules;
}

static void destroy(struct modules *modules)
{
    modules_free(modules);
    sherd_reduce_scatter_destroy(&reduce);
}

/* This rank's term of each unit is `factor` times the pattern. */
static void reduce_all(struct modules *modules, float factor, double weight, int terms, bool fresh)
{
    for (int unit = 0; unit < UNITS; unit++) {
        struct sherd_reduce_request request = {
            unit,           &modules->plan.units[unit], {.layout = SHERD_LAYOUT_GRADIENT}, weight, terms,
            SHERD_TEAM_ALL, .fresh = {fresh, fresh}};
        REQUIRE_OK(sherd_reduce_scatter_lend(&reduce, request.target->layout.bytes[SHERD_LAYOUT_GRADIENT],
                                             &request.buffer.data));
        for (int64_t i = 0; i < unit_elements[unit]; i++)
            ((float *)(void *)request.buffer.data)[i] = factor * pattern(unit, i);
        REQUIRE_OK(sherd_reduce_scatter_queue(&reduce, &request));
    }
    REQUIRE_OK(sherd_reduce_scatter_drain(&reduce));
}

struct expectation {
    float factor;
    int64_t wrong;
    double squares;
};

static void compare(int unit, int64_t element, float *value, void *context)
{
    struct expectation *expected = context;
    expected->wrong += *value != expected->factor * pattern(unit, element);
    expected->squares += (double)*value * *value;
}

static void check_sums(struct modules *modules, float factor)
{
    struct expectation expected = {.factor = factor};
    for (int unit = 0; unit < UNITS; unit++)
        modules_visit(modules, unit, SHERD_ARRAY_SUM, compare, &expected);
    CHECK_EQUAL(expected.wrong, 0);
    double squares = 0;
    for (int64_t block = 0; block < modules->plan.own_blocks; block++)
        squares += modules->adder.squares[block];
    CHECK_EQUAL(squares, expected.squares);
}

static void terms_add_up_with_their_weights(void)
{
    static const char *const tiers[] = {
        "stage: 2", "stage: 3, offload_optimizer: {device: 'nvme'}, offload_param: {device: 'nvme'}"};
    for (int node_ranks = 0; node_ranks <= 3; node_ranks += node_ranks ? 1 : 2) {
        for (int tier = 0; tier < SHERD_COUNT_OF(tiers); tier++) {
            struct modules *modules = create(node_ranks, tiers[tier], "");
            int rank = modules->plan.rank;
            reduce_all(modules, (float)rank + 1, 1 << rank, SHERD_ALL_TERMS, true);
            check_sums(modules, 1 + 2 * 2 + 3 * 4);
            reduce_all(modules, 1, rank + 1, SHERD_OWN_TERM, false);
            reduce_all(modules, 1, rank + 1, SHERD_OTHERS_TERMS, false);
            check_sums(modules, 17 + 1 + 2 + 3);
            reduce_all(modules, rank == 1 ? NAN : 1, rank != 1, SHERD_ALL_TERMS, true);
            check_sums(modules, 2);
            reduce_all(modules, 1, 0, SHERD_ALL_TERMS, true);
            check_sums(modules, 0);
            destroy(modules);
        }
    }
}

/* In fp32 the small term vanishes beside either large one, so it is left only if it comes last. */
static void reproducible_terms_are_added_in_the_order_of_the_ranks(void)
{
    static const float factors[] = {1, 0x1p40F, -0x1p40F};
    for (int node_ranks = 0; node_ranks <= 3; node_ranks += node_ranks ? 1 : 2) {
        struct modules *modules = create(node_ranks, "stage: 2", "sherd: {reproducible: true}");
        reduce_all(modules, factors[(modules->plan.rank + 2) % 3], 1, SHERD_ALL_TERMS, true);
        check_sums(modules, 0);
        reduce_all(modules, factors[(modules->plan.rank + 1) % 3], 1, SHERD_ALL_TERMS, true);
        check_sums(modules, 1);
        destroy(modules);
    }
}

static void the_rank_of_an_infinite_term_is_noted(void)
{
    struct modules *modules = create(0, "stage: 2", "");
    reduce_all(modules, modules->plan.rank == 1 ? INFINITY : 1, 1, SHERD_ALL_TERMS, true);
    CHECK_EQUAL(modules->adder.culprits[0], 1);
    destroy(modules);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(terms_add_up_with_their_weights),
        TEST_CASE(reproducible_terms_are_added_in_the_order_of_the_ranks),
        TEST_CASE(the_rank_of_an_infinite_term_is_noted),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
