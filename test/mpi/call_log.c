/* Ranks that take different paths all get an error that says how, and none hangs. */
#include <stdio.h>
#include <unistd.h>

#include "base/status.h"
#include "test/failure/toy.h"

static const char *const setups[] = {"zero_optimization.stage=0", "zero_optimization.stage=2", "", "nvme"};

enum { SETUPS = sizeof setups / sizeof *setups };

/* Runs `astray` on the last rank in place of a step, and expects every rank to fail within two steps. */
static void expect_failure(int (*astray)(struct toy *), int expected, const char *words)
{
    for (int i = 0; i < SETUPS; i++) {
        struct toy toy;
        toy_open(&toy, setups[i]);
        CHECK_OK(toy_step(&toy));
        int status = toy.rank == toy.ranks - 1 ? astray(&toy) : toy_step(&toy);
        CHECK_FAILS(status ? status : toy_step(&toy), expected, words);
        CHECK_FAILS(sherd_agree(toy.engine, 0), expected, words);
        CHECK_OK(toy_free(&toy));
    }
}

static int start_with_another_unit(struct toy *toy)
{
    SHERD_TRY(toy_forward(toy, 1));
    return sherd_step(toy->engine);
}

static void units_of_equal_size_are_not_mixed_up(void)
{
    expect_failure(start_with_another_unit, SHERD_ERR_MISMATCH,
                   "called sherd_acquire (forward) on unit \"b\"");
}

static int hand_in_in_another_order(struct toy *toy)
{
    for (int unit = 0; unit < TOY_UNITS; unit++)
        SHERD_TRY(toy_forward(toy, unit));
    for (int unit = 0; unit < TOY_UNITS; unit++)
        SHERD_TRY(toy_backward(toy, unit));
    return sherd_step(toy->engine);
}

static void gradients_in_another_order_are_not_mixed_up(void)
{
    expect_failure(hand_in_in_another_order, SHERD_ERR_MISMATCH,
                   "called sherd_acquire (backward) on unit \"a\"");
}

static int use_a_unit_three_times(struct toy *toy)
{
    for (int use = 0; use < 2; use++)
        SHERD_TRY(toy_forward(toy, 0));
    return toy_step(toy);
}

static void a_unit_used_more_often_on_one_rank_is_named(void)
{
    expect_failure(use_a_unit_three_times, SHERD_ERR_MISMATCH,
                   "called sherd_acquire (forward) on unit \"a\"");
}

static void saving_on_one_rank_alone_is_a_mismatch(void)
{
    struct toy toy;
    toy_open(&toy, "");
    int status = toy.rank == 0 ? sherd_save(toy.engine, test_scratch_dir(), NULL, 0) : sherd_step(toy.engine);
    CHECK_FAILS(status, SHERD_ERR_MISMATCH, "rank 0 called sherd_save where rank");
    CHECK_FAILS(status, SHERD_ERR_MISMATCH, "called sherd_step");
    CHECK_OK(toy_free(&toy));
}

static void a_rank_that_leaves_after_a_local_error_passes_it_on(void)
{
    struct toy toy;
    const void *weights;
    toy_open(&toy, "");
    if (toy.rank == 1) {
        CHECK_FAILS(sherd_weights(toy.engine, 9, SHERD_F32, &weights), SHERD_ERR_ARGUMENT, "no tensor 9");
        CHECK_FAILS(toy_free(&toy), SHERD_ERR_MISMATCH, "rank 1 called sherd_free");
    } else {
        CHECK_FAILS(toy_step(&toy), SHERD_ERR_MISMATCH, "just before, on rank 1: there is no tensor 9");
        CHECK_OK(toy_free(&toy));
    }
}

static int step_at_once(struct toy *toy)
{
    return sherd_step(toy->engine);
}

static void a_rank_that_skips_the_pass_is_named(void)
{
    expect_failure(step_at_once, SHERD_ERR_MISMATCH, "called sherd_step");
}

static int acquire_an_unknown_unit(struct toy *toy)
{
    return sherd_acquire(toy->engine, 77, SHERD_FORWARD);
}

static void one_ranks_bad_argument_reaches_all(void)
{
    expect_failure(acquire_an_unknown_unit, SHERD_ERR_ARGUMENT, "there is no unit 77");
}

static void different_arguments_are_noticed(void)
{
    struct toy toy;
    toy_open(&toy, "");
    int status = sherd_set_learning_rate(toy.engine, 0, toy.rank ? 0.1 : 0.2);
    CHECK_FAILS(status ? status : toy_step(&toy), SHERD_ERR_MISMATCH,
                "sherd_set_learning_rate with different arguments");
    CHECK_OK(toy_free(&toy));
}

static void freeing_early_is_a_mismatch(void)
{
    for (int i = 0; i < SETUPS; i++) {
        struct toy toy;
        toy_open(&toy, setups[i]);
        if (toy.rank == 0) {
            CHECK_FAILS(toy_free(&toy), SHERD_ERR_MISMATCH, "rank 0 called sherd_free");
        } else {
            CHECK_FAILS(toy_step(&toy), SHERD_ERR_MISMATCH, "rank 0 called sherd_free");
            CHECK_OK(toy_free(&toy));
        }
    }
}

static void different_configs_are_quoted(void)
{
    struct toy toy;
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK_FAILS(toy_create(&toy, MPI_COMM_WORLD, rank == 1 ? "zero_optimization.stage=1" : ""),
                SHERD_ERR_MISMATCH,
                "rank 0 has \"zero_optimization.stage = 3\", rank 1 has \"zero_optimization.stage = 1\"");
    CHECK(toy.engine == NULL);
}

static void different_tensors_are_quoted(void)
{
    struct toy toy;
    REQUIRE_OK(toy_create(&toy, MPI_COMM_WORLD, ""));
    const int64_t shapes[2][2] = {{2, 3}, {3, 2}};
    CHECK_OK(sherd_add_unit(toy.engine, "u", NULL));
    CHECK_OK(sherd_add_tensor(toy.engine, 0, "w", SHERD_F32, 2, shapes[toy.rank == 1], 0, NULL));
    CHECK_FAILS(sherd_commit(toy.engine), SHERD_ERR_MISMATCH, "rank 1 has \"tensor 0: w, fp32 [3, 2]");
    CHECK_OK(toy_free(&toy));
}

static void a_late_rank_is_warned_about_and_awaited(void)
{
    struct toy toy;
    toy_open(&toy, "sherd.timeout=3");
    if (toy.rank == 0)
        usleep(2200000);
    CHECK_OK(toy_step(&toy));
    CHECK_EQUAL(toy_logged(&toy, "which rank 0 has not reached"), toy.rank == 1);
    toy_check_weights(&toy, 1);
    CHECK_OK(toy_free(&toy));
}

/* No call has been made that the late rank could be said to lag behind. */
static void a_rank_that_has_joined_is_warned_too(void)
{
    struct toy toy;
    toy_open(&toy, "sherd.timeout=1");
    if (toy.rank == 1)
        usleep(1200000);
    CHECK_OK(sherd_join(toy.engine));
    CHECK(toy.rank != 0 || toy_logged(&toy, "rank 0 has waited") == 1);
    CHECK_OK(toy_free(&toy));
}

static void an_absent_rank_is_named(void)
{
    struct toy toy;
    test_excuse_leaks(true); /* the others abandon their communicator */
    toy_open(&toy, "sherd.timeout=1");
    if (toy.rank != 1) {
        CHECK_FAILS(toy_step(&toy), SHERD_ERR_TIMEOUT, "rank 1 did not reach sherd_acquire");
        CHECK(toy.rank != (toy.ranks > 2 ? 2 : 0) || toy_logged(&toy, "which rank 1 has not reached") == 1);
        CHECK_OK(sherd_free(toy.engine));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (toy.rank == 1) {
        CHECK_FAILS(toy_step(&toy), SHERD_ERR_TIMEOUT, "rank 1 did not reach");
        CHECK_OK(sherd_free(toy.engine));
    }
    test_excuse_leaks(false);
    toy_open(&toy, "");
    CHECK_OK(toy_step(&toy));
    toy_check_weights(&toy, 1);
    CHECK_OK(toy_free(&toy));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(units_of_equal_size_are_not_mixed_up),
                                             TEST_CASE(gradients_in_another_order_are_not_mixed_up),
                                             TEST_CASE(a_unit_used_more_often_on_one_rank_is_named),
                                             TEST_CASE(saving_on_one_rank_alone_is_a_mismatch),
                                             TEST_CASE(a_rank_that_leaves_after_a_local_error_passes_it_on),
                                             TEST_CASE(a_rank_that_skips_the_pass_is_named),
                                             TEST_CASE(one_ranks_bad_argument_reaches_all),
                                             TEST_CASE(different_arguments_are_noticed),
                                             TEST_CASE(freeing_early_is_a_mismatch),
                                             TEST_CASE(different_configs_are_quoted),
                                             TEST_CASE(different_tensors_are_quoted),
                                             TEST_CASE(a_late_rank_is_warned_about_and_awaited),
                                             TEST_CASE(a_rank_that_has_joined_is_warned_too),
                                             TEST_CASE(an_absent_rank_is_named),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2 4", .cases = cases});
}
