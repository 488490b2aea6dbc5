/* The engine as a guest on a GPU: which one it takes, what waits for what, and when things go wrong. These
   need the emulator. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/api/engine.h"
#include "test/device/caller.h"
#include "test/engine/rig.h"

enum { RANKS = 2 };

/* A wait that should not happen ends as an error. */
#define ON_DEVICE "sherd: {device: 'cuda', timeout: 5}"

static void hold_stream(sherd_engine *engine)
{
    int before;
    sherd_cuda_calls()->selected(&before);
    sherd_cuda_calls()->select((int)statistic(engine, "gpu"));
    emulator_hold(callers_stream(engine));
    sherd_cuda_calls()->select(before);
}

/* Adds A's weights, which are on the device, to the unit's gradient. */
static void hand_in_weights(sherd_engine *engine, int vector)
{
    const void *weights;
    REQUIRE_OK(sherd_acquire(engine, A, SHERD_FORWARD));
    REQUIRE_OK(sherd_acquire(engine, vector, SHERD_BACKWARD));
    REQUIRE_OK(weights_on_device(engine, A, SHERD_F32, &weights));
    REQUIRE_OK(sherd_add_gradient(engine, vector, SHERD_F32, weights));
    REQUIRE_OK(sherd_release(engine, vector));
    REQUIRE_OK(sherd_release(engine, A));
}

/* ---- Overlap ---- */

static void the_host_runs_ahead_until_the_boundary(void)
{
    enum { MICRO_STEPS = 5 };
    for (struct job job = job_alone(SHERD_F32); next_placement(&job);) {
        if (strcmp(job.weight_tier, "nvme") == 0)
            continue; /* a file's staging is free only when the device has read it */
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 5," ON_DEVICE);
        REQUIRE_OK(sherd_init_random(engine, A, SHERD_CONSTANT, 3, 0));
        hold_stream(engine);
        for (int micro_step = 1; micro_step <= MICRO_STEPS; micro_step++) {
            hand_in_weights(engine, B);
            hand_in_weights(engine, A);
            if (micro_step == MICRO_STEPS)
                emulator_let_go();
            REQUIRE_OK(sherd_step(engine));
        }
        CHECK(field_is(engine, A, "weights", 0, 0) && field_is(engine, B, "weights", -3, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void a_gather_and_a_reduction_complete_while_the_caller_computes(void)
{
    for (int aware = 0; aware < 2; aware++) {
        struct job job = job_on(RANKS);
        job.stage = 3;
        emulator.mpi_is_aware = aware;
        sherd_engine *engine = make_pair(&job, ON_DEVICE);
        CHECK_EQUAL(statistic(engine, "cuda_aware_mpi"), aware);
        hand_in(engine, B, 1); /* teaches the order */
        step_with(engine, 1);

        REQUIRE_OK(sherd_acquire(engine, B, SHERD_FORWARD));
        hold_stream(engine);
        REQUIRE_OK(sherd_release(engine, B));
        REQUIRE_OK(sherd_acquire(engine, A, SHERD_FORWARD));
        emulator_let_go();
        REQUIRE_OK(sherd_release(engine, A));

        hand_in(engine, B, 1);
        int64_t queued = engine->reduce_scatter.queued;
        hold_stream(engine);
        for (double deadline = MPI_Wtime() + 5;
             engine->reduce_scatter.completed < queued && MPI_Wtime() < deadline;)
            REQUIRE_OK(sherd_progress(engine));
        CHECK_EQUAL(engine->reduce_scatter.completed, queued);
        emulator_let_go();
        REQUIRE_OK(sherd_step(engine));
        CHECK(field_is(engine, B, "weights", -2, 0));
        CHECK_OK(sherd_free(engine));
    }
}

/* ---- Choices ---- */

static void ranks_take_equally_near_gpus_in_turn_and_leave_the_selection(void)
{
    struct job job = job_on(RANKS);
    int selection = -1;
    sherd_cuda_calls()->select(1 - job.rank);
    sherd_engine *engine = make_pair(&job, ON_DEVICE);
    CHECK_EQUAL(statistic(engine, "gpu"), job.rank);
    hand_in_weights(engine, B);
    step_with(engine, 1);
    CHECK(sherd_cuda_calls()->selected(&selection) == 0 && selection == 1 - job.rank);
    CHECK_OK(sherd_free(engine));
    CHECK(sherd_cuda_calls()->selected(&selection) == 0 && selection == 1 - job.rank);
}

/* The first socket has GPU 0, and the second GPU 1. */
static void a_rank_takes_the_gpu_on_its_socket(void)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/test/runtime/two_sockets.xml", test_source_dir());
    setenv("HWLOC_XMLFILE", path, 1);
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_engine(&job, make_config(&job, ON_DEVICE));
    unsetenv("HWLOC_XMLFILE");
    struct sherd_topology *topology = &engine->affinity.topology;
    /* By each rank's socket. The second of two ranks on one socket goes far rather than share. */
    static const int sockets[4][RANKS] = {{0, 1}, {1, 0}, {0, 0}, {1, 1}};
    static const int gpus[4][RANKS] = {{0, 1}, {1, 0}, {0, 1}, {1, 0}};
    for (int i = 0; i < 4; i++) {
        unsigned socket = (unsigned)sockets[i][job.rank];
        sherd_topology_locate(topology,
                              hwloc_get_obj_by_type(topology->machine, HWLOC_OBJ_PACKAGE, socket)->cpuset);
        REQUIRE_OK(sherd_gpu_choose(&engine->gpu, engine->group, &engine->settings, topology));
        CHECK_EQUAL(statistic(engine, "gpu"), gpus[i][job.rank]);
    }
    CHECK_OK(sherd_free(engine));
}

static void slices_are_gpus_and_a_named_one_is_left_alone(void)
{
    struct job job = job_on(RANKS);
    emulator.gpus_are_slices = true;
    sherd_engine *engine =
        make_engine(&job, make_config(&job, "sherd: {device: 'cuda', device_memory: 4096%s}",
                                      job.rank ? ", gpu: 0" : ""));
    emulator.gpus_are_slices = false;
    CHECK_EQUAL(statistic(engine, "gpu"), 1 - job.rank);
    CHECK_EQUAL(statistic(engine, "device_budget"), 4096);
    CHECK_OK(sherd_free(engine));
}

static void the_gpu_is_the_callers_choice_until_commit(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_engine(&job, make_config(&job, ON_DEVICE));
    CHECK_FAILS(sherd_set_gpu(engine, EMULATOR_GPUS), SHERD_ERR_ARGUMENT, "GPU");
    CHECK_OK(sherd_set_gpu(engine, 1));
    add_vector(engine, "A", SHERD_F32, VECTOR_SIZE, 0);
    REQUIRE_OK(sherd_commit(engine));
    CHECK_FAILS(sherd_set_gpu(engine, 0), SHERD_ERR_STATE, "on GPU 1, and cannot move");
    step_with(engine, 2);
    CHECK(field_is(engine, A, "weights", -2, 0));
    CHECK_OK(sherd_free(engine));

    engine = make_engine(&job, make_config(&job, "sherd: {device: 'cuda', gpu: %d}", 1 - job.rank));
    CHECK_EQUAL(statistic(engine, "gpu"), 1 - job.rank);
    CHECK_OK(sherd_set_gpu(engine, job.rank));
    CHECK_EQUAL(statistic(engine, "gpu"), job.rank);
    CHECK_OK(sherd_free(engine));
    sherd_config *config = make_config(&job, "sherd: {device: 'cuda', gpu: 99}");
    CHECK_FAILS(sherd_create(job.comm, config, &engine), SHERD_ERR_CONFIG, "sherd.gpu is 99");
    sherd_config_free(config);

    engine = make_pair(&job, "");
    CHECK_EQUAL(statistic(engine, "gpu"), -1);
    CHECK_FAILS(sherd_set_gpu(engine, 0), SHERD_ERR_STATE, "sherd.device is cpu");
    CHECK_FAILS(sherd_set_stream(engine, NULL), SHERD_ERR_STATE, "sherd.device is cpu");
    CHECK_OK(sherd_free(engine));
}

/* The weights change while a read of them is still queued in the old stream, which caller.c checks. */
static void a_new_stream_continues_the_old_one(void)
{
    const void *weights;
    struct job job = job_alone(SHERD_F32);
    sherd_engine *engine = make_pair(&job, ON_DEVICE);
    REQUIRE_OK(sherd_acquire(engine, A, SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, A, SHERD_F32, &weights));
    REQUIRE_OK(sherd_release(engine, A));
    REQUIRE_OK(sherd_set_stream(engine, NULL));
    hand_in_weights(engine, B);
    REQUIRE_OK(sherd_init_random(engine, A, SHERD_CONSTANT, 2, 0));
    hand_in_weights(engine, B);
    REQUIRE_OK(sherd_step(engine));
    CHECK(field_is(engine, B, "weights", -2, 0));
    REQUIRE_OK(sherd_acquire(engine, A, SHERD_FORWARD));
    CHECK_FAILS(sherd_set_stream(engine, NULL), SHERD_ERR_STATE, "while a unit is held");
    CHECK_OK(sherd_free(engine));
}

static void messages_are_staged_unless_every_ranks_mpi_is_aware(void)
{
    struct job job = job_on(RANKS);
    for (int overridden = 0; overridden < 2; overridden++) {
        emulator.mpi_is_aware = overridden || job.rank == 0;
        sherd_engine *engine =
            make_pair(&job, overridden ? "sherd: {device: 'cuda', cuda_aware_mpi: false}" : ON_DEVICE);
        CHECK_EQUAL(statistic(engine, "cuda_aware_mpi"), 0);
        emulator.mpi_is_aware = false;
        step_with(engine, job.rank);
        CHECK(field_is(engine, A, "weights", -0.5, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void the_gpus_are_counted_without_an_engine(void)
{
    char fact[256];
    CHECK(sherd_describe(NULL, "gpus", fact, sizeof fact) == 0 && strcmp(fact, "2") == 0);
    emulator.has_no_driver = true;
    CHECK(sherd_describe(NULL, "gpus", fact, sizeof fact) == 0 &&
          strstr(fact, "0 (there is no CUDA driver") == fact);
    emulator.has_no_driver = false;
}

/* ---- Failures ---- */

static void one_rank_without_a_driver_stops_all(void)
{
    struct job job = job_on(RANKS);
    sherd_config *config = make_config(&job, ON_DEVICE);
    sherd_engine *engine;
    emulator.has_no_driver = job.rank == 1;
    CHECK_FAILS(sherd_create(job.comm, config, &engine), SHERD_ERR_UNSUPPORTED,
                "rank 1: sherd.device is cuda, but no GPU can be used here: there is no CUDA driver");
    emulator.has_no_driver = false;
    sherd_config_free(config);
}

static void a_failed_launch_stops_every_rank(void)
{
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, ON_DEVICE);
        step_with(engine, 1);
        CHECK_OK(sherd_reduce(engine));
        MPI_Barrier(job.comm);
        emulator.launches_fail = job.rank == 1;
        int status = sherd_acquire(engine, A, SHERD_BACKWARD);
        status = status ? status : sherd_release(engine, A);
        status = status ? status : sherd_step(engine);
        CHECK_FAILS(status, SHERD_ERR_DEVICE, "GPU 1 failed in or before \"launch\": the launch failed");
        CHECK_OK(sherd_free(engine));
        CHECK_EQUAL(emulator_allocated_bytes(), 0);
        emulator.launches_fail = false;
    }
}

/* A launch that is made to fail shows whether there was one. */
static void the_gpu_draws_the_weights_that_it_holds(void)
{
    for (struct job job = job_alone(SHERD_BF16); next_placement(&job);) {
        bool holds_none = strcmp(job.optimizer_tier, "none") != 0 && strcmp(job.weight_tier, "none") != 0;
        sherd_engine *engine = make_pair(&job, ON_DEVICE);
        emulator.launches_fail = true;
        CHECK_EQUAL(sherd_init_random(engine, A, SHERD_NORMAL, 1, 0), holds_none ? 0 : SHERD_ERR_DEVICE);
        CHECK_OK(sherd_free(engine));
        emulator.launches_fail = false;
    }
}

static void needs_the_emulator(void)
{
    test_skip("a real GPU cannot be held or made to fail");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_host_runs_ahead_until_the_boundary),
        TEST_CASE(a_gather_and_a_reduction_complete_while_the_caller_computes),
        TEST_CASE(ranks_take_equally_near_gpus_in_turn_and_leave_the_selection),
        TEST_CASE(a_rank_takes_the_gpu_on_its_socket),
        TEST_CASE(slices_are_gpus_and_a_named_one_is_left_alone),
        TEST_CASE(the_gpu_is_the_callers_choice_until_commit),
        TEST_CASE(a_new_stream_continues_the_old_one),
        TEST_CASE(messages_are_staged_unless_every_ranks_mpi_is_aware),
        TEST_CASE(the_gpus_are_counted_without_an_engine),
        TEST_CASE(one_rank_without_a_driver_stops_all),
        TEST_CASE(a_failed_launch_stops_every_rank),
        TEST_CASE(the_gpu_draws_the_weights_that_it_holds),
        {0},
    };
    static const struct test_case on_a_gpu[] = {TEST_CASE(needs_the_emulator), {0}};
    stop_imposing_the_device();
    return test_main(argc, argv,
                     &(struct test_program){.ranks = "2", .cases = device_is_emulated() ? cases : on_a_gpu});
}
