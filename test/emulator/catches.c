/* The emulator computes what CUDA does, and catches the mistakes that it is there to catch. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/emulator/emulator.h"
#include "test/emulator/specimens.h"
#include "test/support/harness.h"

enum { THREADS = SPECIMEN_THREADS, BYTES = THREADS * sizeof(int) };

static const struct uint3 one = {1, 1, 1}, row = {THREADS, 1, 1};

__attribute__((weak)) void __asan_init(void);

static int *make_zeros(size_t bytes)
{
    void *data;
    REQUIRE(cudaMalloc(&data, bytes) == cudaSuccess && cudaMemsetAsync(data, 0, bytes, NULL) == cudaSuccess);
    return data;
}

static void download(void *to, const void *from, size_t bytes)
{
    REQUIRE(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, NULL) == cudaSuccess &&
            cudaStreamSynchronize(NULL) == cudaSuccess);
}

/* The result lasts until the next call. */
static const int *run_on(enum specimen specimen, struct uint3 grid, struct uint3 block, int knob)
{
    static int result[THREADS];
    int *data = make_zeros(BYTES);
    REQUIRE(launch_specimen(specimen, grid, block, data, knob) == cudaSuccess);
    download(result, data, BYTES);
    cudaFree(data);
    return result;
}

static const int *run(enum specimen specimen, int knob)
{
    return run_on(specimen, one, row, knob);
}

/* In the parent, checks that the child has died with those words. The child gets true, makes its mistake, and
   calls survive. */
static bool dies_saying(const char *words)
{
    int ends[2], status;
    REQUIRE(pipe(ends) == 0 && fflush(NULL) == 0);
    pid_t child = fork();
    if (child == 0)
        return setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0 && dup2(ends[1], STDERR_FILENO) >= 0;
    close(ends[1]);
    char said[1 << 14] = "";
    FILE *stream = fdopen(ends[0], "r");
    REQUIRE(stream != NULL);
    said[fread(said, 1, sizeof said - 1, stream)] = '\0';
    fclose(stream);
    test_context("expected \"%s\", got \"%.300s\"", words, said);
    CHECK(waitpid(child, &status, 0) == child && status != 0 && strstr(said, words));
    return false;
}

static _Noreturn void survive(void)
{
    cudaDeviceSynchronize();
    _exit(0);
}

#define CHECK_DIES(mistake, words) (dies_saying(words) ? ((void)(mistake), survive()) : (void)0)

static bool lacks_sanitizers(void)
{
    if (!__asan_init)
        test_skip("the compiler has no AddressSanitizer");
    return !__asan_init;
}

/* ---- Kernels ---- */

static void every_thread_of_a_grid_runs_once(void)
{
    enum { COUNT = 2 * 3 * 5 * 7 * 3 * 2 };
    static int found[COUNT];
    int *data = make_zeros(sizeof found);
    for (int launch = 0; launch < 2; launch++)
        launch_specimen(NUMBER, (struct uint3){2, 3, 5}, (struct uint3){7, 3, 2}, data, 0);
    download(found, data, sizeof found);
    for (int i = 0; i < COUNT; i++)
        CHECK_EQUAL(found[i], 2 * (1 + i));
    cudaFree(data);
}

static void shuffles_and_atomics_mean_what_cudas_do(void)
{
    for (int launch = 0; launch < 20; launch++) {
        const int *found = run(SHUFFLE, launch % 5);
        for (int t = 0; t < THREADS; t++) {
            int expected[] = {t / 8 * 8 + 3, t ^ 5, t % 32 < 30 ? t + 2 : t, t % 32 >= 2 ? t - 2 : t,
                              (int)0xaaaaaaaaU};
            CHECK_EQUAL(found[t], expected[launch % 5]);
        }
    }
    const int expected[] = {THREADS * (THREADS + 1) / 2, 1 - THREADS, THREADS - 1, 9, 1};
    CHECK(memcmp(run(ATOMICS, 0), expected, sizeof expected) == 0);
}

static bool returns_home(enum specimen specimen, int knob)
{
    const int *found = run(specimen, knob);
    int t = 0;
    while (t < THREADS && found[t] == t)
        t++;
    return t == THREADS;
}

static void a_missing_barrier_gives_a_wrong_result(void)
{
    for (int launch = 0; launch < 12; launch++) {
        CHECK_EQUAL(returns_home(RELAY, launch % 3), launch % 3 == 0);
        CHECK_EQUAL(returns_home(RELAY_IN_WARP, launch % 3), launch % 3 == 0);
    }
    /* Here one order of the threads hides the mistake, but no three launches in a row have the same. */
    for (int knob = 0; knob < 2; knob++) {
        int right = 0;
        for (int launch = 0; launch < 3; launch++)
            right += run(HAND_DOWN, knob)[THREADS - 1] == 7;
        CHECK_EQUAL(right == 3, knob == 0);
    }
}

static void each_block_finds_garbage_in_shared_memory(void)
{
    for (int launch = 0; launch < 8 && !lacks_sanitizers(); launch++)
        CHECK(run_on(PEEK, (struct uint3){4, 1, 1}, row, launch % 4)[5] > 1 << 30);
}

static void a_wrong_address_is_caught(void)
{
    if (lacks_sanitizers())
        return;
    CHECK(run(READ, 0)[5] == 1 && run(READ_FOUR, 4)[5] == 0);
    CHECK(returns_home(READ_SHARED, 0) && returns_home(READ_ROW, 0));
    CHECK_DIES(run(READ, 1), "AddressSanitizer: use-after-poison");
    CHECK_DIES(run(READ, -1), "AddressSanitizer: use-after-poison");
    CHECK_DIES(run(READ, 1 << 28), "AddressSanitizer: SEGV");
    CHECK_DIES(run(READ_FOUR, 2), "misaligned address");
    CHECK_DIES(run(READ_SHARED, 1), "AddressSanitizer: global-buffer-overflow");
    CHECK_DIES(run(READ_ROW, 1), "index 64 out of bounds");
    CHECK_DIES(run(TOO_MUCH, 0), "65536 bytes of shared memory");
}

static void divergence_is_caught(void)
{
    for (enum specimen specimen = LEAVE_EARLY; specimen <= SKIP_SHUFFLE; specimen++) {
        run(specimen, 0);
        CHECK_DIES(run(specimen, 5), "a warp diverges");
    }
    CHECK_DIES(run(LEAVE_EARLY, 32), "a block diverges");
    CHECK_DIES(run(TWO_BARRIERS, 32), "a block diverges");
    CHECK_EQUAL(run(SKIP_SHUFFLE, 32)[32], 33);
    CHECK_DIES(run_on(SKIP_SHUFFLE, one, (struct uint3){48, 1, 1}, 0), "is not whole");
    CHECK_DIES(run(PARTIAL_MASK, 0), "is not full");
}

static void a_launch_past_a_limit_is_caught(void)
{
    CHECK_DIES(run_on(NUMBER, (struct uint3){0, 1, 1}, row, 0), "a grid of 0 x 1 x 1");
    CHECK_DIES(run_on(NUMBER, (struct uint3){1, 65536, 1}, row, 0), "a grid of 1 x 65536 x 1");
    CHECK_DIES(run_on(NUMBER, one, (struct uint3){33, 32, 1}, 0), "a block of 33 x 32 x 1");
    CHECK_DIES(run_on(NUMBER, one, (struct uint3){1, 1, 65}, 0), "a block of 1 x 1 x 65");
}

static void a_launch_past_the_kernels_bound_is_caught(void)
{
    if (specimens_state_bounds)
        CHECK_DIES(run_on(RELAY, one, (struct uint3){THREADS + 32, 1, 1}, 0), "a block of 96 x 1 x 1");
    else
        test_skip("it needs GCC on x86-64");
}

/* ---- The runtime ---- */

static void each_processor_keeps_to_its_own_memory(void)
{
    int on_host[THREADS] = {0}, *data = make_zeros(BYTES);
    CHECK_DIES(*(volatile int *)data, "");
    CHECK_DIES(launch_specimen(READ, one, row, on_host, 0), "");
    CHECK_DIES(cudaSetDevice(1) || launch_specimen(READ, one, row, data, 0), "");
    CHECK_DIES(download(on_host, data + 1, BYTES), "not in one allocation");
    CHECK_DIES(cudaMemcpyAsync(on_host, data, BYTES, cudaMemcpyHostToDevice, NULL), "wrong direction");
    CHECK(emulator_is_allocated(data, BYTES) && !emulator_is_allocated(data, BYTES + 1));
    cudaFree(data);
    CHECK_DIES(cudaFree(data), "was not allocated");
    if (__asan_init)
        CHECK_DIES(launch_specimen(READ, one, row, data, 0), "use-after-poison");
}

static void work_runs_as_late_as_events_allow(void)
{
    cudaStream_t other = NULL;
    cudaEvent_t zeroed = NULL;
    REQUIRE(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking) == cudaSuccess &&
            cudaEventCreateWithFlags(&zeroed, cudaEventDisableTiming) == cudaSuccess);
    int found = 5, *data = make_zeros(BYTES);
    cudaEventRecord(zeroed, NULL);
    cudaMemsetAsync(data, 1, BYTES, NULL);
    for (int waits = 0; waits < 2; waits++) {
        if (waits)
            cudaStreamWaitEvent(other, zeroed, cudaEventWaitDefault);
        cudaMemcpyAsync(&found, data, sizeof found, cudaMemcpyDefault, other);
        CHECK(cudaStreamQuery(other) == cudaErrorNotReady && found == (waits ? -1 : 5));
        CHECK(cudaStreamQuery(other) == cudaSuccess && found == (waits ? 0 : -1));
    }
    cudaEventDestroy(zeroed);
    cudaStreamDestroy(other);
    cudaFree(data);
}

static void the_hosts_waits_are_counted(void)
{
    static char pageable[1 << 17];
    void *pinned, *data = make_zeros(sizeof pageable);
    REQUIRE(cudaMallocHost(&pinned, sizeof pageable) == cudaSuccess);
    int64_t waits = emulator_waits();
    cudaMemcpyAsync(data, pinned, sizeof pageable, cudaMemcpyDefault, NULL);
    cudaMemcpyAsync(pinned, data, sizeof pageable, cudaMemcpyDefault, NULL);
    cudaMemcpyAsync(data, pageable, 1 << 16, cudaMemcpyDefault, NULL);
    launch_specimen(READ, one, row, data, 0);
    CHECK(cudaStreamQuery(NULL) == cudaErrorNotReady && emulator_waits() == waits);
    CHECK(cudaStreamQuery(NULL) == cudaSuccess && emulator_waits() == ++waits);
    CHECK(!cudaMemcpyAsync(data, pageable, sizeof pageable, cudaMemcpyDefault, NULL) &&
          emulator_waits() == ++waits);
    CHECK(!cudaMemcpyAsync(pageable, data, 1, cudaMemcpyDefault, NULL) && emulator_waits() == ++waits);
    CHECK(!cudaStreamSynchronize(NULL) && emulator_waits() == ++waits);
    CHECK(!cudaFree(data) && emulator_waits() == ++waits);
    CHECK(!cudaFreeHost(pinned) && emulator_waits() == ++waits);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_thread_of_a_grid_runs_once),
        TEST_CASE(shuffles_and_atomics_mean_what_cudas_do),
        TEST_CASE(a_missing_barrier_gives_a_wrong_result),
        TEST_CASE(each_block_finds_garbage_in_shared_memory),
        TEST_CASE(a_wrong_address_is_caught),
        TEST_CASE(divergence_is_caught),
        TEST_CASE(a_launch_past_a_limit_is_caught),
        TEST_CASE(a_launch_past_the_kernels_bound_is_caught),
        TEST_CASE(each_processor_keeps_to_its_own_memory),
        TEST_CASE(work_runs_as_late_as_events_allow),
        TEST_CASE(the_hosts_waits_are_counted),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
