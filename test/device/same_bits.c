/* A device changes no bit of what the CPU computes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/device/caller.h"
#include "test/engine/digest.h"

#define LARGE_BUCKETS                                                                                        \
    "zero_optimization: {sub_group_size: 1e9, reduce_bucket_size: 5e8, allgather_bucket_size: 5e8},"

static struct job job_of_all(int type)
{
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    return job_in(type, ranks);
}

/* The emulator can stand for either kind of MPI; a real one is used directly only on request. */
static bool may_be_direct(void)
{
    return device_is_emulated() || getenv("TEST_DIRECT");
}

static void check_that_the_device_ran(sherd_engine *engine)
{
    CHECK(statistic(engine, "device_bytes") > 0);
    CHECK_EQUAL(statistic(engine, "cuda_aware_mpi"), emulator.mpi_is_aware);
}

static void compare(const struct job *job, struct workload workload, const char *config, int variant)
{
    char on_device[1024];
    emulator.mpi_is_aware = variant % 2 && may_be_direct();
    snprintf(on_device, sizeof on_device, "%s sherd: {device: 'cuda', cuda_aware_mpi: %s}", config,
             emulator.mpi_is_aware ? "true" : "false");
    uint64_t expected = train_and_digest(job, workload, config, NULL);
    CHECK(train_and_digest(job, workload, on_device, check_that_the_device_ran) == expected);
}

static void every_optimizer_in_every_precision(void)
{
    for (int variant = 0; variant < 4 * OPTIMIZERS; variant++) {
        struct job job = job_of_all(SHERD_F64 + variant % 4);
        job.stage = variant / 3 % 4;
        struct workload workload = {(enum optimizer)(variant / 4), .micro_batches = 4, .largest = 7919,
                                    .tails = true};
        compare(&job, workload, LARGE_BUCKETS, variant / 4);
    }
}

static void every_placement(void)
{
    for (int round = 0; round < 2; round++) {
        for (struct job job = job_of_all(SHERD_F32); next_placement(&job);) {
            job.type = SHERD_F64 + (job.visited + round) % 4;
            struct workload workload = {job.visited % 3 == round ? LAMB : ADAMW, .micro_batches = 4,
                                        .largest = 11003};
            compare(&job, workload, "", round);
        }
    }
}

static void a_split_update_and_pageable_memory(void)
{
    static const char *const configs[] = {"zero_optimization: {offload_optimizer: {ratio: 0.25}},",
                                          "zero_optimization: {offload_optimizer: {pin_memory: false, "
                                          "buffer_count: 1}, offload_param: {pin_memory: false}},"};
    for (int variant = 0; variant < 8; variant++) {
        struct job job = job_of_all(variant % 2 ? SHERD_BF16 : SHERD_F32);
        job.stage = 3;
        job.optimizer_tier = job.weight_tier = variant / 2 % 2 ? "nvme" : "cpu";
        struct workload workload = {variant % 3 ? ADAMW : LAMB, .micro_batches = 4, .largest = 5003};
        compare(&job, workload, configs[variant / 4], variant);
    }
}

static void narrow_sums_and_messages(void)
{
    static const char *const configs[] = {"data_types: {grad_accum_dtype: 'bf16'},",
                                          "communication_data_type: 'fp16',",
                                          "communication_data_type: 'bf16',"};
    for (int variant = 0; variant < 4 * COUNT_OF(configs); variant++) {
        struct job job = job_of_all(SHERD_F64 + variant % 4);
        job.stage = 1 + variant % 2;
        compare(&job, (struct workload){ADAMW, .micro_batches = 4, .largest = 5003}, configs[variant / 4],
                variant);
    }
}

static void state_in_bf16(void)
{
    for (int optimizer = 0; optimizer < OPTIMIZERS; optimizer++) {
        struct job job = job_of_all(SHERD_BF16);
        job.stage = 3;
        job.weight_tier = optimizer % 2 ? "cpu" : "none";
        compare(&job, (struct workload){(enum optimizer)optimizer, .micro_batches = 2, .largest = 5003},
                "bf16: {bf16_master_weights_and_grads: true, bf16_optimizer_states: true},", optimizer);
    }
}

enum { DRAWN = 7001, DISTRIBUTIONS = 3 };

/* Sets the master and the working weights of a tensor for each distribution. The first is split. */
static void draw(const struct job *job, const char *device, double values[DISTRIBUTIONS][2][DRAWN])
{
    sherd_engine *engine = make_engine(job, make_config(job, "sherd: {device: '%s'}", device));
    REQUIRE_OK(sherd_add_unit(engine, "first", NULL));
    REQUIRE_OK(sherd_add_unit(engine, "second", NULL));
    for (int tensor = 0; tensor < DISTRIBUTIONS; tensor++)
        REQUIRE_OK(sherd_add_tensor(
            engine, 0, &"abc" [tensor], SHERD_WORKING, 1, &(int64_t) { DRAWN },
            tensor == 1 ? SHERD_FROZEN : 0, NULL));
    REQUIRE_OK(sherd_split_tensor(engine, 0, 2, (int[]){0, 1}, (int64_t[]){0, 2503}));
    REQUIRE_OK(sherd_commit(engine));
    for (int tensor = DISTRIBUTIONS - 1; tensor >= 0; tensor--)
        REQUIRE_OK(sherd_init_random(engine, tensor, SHERD_NORMAL + tensor, 0.7, 11));
    for (int tensor = 0; tensor < DISTRIBUTIONS; tensor++) {
        for (int piece = 0; piece <= (tensor == 0); piece++) {
            const void *working;
            int64_t first, count;
            REQUIRE_OK(sherd_piece_info(engine, tensor, piece, NULL, &first, &count));
            REQUIRE_OK(sherd_acquire(engine, piece, SHERD_FORWARD));
            REQUIRE_OK(sherd_piece_weights(engine, tensor, piece, job->type, &working));
            for (int64_t i = 0; i < count; i++)
                values[tensor][1][first + i] = element(working, job->type, i);
            REQUIRE_OK(sherd_release(engine, piece));
        }
        REQUIRE_OK(sherd_read(engine, tensor, "weights", 0, DRAWN, SHERD_F64, values[tensor][0]));
    }
    CHECK_OK(sherd_free(engine));
}

static void random_weights(void)
{
    static double on_cpu[DISTRIBUTIONS][2][DRAWN], on_device[DISTRIBUTIONS][2][DRAWN];
    emulator.mpi_is_aware = false;
    for (struct job job = job_of_all(SHERD_F32); next_placement(&job);) {
        job.type = job.visited % 2 ? SHERD_F64 + job.visited / 2 % 4 : SHERD_BF16;
        draw(&job, "cpu", on_cpu);
        draw(&job, "cuda", on_device);
        CHECK(memcmp((char *)on_cpu, (char *)on_device, sizeof on_cpu) == 0);
    }
}

/* With the sizes of tiles and messages that users get, where copies last long enough to race on a real GPU.
 */
static void a_tensor_of_several_tiles(void)
{
    if (device_is_emulated()) {
        test_skip("the emulator needs no size to expose a race");
        return;
    }
    for (int variant = 0; variant < 4; variant++) {
        struct job job = job_of_all(SHERD_BF16);
        job.stage = 2 + variant / 2;
        job.optimizer_tier = job.weight_tier = variant % 3 ? "none" : "cpu";
        compare(&job, (struct workload){ADAMW, .micro_batches = 2, .largest = 20000003}, LARGE_BUCKETS,
                variant);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_optimizer_in_every_precision),
        TEST_CASE(every_placement),
        TEST_CASE(a_split_update_and_pageable_memory),
        TEST_CASE(narrow_sums_and_messages),
        TEST_CASE(state_in_bf16),
        TEST_CASE(random_weights),
        TEST_CASE(a_tensor_of_several_tiles),
        {0},
    };
    stop_imposing_the_device();
    return test_main(argc, argv, &(struct test_program){.ranks = "1 2", .cases = cases});
}
