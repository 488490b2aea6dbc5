/* The clock and its bound, on cases that can be worked out by hand. Rates are in bytes, and round. */
#include <cuda_runtime_api.h>
#include <math.h>

#include "base/clock.h"
#include "base/worker.h"
#include "lib/runtime/gpu/cuda.h"
#include "offload/device.h"
#include "test/clock/bound.h"
#include "test/clock/clock.h"
#include "test/support/harness.h"

#define CHECK_TOOK(seconds) CHECK_NEAR(sherd_now() - started, seconds, 1e-8)

static char pinned[1000];
static void *on_gpu;
static cudaStream_t streams[2], urgent;
static double started;

static void begin(double host_memory)
{
    clock_rates = (struct clock_rates){
        .flops = 1000, .gpu_memory = 100, .bus = 50, .host_memory = host_memory, .host_update = 2};
    if (!on_gpu) {
        cudaMalloc(&on_gpu, sizeof pinned);
        cudaHostRegister(pinned, sizeof pinned, cudaHostRegisterDefault);
        for (int i = 0; i < 2; i++)
            cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking);
        cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, -1);
    }
    cudaDeviceSynchronize();
    started = sherd_now();
}

static void upload(cudaStream_t stream, size_t bytes)
{
    cudaMemcpyAsync(on_gpu, pinned, bytes, cudaMemcpyDefault, stream);
}

static void download(cudaStream_t stream, size_t bytes)
{
    cudaMemcpyAsync(pinned, on_gpu, bytes, cudaMemcpyDefault, stream);
}

static void copies_in_opposite_directions_overlap(void)
{
    begin(1000);
    struct clock_counts before = clock_counts;
    upload(streams[0], 100);
    download(streams[1], 150);
    CHECK_TOOK(0);
    cudaStreamSynchronize(streams[0]);
    CHECK_TOOK(2);
    cudaDeviceSynchronize();
    CHECK_TOOK(3);
    CHECK_NEAR(clock_counts.host_bytes[CLOCK_TO_HOST] - before.host_bytes[CLOCK_TO_HOST], 150, 1e-9);
    CHECK_NEAR(clock_counts.busy_seconds[CLOCK_TO_GPU] - before.busy_seconds[CLOCK_TO_GPU], 2, 1e-9);
}

static void copies_in_one_direction_take_turns(void)
{
    begin(1000);
    upload(streams[0], 100);
    upload(streams[1], 150);
    cudaStreamSynchronize(streams[1]);
    CHECK_TOOK(5);
}

static void a_stream_keeps_the_bus_while_it_has_copies_ready(void)
{
    begin(1000);
    upload(streams[0], 100);
    upload(streams[1], 150);
    upload(streams[0], 50);
    cudaStreamSynchronize(streams[0]);
    CHECK_TOOK(2 + 1);
    cudaDeviceSynchronize();
    CHECK_TOOK(6);
}

/* The copy wants 50 and the update 30, so both go at half speed until the copy ends. */
static void copies_compete_with_the_update(void)
{
    begin(40);
    upload(streams[0], 100);
    clock_queue_kernel(streams[1], 1000, 0);
    cudaEvent_t computed, copied;
    cudaEventCreateWithFlags(&computed, cudaEventDefault);
    cudaEventCreateWithFlags(&copied, cudaEventDefault);
    cudaEventRecord(copied, streams[0]);
    cudaEventRecord(computed, streams[1]);
    clock_update_on_host(10, 150);
    CHECK_TOOK(4 + 3);

    float milliseconds;
    CHECK_EQUAL(cudaEventElapsedTime(&milliseconds, computed, copied), cudaSuccess);
    CHECK_NEAR(milliseconds, 3000, 1e-3);
    cudaEventDestroy(computed);
    cudaEventDestroy(copied);
}

static void a_stream_waits_for_the_record_that_it_was_given(void)
{
    begin(1000);
    cudaEvent_t event;
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    upload(streams[0], 100);
    cudaEventRecord(event, streams[0]);
    cudaStreamWaitEvent(streams[1], event, cudaEventWaitDefault);
    clock_queue_kernel(streams[1], 1000, 300); /* its memory binds it */
    upload(streams[0], 500);
    cudaEventRecord(event, streams[0]);
    cudaStreamSynchronize(streams[1]);
    CHECK_TOOK(2 + 3);
    CHECK_EQUAL(cudaEventQuery(event), cudaErrorNotReady);
    cudaEventSynchronize(event);
    CHECK_TOOK(12);
    cudaEventDestroy(event);
}

static void an_urgent_kernel_goes_next_but_interrupts_none(void)
{
    begin(1000);
    clock_queue_kernel(streams[0], 4000, 0);
    clock_queue_kernel(streams[1], 8000, 0);
    nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
    clock_queue_kernel(urgent, 2000, 0);
    cudaStreamSynchronize(urgent);
    CHECK_TOOK(4 + 2);
    cudaDeviceSynchronize();
    CHECK_TOOK(14);
}

static void a_copy_to_pageable_memory_blocks(void)
{
    begin(1000);
    char pageable[100];
    cudaMemcpyAsync(pageable, on_gpu, sizeof pageable, cudaMemcpyDefault, streams[0]);
    CHECK_TOOK(2);
}

static int update_twice(void *ended, bool *finished)
{
    *finished = *(double *)ended > 0;
    clock_update_on_host(3, 1);
    *(double *)ended = sherd_now();
    return 0;
}

static int sleep_and_copy(void *ended, bool *finished)
{
    nanosleep(&(struct timespec){.tv_sec = 2}, NULL);
    upload(streams[0], 100);
    cudaStreamSynchronize(streams[0]);
    *(double *)ended = sherd_now();
    *finished = true;
    return 0;
}

static void workers_run_beside_the_caller(void)
{
    begin(1000);
    struct sherd_worker *updater, *copier;
    double updated = 0, copied = 0;
    REQUIRE_OK(sherd_worker_create(update_twice, &updated, &updater));
    REQUIRE_OK(sherd_worker_create(sleep_and_copy, &copied, &copier));
    sherd_worker_start(updater);
    sherd_worker_start(copier);
    nanosleep(&(struct timespec){.tv_sec = 3, .tv_nsec = 500000000}, NULL);
    CHECK_NEAR(updated - started, 3, 1e-8);
    CHECK_EQUAL(copied, 0);
    sherd_worker_free(updater);
    sherd_worker_free(copier);
    CHECK_NEAR(copied - started, 4, 1e-8);
    CHECK_TOOK(4);
}

/* Each is collected after another anchor has been set. */
static void a_timer_finds_when_work_ran(void)
{
    begin(1000);
    struct sherd_timeline *timeline;
    struct sherd_device *device;
    REQUIRE_OK(sherd_timeline_create(&timeline));
    REQUIRE_OK(sherd_device_open(sherd_cuda_calls(), 0, &device));
    REQUIRE_OK(sherd_device_start_timer(device, timeline));
    sherd_device_copy(device, SHERD_QUEUE_TO_DEVICE, on_gpu, pinned, 100);
    sherd_device_follow(device, SHERD_QUEUE_COMPUTE, sherd_device_record(device, SHERD_QUEUE_TO_DEVICE));
    sherd_device_zero(device, SHERD_QUEUE_COMPUTE, on_gpu, 300);
    for (int i = 0; i < 3; i++) {
        sherd_device_read_timer(device, false);
        nanosleep(&(struct timespec){.tv_sec = 3}, NULL);
    }
    CHECK_TOOK(9);

    int64_t lost;
    REQUIRE(sherd_timeline_stop(timeline, &lost) == 2);
    const struct sherd_interval *copy = sherd_timeline_at(timeline, 0),
                                *zero = sherd_timeline_at(timeline, 1);
    CHECK_EQUAL(copy->track, SHERD_TRACK_GPU + SHERD_QUEUE_TO_DEVICE);
    CHECK_EQUAL(copy->bytes, 100);
    CHECK_NEAR(copy->start - started, 0, 1e-6);
    CHECK_NEAR(copy->end - started, 2, 1e-6);
    CHECK_NEAR(zero->start - started, 2, 1e-6);
    CHECK_NEAR(zero->end - started, 5, 1e-6);
    sherd_device_free(device);
    sherd_timeline_free(timeline);
}

static void a_timer_that_falls_behind_counts_what_it_misses(void)
{
    enum { COPIES = 5000 };
    begin(1000);
    struct sherd_timeline *timeline;
    struct sherd_device *device;
    REQUIRE_OK(sherd_timeline_create(&timeline));
    REQUIRE_OK(sherd_device_open(sherd_cuda_calls(), 0, &device));
    REQUIRE_OK(sherd_device_start_timer(device, timeline));
    for (int i = 0; i < COPIES; i++)
        sherd_device_copy(device, SHERD_QUEUE_TO_DEVICE, on_gpu, pinned, 1);
    CHECK_TOOK(0);
    cudaDeviceSynchronize();
    sherd_device_read_timer(device, true);
    int64_t lost, kept = sherd_timeline_stop(timeline, &lost);
    CHECK(lost > 0 && kept > 0);
    CHECK_EQUAL(kept + lost, COPIES);
    sherd_device_free(device);
    sherd_timeline_free(timeline);
}

static void the_bound_balances_the_bus_against_the_cores(void)
{
    begin(INFINITY);
    clock_rates.gpu_memory = INFINITY;
    struct clock_problem problem = {1000, 12, .forward = 1, .backward = 7};
    /* With x on the GPU, (14 x + 2 (1000 - x)) / 50 = (1000 - x) / 2 at x = 621.6. */
    CHECK_NEAR(clock_bound(&problem).seconds, 7 + 189.2, 0.2);
    CHECK_NEAR(clock_bound(&problem).gpu_share, 0.6216, 1e-3);

    /* With room for everything, the state still goes both ways: (12 x + 2 (1000 - x)) / 50 = 7 + (1000 - x)
     * / 2. */
    problem.room = 1e6;
    CHECK_NEAR(clock_bound(&problem).seconds, 173.4, 0.2);
    problem.state_may_stay = true;
    CHECK_NEAR(clock_bound(&problem).seconds, 7 + 1, 1e-9);

    /* A parameter costs the host's memory 26 bytes on the GPU, and 30 on the host. */
    begin(10);
    problem.room = 0;
    clock_rates.gpu_memory = INFINITY;
    CHECK_NEAR(clock_bound(&problem).seconds, 7 + 2600, 1e-6);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(copies_in_opposite_directions_overlap),
                                             TEST_CASE(copies_in_one_direction_take_turns),
                                             TEST_CASE(a_stream_keeps_the_bus_while_it_has_copies_ready),
                                             TEST_CASE(copies_compete_with_the_update),
                                             TEST_CASE(a_stream_waits_for_the_record_that_it_was_given),
                                             TEST_CASE(an_urgent_kernel_goes_next_but_interrupts_none),
                                             TEST_CASE(a_copy_to_pageable_memory_blocks),
                                             TEST_CASE(workers_run_beside_the_caller),
                                             TEST_CASE(a_timer_finds_when_work_ran),
                                             TEST_CASE(a_timer_that_falls_behind_counts_what_it_misses),
                                             TEST_CASE(the_bound_balances_the_bus_against_the_cores),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
