/* What a boundary applies: every hand-in, once, with its weight. Plain SGD at rate 1 shows it in the weights,
   where Adam would hide an error of scale. */
#include <math.h>
#include <stdlib.h>

#include "test/engine/twin.h"

enum { RANKS = 3 };

static void every_micro_step_counts_from_the_first_update(void)
{
    for (int ranks = 1; ranks <= RANKS; ranks++) {
        for (struct job job = job_on(ranks); next_placement(&job);) {
            sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 4");
            for (int update = 1; update <= 3; update++) {
                for (int gradient = 1; gradient <= 8; gradient *= 2)
                    step_with(engine, gradient);
                CHECK(field_is(engine, A, "weights", -3.75 * update, 0));
            }
            CHECK_OK(sherd_free(engine));
        }
    }
}

static void only_every_fourth_step_is_a_boundary(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 4");
        for (int done = 1; done <= 8; done++) {
            int boundaries = done / 4;
            CHECK_EQUAL(statistic(engine, "at_boundary"), done % 4 == 0);
            hand_in(engine, A, done);
            if (done % 4 == 0)
                CHECK(field_is(engine, A, "gradient", done - 1.5, 0));
            CHECK_OK(sherd_step(engine));
            CHECK_EQUAL(statistic(engine, "step"), boundaries);
            CHECK(field_is(engine, A, "weights", done < 4 ? 0 : done < 8 ? -2.5 : -9, 0));
        }
        CHECK_OK(sherd_free(engine));
    }
}

static void passes_within_a_micro_step_add_up(void)
{
    static const int passes[] = {3, 1, 4, 3};
    for (int ranks = 1; ranks <= 2; ranks++) {
        for (struct job job = job_on(ranks); next_placement(&job);) {
            sherd_engine *engine = make_pair(&job, "");
            double expected = 0;
            for (int step = 0; step < COUNT_OF(passes); step++) {
                for (int pass = 0; pass < passes[step]; pass++)
                    hand_in(engine, A, 1 << pass);
                CHECK_OK(sherd_step(engine));
                expected -= (1 << passes[step]) - 1;
                CHECK(field_is(engine, A, "weights", expected, 0));
            }
            CHECK_OK(sherd_free(engine));
        }
    }
}

static void the_caller_can_hold_back_and_force_boundaries(void)
{
    for (struct job job = job_on(2); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 2");
        CHECK_OK(sherd_set_boundary(engine, SHERD_BOUNDARY_HELD));
        for (int gradient = 1; gradient <= 4; gradient *= 2)
            step_with(engine, gradient);
        CHECK(field_is(engine, A, "weights", 0, 0));

        CHECK_OK(sherd_set_boundary(engine, SHERD_BOUNDARY_FORCED));
        step_with(engine, 8);
        CHECK(field_is(engine, A, "weights", -3.75, 0));
        step_with(engine, 0.25);
        CHECK(field_is(engine, A, "weights", -4, 0));

        CHECK_OK(sherd_set_boundary(engine, SHERD_BOUNDARY_COUNTED));
        step_with(engine, 1);
        CHECK_EQUAL(statistic(engine, "step"), 2);
        step_with(engine, 3);
        CHECK(field_is(engine, A, "weights", -6, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void a_forced_step_without_a_hand_in_only_flushes(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 4");
        step_with(engine, 1);
        step_with(engine, 2);
        CHECK(field_is(engine, A, "gradient", 1.5, 0));
        CHECK_OK(sherd_set_boundary(engine, SHERD_BOUNDARY_FORCED));
        CHECK_OK(sherd_step(engine));
        CHECK(field_is(engine, A, "weights", -1.5, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void unmanaged_accumulation_still_divides_by_the_count(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine =
            make_pair(&job, "gradient_accumulation_steps: 4, managed_gradient_accumulation: false");
        hand_in(engine, A, 1);
        step_with(engine, 2);
        CHECK(field_is(engine, A, "weights", -0.75, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void sums_can_replace_means(void)
{
    if (skips_below(RANKS))
        return;
    static const struct {
        int flags;
        double divisor;
    } choices[] = {{SHERD_SUM_RANKS, 2},
                   {SHERD_SUM_MICRO_STEPS, RANKS},
                   {SHERD_SUM_RANKS | SHERD_SUM_MICRO_STEPS, 1},
                   {0, 6}};
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 2");
        double expected = 0;
        for (int i = 0; i < COUNT_OF(choices); i++) {
            CHECK_OK(sherd_set_summation(engine, choices[i].flags));
            step_with(engine, job.rank + 1);
            hand_in(engine, A, 6);
            CHECK(field_is(engine, A, "gradient", 24 / choices[i].divisor, 1e-6));
            CHECK_OK(sherd_step(engine));
            expected -= 24 / choices[i].divisor;
            CHECK(field_is(engine, A, "weights", expected, 1e-5));
        }
        CHECK_OK(sherd_free(engine));
    }
}

static void the_config_can_ask_for_a_sum_over_ranks(void)
{
    if (skips_below(RANKS))
        return;
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "gradient_allreduce_op: 'sum'");
    step_with(engine, job.rank + 1);
    CHECK(field_is(engine, A, "weights", -6, 0));
    CHECK_OK(sherd_free(engine));
}

static void ranks_count_by_their_samples(void)
{
    if (skips_below(RANKS))
        return;
    /* Samples 1 to 5 on one rank, sample 9 on the next, and none on the last: the mean of all is 4. */
    static const double samples[RANKS] = {5, 1, 0}, means[RANKS] = {3, 9, NAN};
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, "");
        CHECK_OK(sherd_set_sample_weight(engine, samples[job.rank]));
        step_with(engine, means[job.rank]);
        CHECK(field_is(engine, A, "weights", -4, 1e-6));

        for (int idle = 0; idle < 2; idle++) {
            CHECK_OK(sherd_set_sample_weight(engine, 0));
            step_with(engine, NAN);
        }
        CHECK_EQUAL(statistic(engine, "skipped"), 2);
        CHECK_EQUAL(logged("every sample weight is 0"), job.rank == 0);
        CHECK_EQUAL(statistic(engine, "grad_norm"), 0);
        CHECK(field_is(engine, A, "weights", -4, 1e-6));

        step_with(engine, job.rank); /* the weight has returned to 1 */
        CHECK(field_is(engine, A, "weights", -5, 1e-6));
        CHECK_OK(sherd_free(engine));
    }
}

/* Fits y = 3 with one weight, so that each gradient depends on the updates before it. */
static double fit_eight_samples(const struct job *job, int micro_steps, double *mean_loss)
{
    sherd_engine *engine =
        make_engine(job, make_config(job, "gradient_accumulation_steps: %d, optimizer: {params: {lr: 0.02}}",
                                     micro_steps));
    add_vector(engine, "slope", SHERD_WORKING, 1, 0);
    REQUIRE_OK(sherd_commit(engine));
    int batch = 8 / micro_steps, updates = 5;
    double slope = 0;
    *mean_loss = 0;
    for (int step = 0; step < updates * micro_steps; step++) {
        double gradient = 0;
        for (int i = 1; i <= batch; i++) {
            double x = step % micro_steps * batch + i, error = slope * x - 3;
            gradient += error * x / batch;
            *mean_loss += error * error / (8 * updates);
        }
        step_with(engine, gradient);
        REQUIRE_OK(sherd_read(engine, A, "weights", 0, 1, SHERD_F64, &slope));
    }
    CHECK_OK(sherd_free(engine));
    return slope;
}

static void splitting_a_batch_changes_neither_weights_nor_loss(void)
{
    for (struct job job = job_on(1); next_stage(&job);) {
        double whole_loss, split_loss, whole = fit_eight_samples(&job, 1, &whole_loss);
        CHECK_NEAR(fit_eight_samples(&job, 2, &split_loss), whole, 1e-6);
        CHECK_NEAR(split_loss, whole_loss, 1e-6);
        CHECK(whole > 0.4);
    }
}

static void an_unused_tensor_never_gets_an_old_gradient(void)
{
    if (skips_below(2))
        return;
    for (struct job job = job_on(2); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 2");
        hand_in(engine, B, 4); /* in the first micro-step only */
        step_with(engine, 1);
        step_with(engine, 1);
        CHECK(field_is(engine, B, "weights", -2, 0));

        step_with(engine, 1);
        if (job.rank == 1) { /* on one rank only */
            hand_in(engine, B, 4);
        } else {
            CHECK_OK(sherd_acquire(engine, B, SHERD_BACKWARD));
            CHECK_OK(sherd_release(engine, B));
        }
        step_with(engine, 1);
        CHECK(field_is(engine, B, "weights", -3, 0));

        step_with(engine, 1); /* nowhere */
        step_with(engine, 1);
        CHECK(field_is(engine, B, "weights", -3, 0));
        CHECK_NEAR(statistic(engine, "grad_norm"), sqrt(VECTOR_SIZE), 1e-4);
        CHECK(field_is(engine, B, "gradient", 0, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void deferred_gradients_stay_local_until_they_are_reduced(void)
{
    enum { BY_A_PASS, BY_A_CALL, BY_THE_BOUNDARY, ENDINGS };
    for (struct job job = job_on(2); next_stage(&job);) {
        struct twin twin = twin_open(&job, &layered_model, sgd_recipe, 1, "");
        for (int ending = 0; ending < ENDINGS; ending++) {
            /* With the weights in hand, only gradients and the calls' small descriptors could be sent. */
            CHECK_OK(sherd_begin_gather(twin.engine, SHERD_NO_EDITOR));
            CHECK_OK(sherd_defer_reduction(twin.engine, 1));
            double sent = statistic(twin.engine, "bytes_sent");
            for (int pass = 0; pass < 3; pass++)
                twin_backward(&twin, 1);
            CHECK(statistic(twin.engine, "bytes_sent") - sent < 1024 * sizeof(float));
            CHECK_OK(sherd_end_gather(twin.engine));

            CHECK_OK(sherd_defer_reduction(twin.engine, ending == BY_THE_BOUNDARY));
            if (ending == BY_A_PASS)
                twin_pass(&twin);
            if (ending == BY_A_CALL)
                CHECK_OK(sherd_reduce(twin.engine));
            twin_step(&twin);
        }
        twin_close(&twin);
    }
}

static void the_norm_is_reported_before_clipping(void)
{
    for (struct job job = job_in(SHERD_F16, 2); next_placement(&job);) {
        sherd_engine *engine =
            make_engine(&job, make_config(&job, "gradient_clipping: 1, fp16: {loss_scale: 1024}"));
        add_vector(engine, "A", SHERD_WORKING, 1, 0);
        REQUIRE_OK(sherd_add_tensor(engine, A, "B", SHERD_WORKING, 0, NULL, 0, NULL));
        REQUIRE_OK(sherd_commit(engine));
        int64_t first, owned;
        CHECK_OK(sherd_owned_range(engine, job.rank, &first, &owned));
        CHECK_EQUAL(owned, 1);

        static const double norms[] = {5, 0.5}, moved[] = {1, 1.5};
        for (int step = 0; step < 2; step++) {
            CHECK_OK(sherd_acquire(engine, A, SHERD_BACKWARD));
            CHECK_OK(sherd_add_gradient(engine, A, SHERD_F64, &(double){1024 * 0.6 * norms[step]}));
            CHECK_OK(sherd_add_gradient(engine, B, SHERD_F64, &(double){1024 * 0.8 * norms[step]}));
            CHECK_OK(sherd_release(engine, A));
            CHECK_OK(sherd_step(engine));
            double tolerance = step == 0 ? 1e-6 : 2e-4; /* fp16 holds 3 and 4, but rounds 0.3 and 0.4 */
            CHECK_NEAR(statistic(engine, "grad_norm"), norms[step], tolerance);
            CHECK(field_is(engine, A, "weights", -0.6 * moved[step], tolerance));
            CHECK(field_is(engine, B, "weights", -0.8 * moved[step], tolerance));
        }
        CHECK_OK(sherd_free(engine));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_micro_step_counts_from_the_first_update),
        TEST_CASE(only_every_fourth_step_is_a_boundary),
        TEST_CASE(passes_within_a_micro_step_add_up),
        TEST_CASE(the_caller_can_hold_back_and_force_boundaries),
        TEST_CASE(a_forced_step_without_a_hand_in_only_flushes),
        TEST_CASE(unmanaged_accumulation_still_divides_by_the_count),
        TEST_CASE(sums_can_replace_means),
        TEST_CASE(the_config_can_ask_for_a_sum_over_ranks),
        TEST_CASE(ranks_count_by_their_samples),
        TEST_CASE(splitting_a_batch_changes_neither_weights_nor_loss),
        TEST_CASE(an_unused_tensor_never_gets_an_old_gradient),
        TEST_CASE(deferred_gradients_stay_local_until_they_are_reduced),
        TEST_CASE(the_norm_is_reported_before_clipping),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
