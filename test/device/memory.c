/* What goes where with a device, what it costs, and giving it back. */
#include <stdio.h>
#include <string.h>

#include "lib/api/engine.h"
#include "test/device/caller.h"
#include "test/device/dealer.h"
#include "test/engine/twin.h"

enum { RANKS = 2, LAYERS = 8, SIZE = 1 << 16, LAYER_BYTES = 4 * SIZE };

#define ON_DEVICE "sherd: {device: 'cuda', cuda_aware_mpi: false}"
#define ADAM      "optimizer: {type: 'Adam', params: {lr: 1}},"

static struct job job_at(int stage, const char *optimizer_tier, const char *weight_tier)
{
    struct job job = job_on(RANKS);
    job.stage = stage;
    job.optimizer_tier = optimizer_tier;
    job.weight_tier = weight_tier;
    return job;
}

/* Uncommitted, and on a GPU that the ranks share. */
static sherd_engine *make_layers(const struct job *job, sherd_config *consumed)
{
    sherd_engine *engine = make_engine(job, consumed);
    REQUIRE_OK(sherd_set_gpu(engine, 0));
    for (int layer = 0; layer < LAYERS; layer++)
        add_vector(engine, (char[]){(char)('a' + layer), '\0'}, SHERD_WORKING, SIZE, 0);
    return engine;
}

/* A constant gradient moves Adam by its rate. */
static void train_and_check(sherd_engine *engine)
{
    for (int step = 0; step < 2; step++) {
        for (int layer = LAYERS - 1; layer >= 0; layer--)
            hand_in(engine, layer, 1);
        REQUIRE_OK(sherd_step(engine));
    }
    CHECK(field_is(engine, 0, "weights", -2, 1e-4) && field_is(engine, LAYERS - 1, "weights", -2, 1e-4));
}

static void the_plan_is_what_is_allocated(void)
{
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        sherd_engine *engine = make_layers(&job, make_config(&job, ADAM ON_DEVICE));
        REQUIRE_OK(sherd_commit(engine));
        train_and_check(engine);
        CHECK_EQUAL(statistic(engine, "device_bytes_peak"), statistic(engine, "planned_device_bytes"));
        CHECK_EQUAL(statistic(engine, "pinned_bytes_peak"), statistic(engine, "planned_pinned_bytes"));
        CHECK(statistic(engine, "host_bytes_peak") <= statistic(engine, "planned_host_bytes"));
        if (device_is_emulated()) /* an empty region takes a byte */
            CHECK_NEAR(emulator_allocated_bytes(), statistic(engine, "device_bytes"), 8);
        CHECK_OK(sherd_free(engine));
        CHECK_EQUAL(emulator_allocated_bytes(), 0);
    }
}

/* A layer that is offloaded takes its shard of the gradient and of two moments along. */
static void the_ratio_is_the_share_that_leaves(void)
{
    static const struct {
        double ratio;
        int leaving;
    } choices[] = {{0.125, 1}, {0.3, 3}, {0.5, 4}, {1, LAYERS}};
    struct job job = job_at(2, "cpu", "none");
    double all_but_one = 0;
    for (int i = 0; i < COUNT_OF(choices); i++) {
        sherd_engine *engine = make_layers(
            &job, make_config(&job, ADAM "zero_optimization: {offload_optimizer: {ratio: %g}}," ON_DEVICE,
                              choices[i].ratio));
        REQUIRE_OK(sherd_commit(engine));
        all_but_one = i == 0 ? statistic(engine, "device_bytes") : all_but_one;
        CHECK_EQUAL(all_but_one - statistic(engine, "device_bytes"),
                    (choices[i].leaving - 1) * 3.0 * LAYER_BYTES / RANKS);
        CHECK_EQUAL(logged("optimizer partly on the GPU"), job.rank == 0 && choices[i].ratio < 1);
        train_and_check(engine);
        CHECK_OK(sherd_free(engine));
    }
}

static sherd_engine *make_within(const struct job *job, double bytes)
{
    sherd_config *config = make_bare_config();
    char text[512];
    snprintf(text, sizeof text,
             ADAM
             "gradient_clipping: 0, zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0,"
             "sub_group_size: 4096}, sherd: {device: 'cuda', cuda_aware_mpi: false, device_memory: %.0f}",
             bytes);
    test_context("%s", text);
    REQUIRE_OK(sherd_config_read_string(config, text));
    return make_layers(job, config);
}

static void a_budget_sends_to_the_host_what_does_not_fit(void)
{
    struct job job = job_on(RANKS);
    double pinned_before = 0;
    for (int layers = 64; layers >= 12; layers -= 13) {
        double budget = (double)layers * LAYER_BYTES;
        sherd_engine *engine = make_within(&job, budget);
        REQUIRE_OK(sherd_commit(engine));
        train_and_check(engine);
        CHECK(RANKS * statistic(engine, "device_bytes_peak") <= budget);
        CHECK(statistic(engine, "pinned_bytes") >= pinned_before);
        CHECK_EQUAL(logged("weights on the GPU, optimizer on the GPU"), job.rank == 0 && layers == 64);
        pinned_before = statistic(engine, "pinned_bytes");
        CHECK_OK(sherd_free(engine));
    }
    sherd_engine *engine = make_within(&job, LAYER_BYTES);
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY,
                "of GPU memory for 2 ranks, but sherd.device_memory is 0.2 MiB");
    CHECK_OK(sherd_free(engine));
}

static void holding_more_than_the_budget_allows_is_an_error(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_within(&job, 12.0 * LAYER_BYTES);
    REQUIRE_OK(sherd_commit(engine));
    CHECK_FAILS(sherd_begin_gather(engine, SHERD_NO_EDITOR), SHERD_ERR_MEMORY, "sherd.device_memory");
    CHECK_OK(sherd_free(engine));
}

/* Staging for the sums alone takes four tiles of this layer, and so does all that the default plan stages. */
static void by_default_the_gpu_helps_in_the_room_that_it_had(void)
{
    enum { LARGE = 3 << 19 };
    struct job job = job_alone(SHERD_BF16);
    job.stage = 2;
    job.optimizer_tier = "cpu";
    double bytes[2];
    deal_tiles(1);
    for (int helps = 0; helps < 2; helps++) {
        deal_gpu_extras(helps ? -1 : 0);
        sherd_engine *engine = make_engine(
            &job, make_config(&job, ADAM "zero_optimization: {sub_group_size: 1e9, reduce_bucket_size: 5e8,"
                                         " offload_optimizer: {buffer_count: 4}}," ON_DEVICE));
        add_vector(engine, "large", SHERD_WORKING, LARGE, 0);
        REQUIRE_OK(sherd_commit(engine));
        bytes[helps] = statistic(engine, "device_bytes");
        if (helps && job.rank == 0) {
            step_with(engine, 1);
            CHECK(field_is(engine, A, "weights", -1, 1e-6));
            CHECK(statistic(engine, "gpu_update_blocks") > 0 && statistic(engine, "host_update_blocks") > 0);
        }
        CHECK_OK(sherd_free(engine));
    }
    deal_tiles(0);
    CHECK(bytes[1] <= bytes[0]);
}

/* The weights are on the host and there is no master, so the sums alone would make too small a slot. */
static void staging_has_room_for_a_state_that_is_wider_than_the_sums(void)
{
    struct job job = job_at(3, "none", "cpu");
    sherd_engine *engine =
        make_layers(&job, make_config(&job, ADAM "data_types: {grad_accum_dtype: 'bf16'}, zero_optimization:"
                                                 " {sub_group_size: 8192}," ON_DEVICE));
    REQUIRE_OK(sherd_commit(engine));
    train_and_check(engine);
    CHECK(field_is(engine, 0, "exp_avg", 0.19, 1e-6));
    CHECK_OK(sherd_free(engine));
}

/* A dry run for four large layers. */
static sherd_engine *plan_layers(const struct job *job, const char *sherd)
{
    sherd_config *config =
        make_config(job,
                    ADAM "zero_optimization: {sub_group_size: 65536, offload_param: {buffer_count: 3}},"
                         "sherd: {device: 'cuda', cuda_aware_mpi: false, %s}",
                    sherd);
    sherd_engine *engine;
    REQUIRE_OK(sherd_create_dry(config, job->rank, RANKS, 1, &engine));
    sherd_config_free(config);
    for (int layer = 0; layer < 4; layer++)
        add_vector(engine, (char[]){(char)('a' + layer), '\0'}, SHERD_WORKING, 30000000, 0);
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

/* Each of the buffers holds a tile of the weights on the GPU, and one of the sum too on the host. */
static void both_processors_stage_a_drives_weights_within_the_buffer_count(void)
{
    enum { BUFFERS = 3, TILE_BYTES = 4 * 65536 };
    struct job job = job_at(3, "none", "nvme");
    sherd_engine *engine = plan_layers(&job, "");
    const struct sherd_stream_plan *host = &engine->plan.streams[SHERD_STREAM_UPDATE],
                                   *gpu = &engine->plan.streams[SHERD_STREAM_GPU_UPDATE];
    CHECK(host->slots * host->slot_bytes + gpu->slots * gpu->slot_bytes <= INT64_C(2) * BUFFERS * TILE_BYTES);
    CHECK_EQUAL(gpu->slots * gpu->device_slot_bytes, (int64_t)BUFFERS * TILE_BYTES);
    CHECK_OK(sherd_free(engine));
}

/* Shared memory comes in huge pages, and so takes a little more. */
static void weights_are_shared_only_if_the_budget_has_room_for_it(void)
{
    struct job job = job_at(3, "none", "cpu");
    sherd_engine *apart = plan_layers(&job, "shared_memory: false"), *sharing = plan_layers(&job, "");
    double least = statistic(apart, "planned_host_bytes");
    CHECK(statistic(sharing, "sharing_ranks") == RANKS && statistic(sharing, "planned_host_bytes") > least);
    char budget[64];
    snprintf(budget, sizeof budget, "host_memory: %.0f", RANKS * least);
    sherd_engine *tight = plan_layers(&job, budget);
    CHECK_EQUAL(statistic(tight, "sharing_ranks"), 1);
    CHECK_OK(sherd_free(apart));
    CHECK_OK(sherd_free(sharing));
    CHECK_OK(sherd_free(tight));
}

struct use {
    double bytes, gathers;
};

static struct use train_with_cache(double share, const char *bounds)
{
    struct job job = job_at(3, "cpu", "cpu");
    sherd_engine *engine = make_layers(
        &job, make_config(&job,
                          ADAM "zero_optimization: {%s}, sherd: {device: 'cuda', cuda_aware_mpi: false,"
                               " device_memory: %d, device_cache: %g}",
                          bounds, 64 * LAYER_BYTES, share));
    REQUIRE_OK(sherd_commit(engine));
    for (int layer = 0; layer < LAYERS; layer++) {
        REQUIRE_OK(sherd_acquire(engine, layer, SHERD_FORWARD));
        REQUIRE_OK(sherd_release(engine, layer));
    }
    train_and_check(engine);
    struct use use = {statistic(engine, "device_bytes_peak"), statistic(engine, "gathers")};
    CHECK_EQUAL(use.bytes, statistic(engine, "planned_device_bytes"));
    CHECK_OK(sherd_free(engine));
    return use;
}

static void the_cache_takes_its_share_of_what_is_spare(void)
{
    struct use bare = train_with_cache(0, ""), before = bare;
    double spare = 64.0 * LAYER_BYTES / RANKS - bare.bytes;
    for (int eighths = 1; eighths <= 4; eighths *= 2) {
        struct use use = train_with_cache(eighths / 8.0, "");
        CHECK(use.bytes > before.bytes && use.bytes <= bare.bytes + spare * eighths / 8);
        before = use;
    }
    CHECK(before.gathers < bare.gathers);
    CHECK_EQUAL(train_with_cache(1, "stage3_max_live_parameters: 1").gathers,
                train_with_cache(0, "stage3_max_live_parameters: 1").gathers);
    CHECK_EQUAL(train_with_cache(1, "stage3_max_reuse_distance: 0").gathers,
                train_with_cache(0, "stage3_max_reuse_distance: 0").gathers);
}

static void pause_training(sherd_engine *engine)
{
    double held = statistic(engine, "device_bytes");
    REQUIRE_OK(sherd_suspend(engine));
    CHECK_EQUAL(statistic(engine, "device_bytes") + (double)emulator_allocated_bytes(), 0);
    REQUIRE_OK(sherd_resume(engine));
    CHECK(statistic(engine, "device_bytes") > 0 && statistic(engine, "device_bytes") <= held);
}

static void suspending_empties_the_device(void)
{
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        job.type = job.visited % 2 ? SHERD_F32 : SHERD_BF16;
        emulator.mpi_is_aware = device_is_emulated() && job.visited % 3 == 0;
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 2,
                                     emulator.mpi_is_aware ? "sherd: {device: 'cuda'}" : ON_DEVICE);
        twin_train(&twin, 2);
        pause_training(twin.engine); /* with the update under way */
        twin_train(&twin, 1);
        twin_backward(&twin, 1);
        pause_training(twin.engine); /* inside a micro-step */
        twin_step(&twin);
        twin_train(&twin, 2);
        twin_close(&twin);
    }
}

static void a_full_device_refuses_a_plan_and_delays_a_resume(void)
{
    if (!device_is_emulated()) {
        test_skip("it would fill a real GPU");
        return;
    }
    struct job job = job_on(RANKS);
    int64_t capacity = emulator.capacity;
    sherd_engine *engine = make_within(&job, 0);
    emulator.capacity = job.rank == 1 ? LAYER_BYTES : capacity;
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY, "what is free there is 0.2 MiB");
    CHECK_OK(sherd_free(engine));

    emulator.capacity = capacity;
    engine = make_within(&job, 0);
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_init_random(engine, 1, SHERD_CONSTANT, 5, 0));
    int64_t needed = emulator_allocated_bytes();
    REQUIRE_OK(sherd_suspend(engine));
    emulator.capacity = job.rank == 1 ? needed - 1 : capacity;
    CHECK_FAILS(sherd_resume(engine), SHERD_ERR_MEMORY, "rank 1: cannot allocate");
    CHECK_EQUAL(emulator_allocated_bytes(), 0);
    emulator.capacity = capacity;
    REQUIRE_OK(sherd_resume(engine));
    CHECK(field_is(engine, 1, "weights", 5, 0));
    train_and_check(engine);
    CHECK_OK(sherd_free(engine));
}

static void a_dry_run_plans_for_a_gpu_without_one(void)
{
    struct job job = job_at(3, "cpu", "none");
    sherd_config *config = make_config(&job, ADAM ON_DEVICE);
    sherd_engine *dry;
    emulator.has_no_driver = true;
    REQUIRE_OK(sherd_create_dry(config, job.rank, RANKS, 1, &dry));
    emulator.has_no_driver = false;
    sherd_engine *real = make_layers(&job, config);
    for (int layer = 0; layer < LAYERS; layer++)
        add_vector(dry, (char[]){(char)('a' + layer), '\0'}, SHERD_WORKING, SIZE, 0);
    REQUIRE_OK(sherd_commit(dry));
    REQUIRE_OK(sherd_commit(real));
    CHECK_EQUAL(statistic(dry, "planned_device_bytes"), statistic(real, "device_bytes"));
    CHECK_OK(sherd_free(dry));
    CHECK_OK(sherd_free(real));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_plan_is_what_is_allocated),
        TEST_CASE(the_ratio_is_the_share_that_leaves),
        TEST_CASE(a_budget_sends_to_the_host_what_does_not_fit),
        TEST_CASE(holding_more_than_the_budget_allows_is_an_error),
        TEST_CASE(by_default_the_gpu_helps_in_the_room_that_it_had),
        TEST_CASE(staging_has_room_for_a_state_that_is_wider_than_the_sums),
        TEST_CASE(both_processors_stage_a_drives_weights_within_the_buffer_count),
        TEST_CASE(weights_are_shared_only_if_the_budget_has_room_for_it),
        TEST_CASE(the_cache_takes_its_share_of_what_is_spare),
        TEST_CASE(suspending_empties_the_device),
        TEST_CASE(a_full_device_refuses_a_plan_and_delays_a_resume),
        TEST_CASE(a_dry_run_plans_for_a_gpu_without_one),
        {0},
    };
    stop_imposing_the_device();
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
