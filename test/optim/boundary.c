/* Loss scaling, Inf and NaN, and the types in which gradients are summed and sent. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/engine/rig.h"

enum { RANKS = 2 };

static double loss_scale(sherd_engine *engine)
{
    double scale;
    REQUIRE_OK(sherd_loss_scale(engine, &scale));
    return scale;
}

static void only_fp16_needs_a_loss_scale(void)
{
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        struct job job = job_in(type, RANKS);
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 4");
        CHECK_EQUAL(statistic(engine, "working_type"), type);
        CHECK_EQUAL(statistic(engine, "needs_loss_scale"), type == SHERD_F16);
        if (type != SHERD_F16) {
            CHECK_OK(sherd_acquire(engine, A, SHERD_BACKWARD));
            CHECK_OK(sherd_release(engine, A));
        }
        CHECK_EQUAL(loss_scale(engine), type == SHERD_F16 ? 64 : 1);
        CHECK_OK(sherd_free(engine));
    }
}

static void a_hand_in_without_the_dynamic_scale_is_refused(void)
{
    for (int ranks = 1; ranks <= RANKS; ranks++) {
        for (struct job job = job_in(SHERD_F16, ranks); next_stage(&job);) {
            sherd_engine *engine = make_pair(&job, "");
            for (int step = 0; step < 2; step++) {
                CHECK_OK(sherd_acquire(engine, A, SHERD_BACKWARD));
                CHECK_FAILS(sherd_release(engine, A), SHERD_ERR_STATE, "sherd_loss_scale");
                loss_scale(engine);
                CHECK_OK(sherd_release(engine, A));
                step_with(engine, 1);
            }
            CHECK(field_is(engine, A, "weights", -2, 0));
            CHECK_OK(sherd_free(engine));
        }
    }
}

/* The scales are those of DeepSpeed's DynamicLossScaler. */
static void the_scale_follows_overflows_with_hysteresis(void)
{
    if (skips_below(2))
        return;
    static const bool overflows[] = {1, 1, 1, 0, 0, 0, 0, 0, 1, 1};
    static const double scales[] = {16, 8, 4, 4, 4, 8, 8, 16, 16, 8};
    for (struct job job = job_in(SHERD_F16, RANKS); next_stage(&job);) {
        sherd_engine *engine =
            make_pair(&job, "fp16: {initial_scale_power: 4, loss_scale_window: 2, hysteresis: 2}");
        int updates = 0;
        for (int step = 0; step < COUNT_OF(scales); step++) {
            step_with(engine, overflows[step] && job.rank == step % RANKS ? INFINITY : 1);
            updates += !overflows[step];
            CHECK_EQUAL(loss_scale(engine), scales[step]);
            /* Also where the scale doubles, the gradient is unscaled by the old one. */
            CHECK(field_is(engine, A, "weights", -updates, 0));
        }
        CHECK_OK(sherd_free(engine));
    }
}

static void a_scale_that_is_too_large_skips_until_it_fits(void)
{
    for (struct job job = job_in(SHERD_F16, RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "fp16: {initial_scale_power: 20, hysteresis: 1}");
        for (int power = 20; power > 15; power--) {
            double rate;
            step_with(engine, 1);
            CHECK_OK(sherd_learning_rate(engine, 0, &rate));
            CHECK_EQUAL(rate, 1);
            CHECK(field_is(engine, A, "weights", 0, 0));
        }
        step_with(engine, 1);
        CHECK_EQUAL(statistic(engine, "skipped"), 5);
        CHECK(field_is(engine, A, "weights", -1, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void a_small_scale_updates_from_the_first_step(void)
{
    for (struct job job = job_in(SHERD_F16, RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "fp16: {initial_scale_power: 1}");
        step_with(engine, 1000);
        CHECK(field_is(engine, A, "weights", -1000, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void check_one_skip(const struct job *job, double poison)
{
    sherd_engine *engine = make_pair(job, "gradient_accumulation_steps: 3, optimizer: {type: 'Adam', params: "
                                          "{betas: [0.5, 0.75], eps: 1e-12}}");
    for (int boundary = 0; boundary < 3; boundary++) {
        step_with(engine, 2);
        hand_in(engine, B, boundary == 1 && job->rank == 1 ? poison : 0);
        step_with(engine, 2);
        step_with(engine, 2);

        /* Under a constant gradient Adam moves by its rate, unless its count of updates is off. */
        int updates = boundary < 2 ? 1 : 2;
        CHECK_EQUAL(statistic(engine, "applied"), boundary != 1);
        CHECK_EQUAL(statistic(engine, "updates"), updates);
        CHECK(field_is(engine, A, "weights", -updates, 1e-6));
        CHECK(field_is(engine, A, "exp_avg", 2 * (1 - pow(0.5, updates)), 1e-6));
        CHECK(field_is(engine, B, "exp_avg_sq", 0, 0));
    }
    CHECK_EQUAL(statistic(engine, "step"), 3);
    CHECK_EQUAL(statistic(engine, "skipped"), 1);
    CHECK_EQUAL(logged("step 2 is skipped"), job->rank == 0);
    CHECK_EQUAL(logged("unit \"B\" has Inf or NaN from rank 1"), job->rank == 0);
    CHECK_OK(sherd_free(engine));
}

static void an_overflow_on_one_rank_skips_the_update_on_all(void)
{
    if (skips_below(2))
        return;
    for (struct job job = job_in(SHERD_F16, RANKS); next_placement(&job);)
        check_one_skip(&job, INFINITY);
}

static void nan_is_skipped_and_reported_in_every_precision(void)
{
    if (skips_below(2))
        return;
    for (int type = SHERD_F64; type <= SHERD_F16; type++)
        for (struct job job = job_in(type, RANKS); next_stage(&job);)
            check_one_skip(&job, NAN);
}

static void endless_skips_end_in_an_error_that_names_the_source(void)
{
    if (skips_below(2))
        return;
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        struct job job = job_in(type, RANKS);
        job.stage = type - SHERD_F64;
        sherd_engine *engine = make_pair(&job, "");
        int status = 0;
        for (int step = 0; step < 1000 && !status; step++) {
            hand_in(engine, B, job.rank == 1 ? INFINITY : 1);
            status = sherd_step(engine);
        }
        CHECK_FAILS(status, SHERD_ERR_NONFINITE, "unit \"B\" has Inf or NaN from rank 1");
        CHECK(field_is(engine, B, "weights", 0, 0));
        step_with(engine, 1);
        CHECK(field_is(engine, A, "weights", -1, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void nan_in_a_tensor_that_is_switched_off_is_ignored(void)
{
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "");
        CHECK_OK(sherd_set_trainable(engine, B, 0));
        hand_in(engine, B, NAN);
        step_with(engine, 1);
        CHECK(field_is(engine, A, "weights", -1, 0));
        CHECK(field_is(engine, B, "weights", 0, 0));
        CHECK_OK(sherd_free(engine));
    }
}

/* Its square overflows fp32, but it is finite, and clipping is there to tame it. */
static void a_huge_finite_gradient_is_clipped_and_not_skipped(void)
{
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_clipping: 1");
        step_with(engine, 0x1p80);
        CHECK_NEAR(statistic(engine, "grad_norm") / 0x1p80, sqrt(VECTOR_SIZE), 1e-4);
        CHECK(field_is(engine, A, "weights", -1 / sqrt(VECTOR_SIZE), 1e-7));
        CHECK_OK(sherd_free(engine));
    }
}

static void updates_too_small_for_16_bits_add_up_in_the_master(void)
{
    for (int type = SHERD_BF16; type <= SHERD_F16; type++) {
        for (struct job job = job_in(type, RANKS); next_stage(&job);) {
            sherd_engine *engine = make_pair(&job, "");
            CHECK_OK(sherd_init_random(engine, A, SHERD_CONSTANT, 1, 0));
            for (int step = 1; step <= 6; step++) {
                const void *weights;
                double master = 1 + step * 0x7p-13;
                step_with(engine, -0x7p-13);
                CHECK(field_is(engine, A, "weights", master, 0));
                CHECK_OK(sherd_acquire(engine, A, SHERD_FORWARD));
                REQUIRE_OK(sherd_weights(engine, A, type, &weights));
                CHECK_EQUAL(element(weights, type, VECTOR_SIZE - 1), rounded_to(type, master));
                CHECK_OK(sherd_release(engine, A));
            }
            CHECK_OK(sherd_free(engine));
        }
    }
}

static void gradients_are_summed_in_fp32_unless_the_config_says_otherwise(void)
{
    if (skips_below(2))
        return;
    static const struct {
        const char *config;
        double sum; /* of 256 and 1, which bf16 cannot hold */
    } choices[] = {{"gradient_accumulation_steps: 2", 257},
                   {"gradient_accumulation_steps: 2, data_types: {grad_accum_dtype: 'fp32'}", 257},
                   {"gradient_accumulation_steps: 2, data_types: {grad_accum_dtype: 'bf16'}", 256}};
    for (int i = 0; i < COUNT_OF(choices); i++) {
        for (struct job job = job_in(SHERD_BF16, RANKS); next_stage(&job);) {
            sherd_engine *engine = make_pair(&job, choices[i].config);
            step_with(engine, job.rank == 0 ? 256 : 0);
            step_with(engine, job.rank == 0 ? 1 : 0);
            CHECK(field_is(engine, A, "weights", -choices[i].sum / 4, 0));
            CHECK_OK(sherd_free(engine));
        }
    }
}

static void the_communication_type_rounds_what_is_sent(void)
{
    static const char *const configs[] = {[SHERD_F32] = "communication_data_type: 'fp32'",
                                          [SHERD_BF16] = "communication_data_type: 'bf16'",
                                          [SHERD_F16] = "communication_data_type: 'fp16'"};
    for (int type = SHERD_F32; type <= SHERD_F16; type++) {
        for (struct job job = job_on(RANKS); next_stage(&job);) {
            sherd_engine *engine = make_pair(&job, configs[type]);
            step_with(engine, 0.7);
            CHECK(field_is(engine, A, "weights", -rounded_to(type, 0.7), 0));
            CHECK_OK(sherd_free(engine));
        }
    }
}

static void sample_weights_of_any_size_fit_fp16_messages(void)
{
    static const double weights[] = {5000, 3e-9};
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine =
            make_pair(&job, "communication_data_type: 'fp16', gradient_accumulation_steps: 2");
        for (int i = 0; i < COUNT_OF(weights); i++) {
            for (int micro_step = 0; micro_step < 2; micro_step++) {
                CHECK_OK(sherd_set_sample_weight(engine, weights[i]));
                step_with(engine, 20);
            }
            CHECK(field_is(engine, A, "weights", -20 * (i + 1), 0.02));
        }
        CHECK_OK(sherd_free(engine));
    }
}

/* Each term is near the top of fp16's range, so only their mean fits. */
static void long_accumulations_fit_fp16_sums_and_messages(void)
{
    static const char *const types[] = {"communication_data_type: 'fp16'",
                                        "data_types: {grad_accum_dtype: 'fp16'}"};
    for (int i = 0; i < COUNT_OF(types); i++)
        for (struct job job = job_in(SHERD_F16, RANKS); next_stage(&job);) {
            char config[128];
            snprintf(config, sizeof config, "%s, fp16: {loss_scale: 16384}, gradient_accumulation_steps: 16",
                     types[i]);
            sherd_engine *engine = make_pair(&job, config);
            for (int micro_step = 0; micro_step < 16; micro_step++)
                step_with(engine, 1);
            CHECK(field_is(engine, A, "weights", -1, 0));
            CHECK_OK(sherd_free(engine));
        }
}

static void a_sample_weight_that_fp32_could_not_carry_is_refused(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "");
    CHECK_FAILS(sherd_set_sample_weight(engine, 1e-46), SHERD_ERR_ARGUMENT, "from 1e-15 to 1e+15");
    CHECK_FAILS(sherd_set_sample_weight(engine, 1e39), SHERD_ERR_ARGUMENT, "from 1e-15 to 1e+15");
    CHECK_OK(sherd_set_sample_weight(engine, 1e-15));
    step_with(engine, 1e-9);
    CHECK(field_is(engine, A, "weights", -1e-9, 1e-15));
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(only_fp16_needs_a_loss_scale),
        TEST_CASE(a_hand_in_without_the_dynamic_scale_is_refused),
        TEST_CASE(the_scale_follows_overflows_with_hysteresis),
        TEST_CASE(a_scale_that_is_too_large_skips_until_it_fits),
        TEST_CASE(a_small_scale_updates_from_the_first_step),
        TEST_CASE(an_overflow_on_one_rank_skips_the_update_on_all),
        TEST_CASE(nan_is_skipped_and_reported_in_every_precision),
        TEST_CASE(endless_skips_end_in_an_error_that_names_the_source),
        TEST_CASE(nan_in_a_tensor_that_is_switched_off_is_ignored),
        TEST_CASE(a_huge_finite_gradient_is_clipped_and_not_skipped),
        TEST_CASE(updates_too_small_for_16_bits_add_up_in_the_master),
        TEST_CASE(gradients_are_summed_in_fp32_unless_the_config_says_otherwise),
        TEST_CASE(the_communication_type_rounds_what_is_sent),
        TEST_CASE(sample_weights_of_any_size_fit_fp16_messages),
        TEST_CASE(long_accumulations_fit_fp16_sums_and_messages),
        TEST_CASE(a_sample_weight_that_fp32_could_not_carry_is_refused),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
