/* sherd.host_memory: what the plan chooses under it, what it refuses, and whether it holds. */
#include <fcntl.h>
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/offload/support.h"

enum { LAYERS = 24, SIZE = 1 << 20 };

/* AdamW, with a budget and an nvme_path but no offload device. */
static sherd_config *open_config(int stage, double budget)
{
    char text[2 * PATH_SIZE];
    sherd_config *config = make_bare_config();
    snprintf(
        text, sizeof text,
        "zero_optimization: {stage: %d, offload_optimizer: {nvme_path: '%s'}}, sherd: {host_memory: %.0f}",
        stage, test_scratch_dir(), budget);
    test_context("%s", text);
    REQUIRE_OK(sherd_config_read_string(config, text));
    return config;
}

static sherd_engine *dry_engine(const sherd_config *config, int rank, int ranks, int layers, int64_t size)
{
    sherd_engine *engine;
    REQUIRE_OK(sherd_create_dry(config, rank, ranks, 1, &engine));
    add_layers(engine, layers, size);
    return engine;
}

static void a_smaller_budget_spills_more_and_the_cheapest_first(void)
{
    const double state = 8. * LAYERS * SIZE / 2, sums = state / 2; /* on each of two ranks */
    double spilled = 0, traffic = 0;
    int parts_seen[4] = {0};
    for (int mebibytes = 500; mebibytes >= 60; mebibytes -= 10) {
        sherd_config *config = open_config(3, mebibytes * MIB);
        sherd_engine *engine = dry_engine(config, 0, 2, LAYERS, SIZE);
        REQUIRE_OK(sherd_commit(engine));
        double host = statistic(engine, "planned_host_bytes"), nvme = statistic(engine, "planned_nvme_bytes");
        double read = statistic(engine, "planned_bytes_read");
        CHECK(2 * host <= mebibytes * MIB);

        /* Below this the plan gives up buffers, after which less may have to go. */
        if (mebibytes >= 160) {
            CHECK(nvme >= spilled && read >= traffic);
            CHECK(nvme == 0 || 2 * host > mebibytes * MIB - 8. * SIZE); /* one unit fewer would not do */
            parts_seen[(nvme > 0) + (nvme > state) + (nvme > state + sums)]++;
        }
        if (nvme <= state + sums)
            CHECK_NEAR(read, nvme,
                       0.02 * nvme); /* the weights, which are read three times, are still in memory */
        spilled = nvme;
        traffic = read;
        CHECK_OK(sherd_free(engine));
        sherd_config_free(config);
    }
    for (int i = 0; i < COUNT_OF(parts_seen); i++)
        CHECK(parts_seen[i] > 0);
}

static void an_explicit_device_is_never_overruled(void)
{
    sherd_config *config = open_config(3, 200 * MIB);
    REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_optimizer.device", "cpu"));
    sherd_engine *engine = dry_engine(config, 0, 2, LAYERS, SIZE);
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY, "offload_optimizer.device=nvme");
    CHECK_OK(sherd_free(engine));
    sherd_config_free(config);
}

static double trained_weight(const struct job *job, double budget, double *nvme_bytes)
{
    enum { SMALL_LAYERS = 8 };
    sherd_engine *engine = make_engine(job, open_config(3, budget));
    add_layers(engine, SMALL_LAYERS, 300000);
    REQUIRE_OK(sherd_commit(engine));
    for (int step = 1; step <= 2; step++)
        step_through(engine, SMALL_LAYERS, step + job->rank);
    double weight;
    REQUIRE_OK(sherd_read(engine, 0, "weights", 0, 1, SHERD_F64, &weight));
    for (int layer = 0; layer < SMALL_LAYERS; layer++)
        field_is(engine, layer, "weights", weight, 0);
    CHECK(budget == 0 || job_total(job, statistic(engine, "host_bytes_peak")) <= budget);
    *nvme_bytes = job_total(job, statistic(engine, "nvme_bytes"));
    CHECK_OK(sherd_free(engine));
    return weight;
}

static void automatic_placement_changes_no_bit(void)
{
    struct job job = sharded_job("none");
    double nvme_bytes, expected = trained_weight(&job, 0, &nvme_bytes);
    CHECK(expected < 0 && nvme_bytes == 0);
    for (int mebibytes = 40; mebibytes >= 30; mebibytes -= 5) {
        CHECK_EQUAL(trained_weight(&job, mebibytes * MIB, &nvme_bytes), expected);
        CHECK(nvme_bytes > 0);
    }
}

/* ---- Refusals ---- */

/* The status of the lowest rank that fails, whose message is then the last error. */
static int plan_all_ranks(const sherd_config *config, int ranks, int layers, int64_t size)
{
    int status = 0;
    for (int rank = 0; rank < ranks && !status; rank++) {
        sherd_engine *engine = dry_engine(config, rank, ranks, layers, size);
        status = sherd_commit(engine);
        CHECK_OK(sherd_free(engine));
    }
    return status;
}

/* Applies each KEY=VALUE in the text, as a user would. Returns their number. */
static int follow_advice(sherd_config *config, char *text)
{
    int count = 0;
    for (char *rest, *word = strtok_r(text, " ,", &rest); word; word = strtok_r(NULL, " ,", &rest)) {
        char *value = word;
        const char *key = strsep(&value, "=");
        count += value && CHECK_OK(sherd_config_set(config, key, value));
    }
    return count;
}

static void the_settings_that_a_refusal_names_fit_on_every_rank(void)
{
    uint64_t random = 27;
    int advised[2] = {0};
    for (int trial = 0; trial < 80; trial++) {
        int ranks = 1 + trial % 7, layers = 1 + (int)(test_random(&random) % 60);
        int64_t size = 1 + (int64_t)(test_random(&random) % (trial % 2 ? 4000000 : 20000));
        double budget = 1 + floor(16. * layers * (double)size * (double)(test_random(&random) % 100) / 64);
        for (int remedy = 0; remedy < 2; remedy++) {
            sherd_config *config = open_config(trial % 4, budget);
            if (trial % 3)
                REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_optimizer.device", "none"));
            if (plan_all_ranks(config, ranks, layers, size) != 0) {
                char advice[1024];
                snprintf(advice, sizeof advice, "%s", sherd_last_error());
                test_context("%d layers of %lld: %s", layers, (long long)size, advice);
                char *larger_budget = strstr(advice, " sherd.host_memory=");
                REQUIRE(larger_budget != NULL);
                *larger_budget++ = '\0';
                if (follow_advice(config, remedy ? larger_budget : advice) > 0)
                    advised[remedy] += CHECK_OK(plan_all_ranks(config, ranks, layers, size));
            }
            sherd_config_free(config);
        }
    }
    CHECK(advised[0] > 10 && advised[1] > 30);
}

static void a_refusal_reaches_all_ranks_before_anything_is_allocated(void)
{
    struct job job = sharded_job("none");
    sherd_engine *engine = make_engine(&job, make_config(&job, WITH_ADAMW "sherd: {host_memory: '1GiB'}"));
    add_layers(engine, 128, 1 << 20);
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY, "for 2 ranks, but sherd.host_memory is 1024.0 MiB");
    const char *needs = strstr(sherd_last_error(), "needs ");
    CHECK_NEAR(needs ? strtod(needs + strlen("needs "), NULL) : 0, 16 * 128 + 50, 50);
    CHECK_EQUAL(statistic(engine, "host_bytes_peak") + statistic(engine, "nvme_bytes_peak"), 0);
    CHECK_OK(sherd_free(engine));
}

static void the_budget_is_for_each_node_and_counts_the_callers_memory(void)
{
    static const struct {
        int ranks_per_node, reserved_mebibytes, status;
    } trials[] = {{2, 0, 0}, {2, 60, SHERD_ERR_MEMORY}, {1, 60, 0}, {1, 100, SHERD_ERR_MEMORY}};
    struct job job = sharded_job("none");
    for (int i = 0; i < COUNT_OF(trials); i++) {
        sherd_engine *engine =
            make_engine(&job, make_config(&job, "sherd: {host_memory: '100MiB', ranks_per_node: %d}",
                                          trials[i].ranks_per_node));
        add_layers(engine, 2, 1000);
        REQUIRE_OK(sherd_reserve_memory(engine, (int64_t)trials[i].reserved_mebibytes << 20));
        CHECK_EQUAL(sherd_commit(engine), trials[i].status);
        CHECK_OK(sherd_free(engine));
    }
}

static void holding_more_than_was_planned_cannot_break_the_budget(void)
{
    struct job job = sharded_job("none");
    sherd_engine *engine = make_engine(&job, open_config(3, 60 * MIB));
    add_layers(engine, LAYERS, SIZE);
    REQUIRE_OK(sherd_commit(engine));
    CHECK_FAILS(sherd_begin_gather(engine, SHERD_NO_EDITOR), SHERD_ERR_MEMORY, "sherd.host_memory");
    CHECK(statistic(engine, "host_bytes_peak") <= 30 * MIB);
    CHECK_OK(sherd_free(engine));
}

/* ---- The peak ---- */

static bool forget_peak(void)
{
    malloc_trim(0);
    int fd = open("/proc/self/clear_refs", O_WRONLY);
    bool done = fd >= 0 && write(fd, "5", 1) == 1;
    if (fd >= 0)
        close(fd);
    return done;
}

/* What this process's resident size has of shared pages beyond its proportional share of them. */
static double counted_twice(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    char *rollup = read_file("/proc/self/smaps_rollup");
    const char *line = rollup ? strstr(rollup, "Pss_Shmem:") : NULL;
    double share = line ? 1024 * strtod(strchr(line, ':') + 1, NULL) : process_bytes("RssShmem") / 2;
    free(rollup);
    return process_bytes("RssShmem") - share;
}

static void the_kernels_peak_is_within_five_percent_of_the_plan(void)
{
    static const struct {
        int stage, mebibytes;
    } trials[] = {{3, 0}, {2, 0}, {3, 250}};
    struct job job = sharded_job("none");
    for (int i = 0; i < COUNT_OF(trials); i++) {
        if (job_total(&job, !forget_peak()) > 0) {
            test_skip("this kernel cannot reset a process's peak");
            return;
        }
        double before = process_bytes("VmRSS") - counted_twice(), budget = trials[i].mebibytes * MIB;
        sherd_engine *engine = make_engine(&job, open_config(trials[i].stage, budget));
        add_layers(engine, LAYERS, SIZE);
        REQUIRE_OK(sherd_commit(engine));
        for (int layer = 0; layer < LAYERS; layer++)
            REQUIRE_OK(sherd_init_random(engine, layer, SHERD_CONSTANT, 1, 0));
        for (int step = 0; step < 2; step++)
            step_through(engine, LAYERS, 1);
        REQUIRE_OK(sherd_save(engine, scratch_path("checkpoint"), "peak", 0));
        double peak = job_total(&job, process_bytes("VmHWM") - counted_twice() - before);
        double planned = job_total(&job, statistic(engine, "planned_host_bytes"));
        if (job.rank == 0)
            printf("stage %d, budget %d MiB: planned %.1f MiB, peak %.1f MiB\n", trials[i].stage,
                   trials[i].mebibytes, planned / MIB, peak / MIB);
        CHECK_NEAR(peak, planned, 0.05 * planned);
        CHECK_OK(sherd_free(engine));
    }
}

static void the_largest_unit_fits_beside_whichever_other_is_held(void)
{
    enum { FIRST, SECOND, LARGEST };
    struct job job = sharded_job("none");
    sherd_engine *engine = make_engine(
        &job,
        make_config(&job, "sherd: {shared_memory: false}, zero_optimization: {stage3_prefetch_bucket_size: "
                          "0, stage3_max_reuse_distance: 0, stage3_param_persistence_threshold: 0}"));
    add_vector(engine, "first", SHERD_F32, SIZE, 0);
    add_vector(engine, "second", SHERD_F32, SIZE, 0);
    add_vector(engine, "largest", SHERD_F32, 3L * SIZE, 0);
    REQUIRE_OK(sherd_commit(engine));
    double before = statistic(engine, "host_bytes_peak");
    CHECK_OK(sherd_acquire(engine, FIRST, SHERD_FORWARD));
    CHECK_OK(sherd_acquire(engine, SECOND, SHERD_FORWARD));
    CHECK_OK(sherd_release(engine, FIRST));
    CHECK_OK(sherd_acquire(engine, LARGEST, SHERD_FORWARD));
    CHECK_EQUAL(statistic(engine, "host_bytes_peak"), before);
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_smaller_budget_spills_more_and_the_cheapest_first),
        TEST_CASE(an_explicit_device_is_never_overruled),
        TEST_CASE(automatic_placement_changes_no_bit),
        TEST_CASE(the_settings_that_a_refusal_names_fit_on_every_rank),
        TEST_CASE(a_refusal_reaches_all_ranks_before_anything_is_allocated),
        TEST_CASE(the_budget_is_for_each_node_and_counts_the_callers_memory),
        TEST_CASE(holding_more_than_was_planned_cannot_break_the_budget),
        TEST_CASE(the_largest_unit_fits_beside_whichever_other_is_held),
        TEST_CASE(the_kernels_peak_is_within_five_percent_of_the_plan),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
