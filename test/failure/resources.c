/* Memory and drives that fail, or are forbidden, on one rank. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "test/failure/faults.h"
#include "test/failure/toy.h"

enum { VICTIM = 1 };

static bool is_victim(void)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank == VICTIM;
}

static long victims(long value)
{
    MPI_Bcast(&value, 1, MPI_LONG, VICTIM, MPI_COMM_WORLD);
    return value;
}

static bool has_io_uring(void)
{
    char io[256];
    REQUIRE_OK(sherd_describe(NULL, "io", io, sizeof io));
    if (strcmp(io, "io_uring") != 0)
        test_skip("io_uring is unavailable here");
    return strcmp(io, "io_uring") == 0;
}

static void a_steady_step_allocates_nothing(void)
{
    static const char *const setups[] = {"zero_optimization.stage=0 gradient_accumulation_steps=2",
                                         "zero_optimization.stage=1 gradient_accumulation_steps=2 nvme",
                                         "zero_optimization.stage=2 communication_data_type=bf16", "cpu",
                                         "nvme sherd.threads=2"};
    for (size_t i = 0; i < sizeof setups / sizeof *setups; i++) {
        struct toy toy;
        faults.allocations = 0;
        toy_open(&toy, setups[i]);
        CHECK(faults.allocations > 0);
        for (int step = 0; step < 12; step++) {
            if (step == 4)
                faults.allocations = 0;
            CHECK_OK(toy_step(&toy));
        }
        CHECK_EQUAL(faults.allocations, 0);
        CHECK_OK(toy_free(&toy));
    }
}

static void every_failed_allocation_in_commit_reaches_all_ranks(void)
{
    int failures = 0;
    for (long number = 1, made = 1; number <= made; number++) {
        struct toy toy;
        test_context("allocation %ld", number);
        REQUIRE_OK(toy_create(&toy, MPI_COMM_WORLD, "nvme"));
        faults = (struct faults){.failing_allocation = is_victim() ? number : 0};
        int status = toy_commit(&toy);
        made = victims(faults.allocations) + (status != 0);
        faults.failing_allocation = 0;
        if (status) {
            CHECK_FAILS(status, SHERD_ERR_MEMORY, "rank 1: ");
            failures++;
        } else { /* there was a way round it */
            CHECK_OK(toy_step(&toy));
            toy_check_weights(&toy, 1);
        }
        CHECK_OK(toy_free(&toy));
    }
    CHECK(failures > 30);
}

static void expect_one_notice(struct faults injected, const char *settings, const char *words)
{
    struct toy toy;
    faults = is_victim() ? injected : (struct faults){0};
    toy_open(&toy, settings);
    for (int step = 0; step < 3; step++)
        CHECK_OK(toy_step(&toy));
    toy_check_weights(&toy, 3);
    CHECK_EQUAL(toy_logged(&toy, words), toy.rank == 0);
    CHECK_OK(toy_free(&toy));
    faults = (struct faults){0};
}

static void forbidden_io_uring_falls_back_with_one_notice(void)
{
    const int errors[] = {EPERM, ENOSYS, ENOMEM};
    for (int i = 0; i < 3; i++)
        expect_one_notice((struct faults){.ring_error = errors[i]}, "nvme", "pread and pwrite");
}

static void refused_direct_io_falls_back_with_one_notice(void)
{
    expect_one_notice((struct faults){.no_direct_io = true}, "nvme", "no direct I/O");
}

static void a_refused_pin_falls_back_with_one_notice(void)
{
    expect_one_notice((struct faults){.pin_error = EPERM}, "cpu", "cannot be pinned");
}

static void pin_memory_decides_what_is_pinned(void)
{
    struct toy toy;
    faults = (struct faults){0};
    toy_open(&toy, "nvme zero_optimization.offload_optimizer.pin_memory=false "
                   "zero_optimization.offload_param.pin_memory=false");
    CHECK_EQUAL(faults.pins, 0);
    CHECK_EQUAL(toy_stat(&toy, "pinned_bytes"), 0);
    CHECK_OK(toy_free(&toy));
    toy_open(&toy, "cpu");
    CHECK(faults.pins > 0);
    CHECK_OK(toy_free(&toy));
}

static void short_and_interrupted_transfers_are_resumed(void)
{
    if (!has_io_uring())
        return;
    struct toy toy;
    faults = (struct faults){.short_transfers = true, .failing_completion = 9, .completion_error = EAGAIN};
    toy_open(&toy, "nvme");
    for (int step = 0; step < 3; step++)
        CHECK_OK(toy_step(&toy));
    toy_check_weights(&toy, 3);
    CHECK_OK(toy_free(&toy));
    faults = (struct faults){0};
}

static void a_full_drive_is_found_at_commit(void)
{
    struct toy toy;
    faults = (struct faults){.reserve_error = is_victim() ? ENOSPC : 0};
    REQUIRE_OK(toy_create(&toy, MPI_COMM_WORLD, "nvme"));
    CHECK_FAILS(toy_commit(&toy), SHERD_ERR_IO, "No space left on device");
    CHECK(strstr(sherd_last_error(), test_scratch_dir()) && strstr(sherd_last_error(), "rank 1"));
    CHECK_OK(toy_free(&toy));
    faults = (struct faults){0};
}

static void a_failing_drive_reaches_all_ranks_with_path_and_cause(void)
{
    if (!has_io_uring())
        return;
    const int errors[] = {EIO, ENOSPC, 0};
    long per_step = 1;
    for (long number = 0; number <= per_step; number += 1 + number / 8) {
        struct toy toy;
        int error = errors[number % 3];
        faults = (struct faults){.completion_error = error};
        toy_open(&toy, "nvme");
        test_context("completion %ld", number);
        faults.completions = 0;
        faults.failing_completion = is_victim() ? number : 0;
        int status = toy_step(&toy);
        if (number == 0) {
            toy_check_weights(&toy, 1);
            per_step = victims(faults.completions);
        } else {
            for (int step = 0; step < 2 && !status; step++)
                status = toy_step(&toy);
            CHECK_FAILS(status, SHERD_ERR_IO, strerror(error ? error : ENODATA));
            CHECK(strstr(sherd_last_error(), test_scratch_dir()) && strstr(sherd_last_error(), "rank 1"));
            CHECK_FAILS(sherd_read(toy.engine, 0, "weights", 0, 1, SHERD_F32, &(float){0}), SHERD_ERR_IO,
                        "rank 1");
        }
        CHECK_OK(toy_free(&toy));
    }
    CHECK(per_step > 50);
    faults = (struct faults){0};
}

static int spoil_one_tensor(void *context, int tensor, int64_t first, int64_t count, int type, void *weights,
                            const void *gradient, void *const *states, double rate, double decay,
                            int64_t update)
{
    (void)context, (void)first, (void)type, (void)gradient, (void)states, (void)rate, (void)decay;
    if (update == 2)
        memset(weights, 0, (size_t)count * sizeof(float));
    return update == 2 && tensor == 1 && is_victim();
}

/* The other ranks finish the update, and go on to save at once. */
static void a_half_updated_state_cannot_be_saved(void)
{
    struct toy toy;
    char dir[4096];
    snprintf(dir, sizeof dir, "%s/half", test_scratch_dir());
    REQUIRE_OK(toy_create(&toy, MPI_COMM_WORLD, ""));
    REQUIRE_OK(sherd_set_update_rule(toy.engine, spoil_one_tensor, NULL));
    REQUIRE_OK(toy_commit(&toy));
    CHECK_OK(toy_step(&toy));
    CHECK_OK(sherd_save(toy.engine, dir, NULL, 0));
    CHECK(toy_step(&toy) == SHERD_ERR_CALLBACK || !is_victim());
    CHECK_FAILS(sherd_save(toy.engine, dir, NULL, 0), SHERD_ERR_CALLBACK, "rank 1: the update rule");
    CHECK_FAILS(sherd_export_weights(toy.engine, dir, SHERD_F32, 0), SHERD_ERR_CALLBACK, "rank 1");
    CHECK_OK(toy_free(&toy));
    toy_open(&toy, "");
    CHECK_OK(sherd_load(toy.engine, dir, NULL, SHERD_LOAD_WEIGHTS_ONLY));
    toy_check_weights(&toy, 0);
    CHECK_OK(toy_free(&toy));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(a_steady_step_allocates_nothing),
                                             TEST_CASE(every_failed_allocation_in_commit_reaches_all_ranks),
                                             TEST_CASE(forbidden_io_uring_falls_back_with_one_notice),
                                             TEST_CASE(refused_direct_io_falls_back_with_one_notice),
                                             TEST_CASE(a_refused_pin_falls_back_with_one_notice),
                                             TEST_CASE(pin_memory_decides_what_is_pinned),
                                             TEST_CASE(short_and_interrupted_transfers_are_resumed),
                                             TEST_CASE(a_full_drive_is_found_at_commit),
                                             TEST_CASE(a_failing_drive_reaches_all_ranks_with_path_and_cause),
                                             TEST_CASE(a_half_updated_state_cannot_be_saved),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
