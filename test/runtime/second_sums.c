/* With sherd.reproducible, a split table may be handed in twice in a micro-step: as a head, and as an
 * embedding. */
#include <stdio.h>
#include <stdlib.h>

#include "test/engine/table.h"

enum { BATCHES = 6, SECOND_USE = 500 };

enum habit { UNTIED, TIED, INQUISITIVE, FORGETFUL };

/* An inquisitive caller looks at every micro-step's gradient, and suspends; a forgetful one starts over. */
static sherd_engine *train(const struct job *job, enum habit habit, const char *extra)
{
    char config[512];
    snprintf(config, sizeof config,
             "optimizer: {type: 'Lamb', params: {lr: 0.01}}, gradient_clipping: 1, "
             "gradient_accumulation_steps: %d,"
             "sherd: {reproducible: true, %s}",
             BATCHES / job->ranks, extra);
    sherd_engine *engine = make_table(job, IN_THREE, config);
    for (int batch = job->rank; batch < 2 * BATCHES; batch += job->ranks) {
        if (habit == FORGETFUL && batch == job->rank) {
            differentiate_table(engine, 1, true);
            differentiate_table(engine, 2, true);
            REQUIRE_OK(sherd_clear_gradients(engine));
        }
        REQUIRE_OK(sherd_set_sample_weight(engine, batch % 4 * 0.3));
        differentiate_table(engine, batch, false);
        if (habit != UNTIED)
            differentiate_table(engine, batch + SECOND_USE, true);
        if (habit == INQUISITIVE)
            free(read_field(engine, TABLE, "gradient"));
        REQUIRE_OK(sherd_step(engine));
        if (habit == INQUISITIVE)
            REQUIRE(sherd_suspend(engine) == 0 && sherd_resume(engine) == 0);
    }
    CHECK_EQUAL(statistic(engine, "updates"), 2);
    return engine;
}

static void compare(const struct job *job, enum habit habit, const char *extra, sherd_engine *expected)
{
    sherd_engine *engine = train(job, habit, extra);
    CHECK_EQUAL(table_difference(engine, expected, "exp_avg"), 0);
    CHECK_EQUAL(table_difference(engine, expected, "weights"), 0);
    CHECK_EQUAL(statistic(engine, "grad_norm"), statistic(expected, "grad_norm"));
    CHECK_OK(sherd_free(engine));
}

static void the_bits_are_the_same_on_any_ranks_at_any_stage_and_tier(void)
{
    for (int type = SHERD_F32; type <= SHERD_BF16; type++) {
        struct job alone = job_alone(type);
        sherd_engine *expected = train(&alone, TIED, "");
        for (struct job job = job_in(type, type == SHERD_F32 ? 3 : 2); next_placement(&job);)
            compare(&job, TIED, job.visited % 2 ? "" : "ranks_per_node: 1", expected);
        CHECK_OK(sherd_free(expected));
    }
}

static void reading_suspending_and_clearing_change_no_bit(void)
{
    struct job alone = job_alone(SHERD_F32);
    sherd_engine *expected = train(&alone, TIED, "");
    for (struct job job = job_on(2); next_stage(&job);) {
        job.optimizer_tier = job.weight_tier = job.stage == 3 ? "nvme" : "none";
        compare(&job, INQUISITIVE, "", expected);
        compare(&job, FORGETFUL, "", expected);
    }
    CHECK_OK(sherd_free(expected));
}

/* Hands in `value` for each element of the bias's first piece, which has 11. */
static void hand_in_bias(sherd_engine *engine, double value)
{
    double values[11];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = value;
    REQUIRE_OK(sherd_acquire(engine, 2, SHERD_BACKWARD));
    REQUIRE_OK(sherd_add_piece_gradient(engine, BIAS, 0, SHERD_F64, values));
    REQUIRE_OK(sherd_release(engine, 2));
}

static void both_hand_ins_are_read_written_and_applied_and_a_third_is_refused(void)
{
    for (struct job job = job_on(2); next_placement(&job);) {
        sherd_engine *engine = describe_table(&job, IN_THREE, 0, "sherd: {reproducible: true}");
        REQUIRE_OK(sherd_commit(engine));
        float found[2];
        if (job.rank == 0) {
            hand_in_bias(engine, 1);
            hand_in_bias(engine, 2);
            CHECK_FAILS(sherd_acquire(engine, 2, SHERD_BACKWARD), SHERD_ERR_STATE, "has had both");
            CHECK_OK(sherd_read(engine, BIAS, "gradient", 10, 2, SHERD_F32, found));
            CHECK(found[0] == 3 && found[1] == 0);
            CHECK_OK(sherd_write(engine, BIAS, "gradient", 0, 1, SHERD_F32, (float[]){7}));
            CHECK_OK(sherd_step(engine));
        }
        CHECK_OK(sherd_join(engine));
        CHECK_OK(sherd_read(engine, BIAS, "weights", 0, 2, SHERD_F32, found));
        CHECK(found[0] == -7 && found[1] == -3);
        CHECK_OK(sherd_free(engine));
    }
}

/* bf16 has neither term, but has their sum. */
static void two_hand_ins_that_all_but_cancel_are_rounded_once(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine = describe_table(&job, IN_THREE, 0, "sherd: {reproducible: true}");
        REQUIRE_OK(sherd_commit(engine));
        hand_in_bias(engine, 1001);
        hand_in_bias(engine, -1002);
        uint16_t found;
        CHECK_OK(sherd_read(engine, BIAS, "gradient", job.rank, 1, SHERD_BF16, &found));
        CHECK_EQUAL(element(&found, SHERD_BF16, 0), -1);
        CHECK_OK(sherd_free(engine));
    }
}

static double in_all_tiers(sherd_engine *engine, const char *prefix)
{
    static const char *const tiers[] = {"host", "device", "nvme"};
    double bytes = 0;
    for (int i = 0; i < COUNT_OF(tiers); i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%s_bytes", prefix, tiers[i]);
        bytes += statistic(engine, name);
    }
    return bytes;
}

static void the_second_sum_is_sharded_and_costs_nothing_until_it_is_needed(void)
{
    const double whole =
        4. * (TABLE_ROWS * (TABLE_WIDTH + 1) + 1500); /* with the vector, which shares a unit */
    for (struct job job = job_on(3); next_stage(&job);) {
        sherd_engine *untied = train(&job, UNTIED, "");
        CHECK_EQUAL(logged("second sum"), 0);
        sherd_engine *tied = train(&job, TIED, "");
        CHECK_EQUAL(logged("\"table\" is handed in twice"), job.rank == 0);
        double more = statistic(tied, "gradient_bytes") - statistic(untied, "gradient_bytes"), total;
        REQUIRE_OK(sherd_sum(tied, &more, 1, &total));
        CHECK_NEAR(total, whole, 7 * 64);
        CHECK_EQUAL(in_all_tiers(tied, "planned_") - in_all_tiers(untied, "planned_"), more);
        CHECK_EQUAL(in_all_tiers(tied, "") - in_all_tiers(untied, ""), more);
        CHECK_OK(sherd_free(tied));
        CHECK_OK(sherd_free(untied));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_bits_are_the_same_on_any_ranks_at_any_stage_and_tier),
        TEST_CASE(reading_suspending_and_clearing_change_no_bit),
        TEST_CASE(both_hand_ins_are_read_written_and_applied_and_a_third_is_refused),
        TEST_CASE(two_hand_ins_that_all_but_cancel_are_rounded_once),
        TEST_CASE(the_second_sum_is_sharded_and_costs_nothing_until_it_is_needed),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
