/* Ranks that run out of data at different times. */
#include <stdlib.h>

#include "test/engine/rig.h"

enum { RANKS = 3 };

static void forward(sherd_engine *engine)
{
    for (int unit = A; unit <= B; unit++) {
        REQUIRE_OK(sherd_acquire(engine, unit, SHERD_FORWARD));
        REQUIRE_OK(sherd_release(engine, unit));
    }
}

/* Whichever rank has none, the others have 3 and 2 batches, with gradients 1 and 4. */
static void uneven_batches_give_the_serial_result(void)
{
    static const int batches[RANKS] = {3, 2, 0};
    static const double gradients[RANKS] = {1, 4, 0};
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, job.visited % 2 ? "" : "sherd: {ranks_per_node: 2}");
        for (int epoch = 0; epoch < RANKS; epoch++) {
            int role = (job.rank + epoch) % RANKS;
            for (int batch = 0; batch < batches[role]; batch++) {
                forward(engine);
                hand_in(engine, B, 2 * gradients[role]);
                step_with(engine, gradients[role]);
            }
            CHECK_OK(sherd_join(engine));
            CHECK(field_is(engine, A, "weights", -(2.5 + 2.5 + 1) * (epoch + 1), 0));
            CHECK(field_is(engine, B, "weights", -(5 + 5 + 2.) * (epoch + 1), 0));
        }
        CHECK_EQUAL(statistic(engine, "updates"), 3 * RANKS);
        CHECK_OK(sherd_free(engine));
    }
}

static void evaluation_and_control_are_followed_too(void)
{
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 4");
        for (int batch = 0; batch < job.rank; batch++)
            forward(engine);
        CHECK_OK(sherd_join(engine));
        if (job.rank == 1) {
            double sum, weight;
            CHECK_OK(sherd_set_learning_rate(engine, 0, 0.1));
            CHECK_OK(sherd_set_trainable(engine, B, 0));
            CHECK_FAILS(sherd_acquire(engine, 7, SHERD_FORWARD), SHERD_ERR_ARGUMENT, "no unit 7");
            CHECK_OK(sherd_set_boundary(engine, SHERD_BOUNDARY_FORCED));
            hand_in(engine, B, 1);
            step_with(engine, 30);
            CHECK_OK(sherd_sum(engine, (double[]){1, 2}, 2, &sum));
            CHECK_OK(sherd_read(engine, A, "weights", VECTOR_SIZE - 1, 1, SHERD_F64, &weight));
            CHECK_NEAR(sum + weight, 0, 1e-6);
        }
        CHECK_OK(sherd_join(engine));
        step_with(engine, 10 * job.rank);
        CHECK(field_is(engine, A, "weights", -4, 1e-6));
        CHECK(field_is(engine, B, "weights", 0, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void a_rank_that_joins_after_a_hand_in_keeps_its_weight(void)
{
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "");
        hand_in(engine, B, 3 * job.rank);
        if (job.rank > 0)
            step_with(engine, 3);
        CHECK_OK(sherd_join(engine));
        CHECK(field_is(engine, A, "weights", -2, 0));
        CHECK(field_is(engine, B, "weights", -3, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void a_sum_over_ranks_leaves_out_those_that_have_joined(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "gradient_allreduce_op: 'sum'");
    if (job.rank > 0)
        step_with(engine, job.rank);
    CHECK_OK(sherd_join(engine));
    CHECK(field_is(engine, A, "weights", -3, 0));
    CHECK_OK(sherd_free(engine));
}

static void random_weights_and_a_suspension_are_followed(void)
{
    struct job alone = job_alone(SHERD_F32);
    sherd_engine *serial = make_pair(&alone, "");
    REQUIRE_OK(sherd_init_random(serial, A, SHERD_NORMAL, 0.5, 7));
    double *expected = read_field(serial, A, "weights");
    CHECK_OK(sherd_free(serial));
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, "");
        if (job.rank == job.visited % job.ranks) {
            CHECK_OK(sherd_suspend(engine));
            CHECK_OK(sherd_resume(engine));
            CHECK_OK(sherd_init_random(engine, A, SHERD_NORMAL, 0.5, 7));
            CHECK_OK(sherd_suspend(engine));
        }
        REQUIRE_OK(sherd_join(engine));
        REQUIRE_OK(sherd_resume(engine));
        double *weights = read_field(engine, A, "weights");
        for (int i = 0; i < VECTOR_SIZE; i++)
            CHECK_EQUAL(weights[i], expected[i]);
        free(weights);
        CHECK_OK(sherd_free(engine));
    }
    free(expected);
}

static void a_sample_weight_outlasts_a_join_within_its_micro_step(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "");
    REQUIRE_OK(sherd_set_sample_weight(engine, job.rank == 0 ? 6 : 1));
    if (job.rank > 0)
        forward(engine);
    CHECK_OK(sherd_join(engine));
    step_with(engine, job.rank == 0 ? 4 : 0);
    CHECK(field_is(engine, A, "weights", -3, 0));
    CHECK_OK(sherd_free(engine));
}

static void a_call_that_cannot_be_followed_is_named(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "");
    MPI_Barrier(job.comm); /* or a slow rank would learn of the failure in sherd_commit */
    int status = job.rank == 1 ? sherd_join(engine) : sherd_save(engine, test_scratch_dir(), NULL, 0);
    CHECK_FAILS(status, SHERD_ERR_MISMATCH, "sherd_join cannot follow the others into sherd_save");
    CHECK_OK(sherd_free(engine));
}

static void a_rank_that_forgets_to_join_is_told_of_it(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "");
    MPI_Barrier(job.comm);
    int status = job.rank == 2 ? 0 : sherd_step(engine);
    if (job.rank != 2)
        CHECK_FAILS(status, SHERD_ERR_MISMATCH, "sherd_join");
    status = sherd_free(engine);
    if (job.rank == 2)
        CHECK_FAILS(status, SHERD_ERR_MISMATCH, "sherd_join");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(uneven_batches_give_the_serial_result),
                                             TEST_CASE(evaluation_and_control_are_followed_too),
                                             TEST_CASE(a_rank_that_joins_after_a_hand_in_keeps_its_weight),
                                             TEST_CASE(a_sum_over_ranks_leaves_out_those_that_have_joined),
                                             TEST_CASE(random_weights_and_a_suspension_are_followed),
                                             TEST_CASE(a_sample_weight_outlasts_a_join_within_its_micro_step),
                                             TEST_CASE(a_call_that_cannot_be_followed_is_named),
                                             TEST_CASE(a_rank_that_forgets_to_join_is_told_of_it),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
