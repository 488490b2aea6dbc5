/* Giving memory back between phases of training. */
#include <errno.h>
#include <unistd.h>

#include "test/failure/faults.h"
#include "test/offload/support.h"

static void pause_training(sherd_engine *engine)
{
    REQUIRE_OK(sherd_suspend(engine));
    CHECK_EQUAL(statistic(engine, "host_bytes"), 0);
    REQUIRE_OK(sherd_resume(engine));
}

static void training_goes_on_from_wherever_it_was_suspended(void)
{
    for (struct job job = sharded_job("none"); next_placement(&job);) {
        job.type = job.visited % 2 ? SHERD_F32 : SHERD_BF16;
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 2, "");
        twin_train(&twin, 2);
        pause_training(twin.engine); /* with the update under way */
        twin_train(&twin, 1);
        pause_training(twin.engine); /* between micro-steps */
        twin_forward(&twin);
        REQUIRE_OK(sherd_defer_reduction(twin.engine, job.visited % 3 == 0));
        twin_backward(&twin, 1);
        pause_training(twin.engine); /* inside one */
        twin_backward(&twin, 0);
        twin_step(&twin);
        twin_train(&twin, 2);
        twin_close(&twin);
    }
}

static double resident_bytes(void)
{
    MPI_Barrier(MPI_COMM_WORLD); /* a neighbour's pages count here too */
    return process_bytes("RssAnon") + process_bytes("RssShmem");
}

static void the_kernel_gets_the_memory_back(void)
{
    enum { LAYERS = 8, SIZE = 1 << 19 };
    static const char *const tiers[] = {"none", "cpu", "nvme"};
    for (int i = 0; i < COUNT_OF(tiers); i++) {
        struct job job = sharded_job(tiers[i]);
        sherd_engine *engine = make_engine(&job, make_config(&job, WITH_ADAMW DEFAULT_BUFFERS));
        add_layers(engine, LAYERS, SIZE);
        REQUIRE_OK(sherd_commit(engine));
        for (int step = 0; step < 2; step++)
            step_through(engine, LAYERS, 1);
        settle(engine);
        double held = statistic(engine, "host_bytes"), nvme = statistic(engine, "nvme_bytes");
        double pinned = statistic(engine, "pinned_bytes"), resident = resident_bytes();

        REQUIRE_OK(sherd_suspend(engine));
        CHECK(resident - resident_bytes() > 0.9 * held);
        CHECK_EQUAL(process_bytes("VmLck"), 0);
        CHECK_EQUAL(statistic(engine, "pinned_bytes"), 0);

        REQUIRE_OK(sherd_resume(engine));
        CHECK_EQUAL(statistic(engine, "host_bytes"), held);
        CHECK_EQUAL(statistic(engine, "pinned_bytes"), pinned);
        CHECK_EQUAL(files_open_in(getpid(), test_scratch_dir()).bytes, nvme);
        step_through(engine, LAYERS, 1);
        field_is(engine, LAYERS - 1, "weights", -3, 1e-4); /* a constant gradient moves Adam by its rate */
        CHECK_OK(sherd_free(engine));
    }
}

static void without_an_nvme_path_only_buffers_go(void)
{
    struct job job = sharded_job("none");
    sherd_config *config = make_bare_config();
    REQUIRE_OK(sherd_config_read_string(config, "zero_optimization: {stage: 3}, gradient_clipping: 0,"
                                                "optimizer: {type: 'SGD', params: {lr: 1}}"));
    sherd_engine *engine = make_engine(&job, config);
    add_layers(engine, 3, 200000);
    REQUIRE_OK(sherd_commit(engine));
    step_through(engine, 3, 1);
    double held = statistic(engine, "host_bytes");
    REQUIRE_OK(sherd_suspend(engine));
    CHECK_EQUAL(statistic(engine, "host_bytes"), held - statistic(engine, "planned_buffer_bytes"));
    REQUIRE_OK(sherd_resume(engine));
    step_through(engine, 3, 2);
    field_is(engine, 2, "weights", -3, 0);
    CHECK_OK(sherd_free(engine));
}

static void a_full_drive_on_one_rank_changes_nothing(void)
{
    struct job job = sharded_job("none");
    struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 2, "");
    twin_train(&twin, 3);
    faults.reserve_error = job.rank == 1 ? ENOSPC : 0;
    CHECK_FAILS(sherd_suspend(twin.engine), SHERD_ERR_IO, "No space left on device");
    faults.reserve_error = 0;
    CHECK_EQUAL(statistic(twin.engine, "nvme_bytes"), 0);
    twin_train(&twin, 1);
    pause_training(twin.engine);
    twin_close(&twin);
}

static void calls_out_of_turn_are_refused(void)
{
    struct job job = sharded_job("cpu");
    sherd_engine *engine = make_pair(&job, "");
    CHECK_FAILS(sherd_resume(engine), SHERD_ERR_STATE, "not suspended");
    REQUIRE_OK(sherd_acquire(engine, A, SHERD_FORWARD));
    CHECK_FAILS(sherd_suspend(engine), SHERD_ERR_STATE, "sherd_suspend");
    REQUIRE_OK(sherd_release(engine, A));

    REQUIRE_OK(sherd_suspend(engine));
    CHECK_FAILS(sherd_suspend(engine), SHERD_ERR_STATE, "suspended");
    CHECK_FAILS(sherd_acquire(engine, A, SHERD_FORWARD), SHERD_ERR_STATE, "suspended");
    CHECK_FAILS(sherd_prefetch(engine, A), SHERD_ERR_STATE, "suspended");
    CHECK_FAILS(sherd_step(engine), SHERD_ERR_STATE, "suspended");
    CHECK_FAILS(sherd_begin_gather(engine, SHERD_NO_EDITOR), SHERD_ERR_STATE, "suspended");
    CHECK_FAILS(sherd_read(engine, A, "weights", 0, 1, SHERD_F64, &(double){0}), SHERD_ERR_STATE,
                "suspended");
    CHECK_FAILS(sherd_init_random(engine, A, SHERD_NORMAL, 1, 1), SHERD_ERR_STATE, "suspended");
    CHECK_FAILS(sherd_save(engine, scratch_path("saved"), NULL, 0), SHERD_ERR_STATE, "suspended");
    CHECK_OK(sherd_free(engine));
    CHECK_EQUAL(files_open_in(getpid(), test_scratch_dir()).count, 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(training_goes_on_from_wherever_it_was_suspended),
                                             TEST_CASE(the_kernel_gets_the_memory_back),
                                             TEST_CASE(without_an_nvme_path_only_buffers_go),
                                             TEST_CASE(a_full_drive_on_one_rank_changes_nothing),
                                             TEST_CASE(calls_out_of_turn_are_refused),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
