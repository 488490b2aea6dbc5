/* The plan's bytes per step against those that really move. */
#include <stdio.h>

#include "base/exact_sum.h"
#include "test/offload/support.h"

/* Messages that only compare calls and agree on norms, for each peer and micro-step; none is planned. */
enum { HEADER_BYTES = 6000, LAMB_NORM_BYTES = 2 * sizeof(struct sherd_exact_sum) };

struct bytes {
    double read, written, sent;
};

static struct bytes moved(sherd_engine *engine)
{
    settle(engine);
    return (struct bytes){statistic(engine, "bytes_read"), statistic(engine, "bytes_written"),
                          statistic(engine, "bytes_sent")};
}

static struct bytes measure_second_step(struct twin *twin)
{
    twin_train(twin, twin->accumulation_steps);
    struct bytes before = moved(twin->engine);
    twin_train(twin, twin->accumulation_steps);
    struct bytes after = moved(twin->engine);
    return (struct bytes){after.read - before.read, after.written - before.written, after.sent - before.sent};
}

static void check_against_the_plan(struct twin twin)
{
    struct bytes step = measure_second_step(&twin);
    int norms = twin.recipe.rule == RULE_LAMB ? twin.model.tensors * LAMB_NORM_BYTES : 0;
    double headers = (HEADER_BYTES * twin.accumulation_steps + norms) * (twin.job.ranks - 1);
    CHECK_EQUAL(step.read, statistic(twin.engine, "planned_bytes_read"));
    CHECK_EQUAL(step.written, statistic(twin.engine, "planned_bytes_written"));
    CHECK_NEAR(step.sent - headers / 2, statistic(twin.engine, "planned_bytes_sent"), headers / 2);
    twin_close(&twin);
}

static void adamw_on_nvme_moves_what_the_formula_says(void)
{
    /* Per parameter in fp32. The update reads weight, gradient and two moments, and writes all but the
       gradient, which backward wrote; forward and backward each read the weight. */
    static const struct {
        const char *weight_tier;
        int read, written;
    } trials[] = {{"none", 8, 8}, {"nvme", 16 + 2 * 4, 12 + 4}};
    enum { LAYERS = 3, SIZE = 6 * 1024 };
    for (int i = 0; i < COUNT_OF(trials); i++) {
        struct job job = sharded_job("nvme");
        struct model_spec model = equal_layers(LAYERS, SIZE);
        job.weight_tier = trials[i].weight_tier;
        struct twin twin =
            twin_open(&job, &model, adamw_recipe, 1, "zero_optimization: {max_reuse_distance: 0}");
        struct bytes step = measure_second_step(&twin);
        CHECK_EQUAL(job_total(&job, step.read), trials[i].read * LAYERS * SIZE);
        CHECK_EQUAL(job_total(&job, step.written), trials[i].written * LAYERS * SIZE);
        twin_close(&twin);
    }
}

static void every_placement_moves_what_it_planned(void)
{
    static const struct model_spec model = {.units = 4,
                                            .tensors = 6,
                                            .specs = {{0, 9001, SHERD_WORKING, SHERD_FROZEN},
                                                      {1, 30011, SHERD_WORKING, 0},
                                                      {1, 67, SHERD_F32, 0},
                                                      {1, 5000, SHERD_WORKING, SHERD_FROZEN},
                                                      {2, 20480, SHERD_WORKING, 0},
                                                      {3, 1, SHERD_WORKING, 0}}};
    for (int type = SHERD_F32; type <= SHERD_BF16; type++) {
        for (struct job job = sharded_job("none"); next_placement(&job);) {
            job.type = type;
            check_against_the_plan(twin_open(&job, &model, adamw_recipe, 1 + (job.visited + type) % 2,
                                             "zero_optimization: {sub_group_size: 3072}"));
        }
    }
}

static void uneven_models_move_what_they_planned_under_any_limits(void)
{
    uint64_t random = 25;
    for (int trial = 0; trial < 24; trial++) {
        struct job job = sharded_job("nvme");
        struct model_spec model = equal_layers(2 + trial % 7, 0);
        struct recipe recipe = adamw_recipe;
        char config[512];
        int limits[4];
        job.type = trial % 3 ? SHERD_F32 : SHERD_BF16;
        recipe.rule = trial % 4 ? RULE_ADAMW : RULE_LAMB;
        for (int unit = 0; unit < model.units; unit++)
            model.specs[unit].count = 1 + (int64_t)(test_random(&random) % 12000);
        for (int i = 0; i < COUNT_OF(limits); i++)
            limits[i] = (int)(test_random(&random) % 40000);
        snprintf(config, sizeof config,
                 "zero_optimization: {sub_group_size: 4096, prefetch_bucket_size: %d, max_reuse_distance: %d,"
                 "  max_live_parameters: %d, stage3_param_persistence_threshold: %d}",
                 limits[0], 2 * limits[1], limits[2], limits[3] / 16);
        check_against_the_plan(twin_open(&job, &model, recipe, 1, config));
    }
}

static void a_small_tensor_costs_only_its_own_pages(void)
{
    enum { TENSORS = 200, SIZE = 1000, MOST_BYTES = 4 * 4096 }; /* master and bf16 can each touch two pages */
    struct job job = sharded_job("nvme");
    job.type = SHERD_BF16;
    sherd_engine *engine = make_engine(&job, make_config(&job, DEFAULT_BUFFERS));
    REQUIRE_OK(sherd_add_unit(engine, "all", NULL));
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        char name[32];
        snprintf(name, sizeof name, "%d", tensor);
        REQUIRE_OK(sherd_add_tensor(engine, 0, name, SHERD_WORKING, 1, &(int64_t){SIZE}, 0, NULL));
    }
    REQUIRE_OK(sherd_commit(engine));
    for (int tensor = 0; tensor < TENSORS; tensor++)
        REQUIRE_OK(sherd_init_random(engine, tensor, SHERD_CONSTANT, tensor + 1, 0));
    CHECK(job_total(&job, moved(engine).written) <= TENSORS * MOST_BYTES);

    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_FORWARD));
    double before = moved(engine).read;
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        const void *weights;
        REQUIRE_OK(sherd_weights(engine, tensor, SHERD_BF16, &weights));
        CHECK(element(weights, SHERD_BF16, 0) == tensor + 1 &&
              element(weights, SHERD_BF16, SIZE - 1) == tensor + 1);
        field_is(engine, tensor, "weights", tensor + 1, 0);
    }
    CHECK(job_total(&job, moved(engine).read - before) <= TENSORS * MOST_BYTES);
    REQUIRE_OK(sherd_release(engine, 0));
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(adamw_on_nvme_moves_what_the_formula_says),
                                             TEST_CASE(every_placement_moves_what_it_planned),
                                             TEST_CASE(uneven_models_move_what_they_planned_under_any_limits),
                                             TEST_CASE(a_small_tensor_costs_only_its_own_pages),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "1 3", .cases = cases});
}
