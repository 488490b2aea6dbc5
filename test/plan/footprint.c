/* What the least budget depends on: the pieces of a table, what is frozen, and what the caller reserves. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/engine/table.h"
#include "test/offload/support.h"

enum { ROWS = 4099, WIDTH = 500, PIECES = 32 };

#define TABLE_BYTES (4. * ROWS * WIDTH)

static void add_table(sherd_engine *engine, int pieces)
{
    int units[PIECES];
    int64_t first_rows[PIECES];
    for (int i = 0; i < pieces; i++) {
        char name[32];
        snprintf(name, sizeof name, "piece %d", i);
        REQUIRE_OK(sherd_add_unit(engine, name, &units[i]));
        first_rows[i] = (int64_t)ROWS * i / pieces;
    }
    REQUIRE_OK(sherd_add_tensor(engine, 0, "table", SHERD_F32, 2, (int64_t[]){ROWS, WIDTH}, 0, NULL));
    if (pieces > 1)
        REQUIRE_OK(sherd_split_tensor(engine, 0, pieces, units, first_rows));
}

static void hand_in_ones(sherd_engine *engine)
{
    for (int unit = 0; unit < PIECES; unit++) {
        int64_t first, count;
        void *gradient;
        REQUIRE_OK(sherd_acquire(engine, unit, SHERD_BACKWARD | SHERD_OVERWRITE));
        REQUIRE_OK(sherd_local_range(engine, 0, &first, &count));
        REQUIRE_OK(sherd_gradient(engine, 0, SHERD_F32, &gradient));
        for (int64_t i = 0; i < count; i++)
            ((float *)gradient)[i] = 1;
        REQUIRE_OK(sherd_release(engine, unit));
    }
}

static double ranks_per_gpu(const struct job *job)
{
    sherd_engine *engine = make_engine(job, make_config(job, "sherd: {device_memory: 720}"));
    double share = statistic(engine, "device_budget");
    CHECK_OK(sherd_free(engine));
    return share > 0 ? 720 / share : 1;
}

/* Each rank has `budget` on the host, and as much on any GPU. */
static sherd_engine *table_engine(const struct job *job, int pieces, double budget, const char *extra)
{
    sherd_engine *engine = make_engine(
        job, make_config(job, DEFAULT_BUFFERS "sherd: {host_memory: %.0f, device_memory: %.0f, %s}",
                         job->ranks * budget, ranks_per_gpu(job) * budget, extra));
    add_table(engine, pieces);
    return engine;
}

/* With sherd.reproducible and two hand-ins, whose second sum goes to the drive like the first. */
static void a_split_table_trains_and_moves_through_files_in_less_memory_than_it_has(void)
{
    const double budget = 0.75 * TABLE_BYTES;
    char folder[PATH_SIZE];
    snprintf(folder, sizeof folder, "%s/table", test_scratch_dir());
    struct job job = sharded_job("nvme");
    sherd_engine *engine = table_engine(&job, 1, budget, "");
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY, "smaller units");
    CHECK_OK(sherd_free(engine));

    engine = table_engine(&job, PIECES, budget, "reproducible: true");
    REQUIRE_OK(sherd_commit(engine));
    hand_in_ones(engine);
    hand_in_ones(engine);
    CHECK_OK(sherd_step(engine));
    CHECK_OK(sherd_export_weights(engine, folder, SHERD_F32, 0));
    CHECK_OK(sherd_init_random(engine, 0, SHERD_CONSTANT, 0, 0));
    CHECK_OK(sherd_import_weights(engine, folder, NULL));
    CHECK(field_is(engine, 0, "weights", -2, 0));
    CHECK(statistic(engine, "host_bytes_peak") <= statistic(engine, "planned_host_bytes"));
    CHECK(statistic(engine, "device_bytes_peak") <= statistic(engine, "planned_device_bytes"));
    CHECK(statistic(engine, "planned_host_bytes") <= budget &&
          statistic(engine, "planned_device_bytes") <= budget);
    CHECK_OK(sherd_free(engine));
}

/* ---- Dry runs ---- */

static sherd_engine *dry_table(const char *keys, double budget)
{
    sherd_engine *engine;
    sherd_config *config = make_bare_config();
    char text[256];
    snprintf(text, sizeof text, "zero_optimization: {stage: 3}, sherd: {%s: %.0f}", keys, budget);
    test_context("%s", text);
    REQUIRE_OK(sherd_config_read_string(config, text));
    REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_optimizer.nvme_path", test_scratch_dir()));
    REQUIRE_OK(sherd_create_dry(config, 0, 2, 1, &engine));
    sherd_config_free(config);
    add_table(engine, PIECES);
    return engine;
}

static double planned(sherd_engine *engine, const char *name)
{
    REQUIRE_OK(sherd_commit(engine));
    double value = statistic(engine, name);
    CHECK_OK(sherd_free(engine));
    return value;
}

static void a_plan_that_may_spill_leaves_room_for_second_sums_unless_the_order_rules_them_out(void)
{
    static const char reproducible[] = "reproducible: true, host_memory";
    const double budget = 2 * planned(dry_table(reproducible, 0), "planned_host_bytes") + 4096;
    CHECK(planned(dry_table(reproducible, budget), "planned_host_bytes") + TABLE_BYTES / 4 < budget / 2);
    CHECK_EQUAL(planned(dry_table(reproducible, budget + 1.1 * TABLE_BYTES), "planned_nvme_bytes"), 0);
    CHECK_EQUAL(planned(dry_table("host_memory", budget), "planned_nvme_bytes"), 0);

    int order[PIECES];
    for (int i = 0; i < PIECES; i++)
        order[i] = i;
    sherd_engine *engine = dry_table(reproducible, budget);
    REQUIRE_OK(sherd_expect_order(engine, order, PIECES));
    CHECK_EQUAL(planned(engine, "planned_nvme_bytes"), 0);
}

static void a_second_sum_beyond_a_fixed_budget_is_refused_by_name(void)
{
    static const char reproducible[] = "reproducible: true";
    struct job job = sharded_job("none");
    sherd_engine *engine = table_engine(&job, PIECES, 0, reproducible);
    const char *name = statistic(engine, "on_gpu") ? "planned_device_bytes" : "planned_host_bytes";
    engine = table_engine(&job, PIECES, job_total(&job, planned(engine, name)) / job.ranks + TABLE_BYTES / 8,
                          reproducible);
    REQUIRE_OK(sherd_commit(engine));
    hand_in_ones(engine);
    CHECK_FAILS(sherd_acquire(engine, 0, SHERD_BACKWARD), SHERD_ERR_MEMORY, "a second hand-in of \"table\"");
    CHECK_OK(sherd_free(engine));
}

static void reserved_gpu_memory_counts_evicts_and_is_named_in_a_refusal(void)
{
    static const char on_gpu[] = "device: 'cuda', unit_size: 77, device_memory";
    const double alone = planned(dry_table(on_gpu, 0), "planned_device_bytes");
    const int64_t reserved = 4 << 20;
    sherd_engine *engine = dry_table(on_gpu, 0);
    REQUIRE_OK(sherd_reserve_device_memory(engine, reserved));
    CHECK_EQUAL(planned(engine, "planned_device_bytes"), alone + (double)reserved);

    engine = dry_table(on_gpu, alone);
    CHECK_EQUAL(statistic(engine, "device_budget"), alone);
    CHECK_EQUAL(statistic(engine, "unit_size"), 77);
    REQUIRE_OK(sherd_reserve_device_memory(engine, reserved));
    CHECK(planned(engine, "planned_device_bytes") <= alone);

    engine = dry_table(on_gpu, alone);
    REQUIRE_OK(sherd_reserve_device_memory(engine, 100 << 20));
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY, "100.0 MiB of it are reserved");
    CHECK_OK(sherd_free(engine));

    engine = dry_table("host_memory", 1000);
    CHECK_EQUAL(statistic(engine, "host_budget"), 500);
    CHECK_EQUAL(statistic(engine, "device_budget") + statistic(engine, "offloads_weights"), 0);
    CHECK_FAILS(sherd_reserve_device_memory(engine, 1), SHERD_ERR_STATE, "sherd.device is cpu");
    CHECK_OK(sherd_free(engine));
}

/* ---- Evaluation ---- */

static void a_frozen_model_has_only_weights_and_loads_those_of_a_trained_one(void)
{
    static const char config[] = "optimizer: {type: 'Lamb'}";
    char saves[PATH_SIZE];
    snprintf(saves, sizeof saves, "%s/saves", test_scratch_dir());
    struct job job = job_in(SHERD_BF16, 2);
    sherd_engine *trained = make_table(&job, IN_THREE, config);
    train_table(trained, job.rank, 1);
    REQUIRE_OK(sherd_save(trained, saves, NULL, 0));
    double *masters = read_field(trained, TABLE, "weights");
    CHECK_OK(sherd_free(trained));

    while (next_placement(&job)) {
        sherd_engine *engine = describe_table(&job, IN_FOUR, SHERD_FROZEN, config);
        bool swaps_weights = strcmp(job.weight_tier, "nvme") == 0;
        CHECK_EQUAL(statistic(engine, "offloads_weights"), strcmp(job.weight_tier, "none") != 0);
        REQUIRE_OK(sherd_commit(engine));
        CHECK_EQUAL(statistic(engine, "gradient_bytes") + statistic(engine, "optimizer_bytes"), 0);
        CHECK_EQUAL(files_open_in(getpid(), test_scratch_dir()).count, swaps_weights);
        CHECK_OK(sherd_load(engine, saves, NULL, SHERD_LOAD_WEIGHTS_ONLY));
        double *weights = read_field(engine, TABLE, "weights");
        int wrong = 0;
        for (int i = 0; i < TABLE_ROWS * TABLE_WIDTH; i++)
            wrong += weights[i] != rounded_to(SHERD_BF16, masters[i]);
        CHECK_EQUAL(wrong, 0);
        free(weights);
        CHECK_OK(sherd_acquire(engine, 2, SHERD_BACKWARD));
        CHECK_OK(sherd_release(engine, 2));
        CHECK_OK(sherd_step(engine));
        CHECK_OK(sherd_free(engine));
    }
    free(masters);
}

static void a_frozen_model_has_no_buffers_that_grow_with_it(void)
{
    double buffers[2];
    for (int i = 0; i < 2; i++) {
        sherd_engine *engine;
        REQUIRE_OK(sherd_create_dry(NULL, 0, 4, 2, &engine));
        add_vector(engine, "frozen", SHERD_F32, INT64_C(1) << (24 + 4 * i), SHERD_FROZEN);
        buffers[i] = planned(engine, "planned_buffer_bytes");
    }
    CHECK(buffers[0] == buffers[1] && buffers[0] < MIB);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_split_table_trains_and_moves_through_files_in_less_memory_than_it_has),
        TEST_CASE(a_plan_that_may_spill_leaves_room_for_second_sums_unless_the_order_rules_them_out),
        TEST_CASE(a_second_sum_beyond_a_fixed_budget_is_refused_by_name),
        TEST_CASE(reserved_gpu_memory_counts_evicts_and_is_named_in_a_refusal),
        TEST_CASE(a_frozen_model_has_only_weights_and_loads_those_of_a_trained_one),
        TEST_CASE(a_frozen_model_has_no_buffers_that_grow_with_it),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
