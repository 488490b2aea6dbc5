/* With sherd.reproducible, one global batch gives the same bits however many ranks share it. */
#include "test/engine/digest.h"

enum { MICRO_BATCHES = 12 };

static const char reproducible[] = "sherd: {reproducible: true}";

static void compare_rank_counts(enum optimizer optimizer)
{
    static const int rank_counts[] = {6, 4, 3, 2, 1};
    struct workload workload = {optimizer, .micro_batches = MICRO_BATCHES, .largest = 5003};
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        struct job alone = job_alone(type);
        uint64_t expected = train_and_digest(&alone, workload, reproducible, NULL);
        for (int i = 0; i < COUNT_OF(rank_counts); i++)
            for (struct job job = job_in(type, rank_counts[i]); next_stage(&job);)
                CHECK(train_and_digest(&job, workload, reproducible, NULL) == expected);
    }
}

static void adamw_gives_the_same_bits_on_any_ranks_at_any_stage(void)
{
    compare_rank_counts(ADAMW);
}

static void lamb_gives_the_same_bits_on_any_ranks_at_any_stage(void)
{
    compare_rank_counts(LAMB);
}

static void tiers_nodes_and_narrow_messages_keep_the_bits_too(void)
{
    static const char config[] =
        "sherd: {reproducible: true, ranks_per_node: 2}, communication_data_type: 'bf16'";
    struct workload workload = {NESTEROV, .micro_batches = MICRO_BATCHES, .largest = 5003};
    struct job alone = job_alone(SHERD_F32);
    uint64_t expected = train_and_digest(&alone, workload, config, NULL);
    for (struct job job = job_on(3); next_placement(&job);)
        CHECK(train_and_digest(&job, workload, config, NULL) == expected);
}

/* Otherwise the cases above could not tell one order of summation from another. */
static void the_order_of_micro_batches_does_show_in_the_bits(void)
{
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        struct job alone = job_alone(type);
        struct workload workload = {ADAMW, .micro_batches = MICRO_BATCHES, .largest = 5003};
        uint64_t in_order = train_and_digest(&alone, workload, reproducible, NULL);
        workload.reversed = true;
        CHECK(train_and_digest(&alone, workload, reproducible, NULL) != in_order);
    }
}

static void calls_that_would_reorder_the_sum_are_refused(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, reproducible);
        CHECK_FAILS(sherd_defer_reduction(engine, 1), SHERD_ERR_STATE, "sherd.reproducible");
        hand_in(engine, A, 1);
        CHECK_FAILS(sherd_acquire(engine, A, SHERD_BACKWARD), SHERD_ERR_STATE, "one hand-in");
        CHECK_OK(sherd_step(engine));
        step_with(engine, 2);
        CHECK(field_is(engine, A, "weights", -3, 0));
        CHECK_OK(sherd_free(engine));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(adamw_gives_the_same_bits_on_any_ranks_at_any_stage),
        TEST_CASE(lamb_gives_the_same_bits_on_any_ranks_at_any_stage),
        TEST_CASE(tiers_nodes_and_narrow_messages_keep_the_bits_too),
        TEST_CASE(the_order_of_micro_batches_does_show_in_the_bits),
        TEST_CASE(calls_that_would_reorder_the_sum_are_refused),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "6", .cases = cases});
}
