/* From a config to a running engine, in one process that no launcher started. */
#include <stdio.h>

#include "test/device/caller.h"
#include "test/engine/rig.h"

static void train_once_and_free(sherd_engine *engine)
{
    add_vector(engine, "A", SHERD_WORKING, VECTOR_SIZE, 0);
    REQUIRE_OK(sherd_commit(engine));
    step_with(engine, 2);
    CHECK(field_is(engine, A, "weights", -2, 0));
    CHECK_OK(sherd_free(engine));
}

static void a_lone_process_trains_from_a_file_and_says_so(void)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/config.json", test_scratch_dir());
    FILE *file = fopen(path, "w");
    REQUIRE(file != NULL);
    fputs("{\"zero_optimization\": {\"stage\": 2}, \"fp16\": {\"enabled\": true}}\n", file);
    CHECK(fclose(file) == 0);

    struct job job = job_alone(SHERD_F32);
    sherd_config *config = make_config(&job, "{}");
    CHECK_OK(sherd_config_read_file(config, path));
    train_once_and_free(make_engine(&job, config));
    CHECK_EQUAL(logged("3301 fp16 parameters at stage 2 on 1 rank"), 1);
}

static void engines_in_turn_leave_nothing_behind(void)
{
    struct job job = job_alone(SHERD_F16);
    for (job.stage = 3; job.stage >= 2; job.stage--) {
        sherd_engine *engine = make_engine(&job, make_config(&job, "train_batch_size: %d", job.stage));
        CHECK_EQUAL(statistic(engine, "stage"), job.stage);
        CHECK_EQUAL(statistic(engine, "micro_batch_size"), job.stage);
        train_once_and_free(engine);
    }
    sherd_engine *plain;
    REQUIRE_OK(sherd_create(job.comm, NULL, &plain));
    CHECK_EQUAL(statistic(plain, "stage"), 0);
    CHECK_EQUAL(statistic(plain, "working_type"), SHERD_F32);
    CHECK_EQUAL(statistic(plain, "micro_batch_size"), 0);
    CHECK_OK(sherd_free(plain));
}

static void every_conflict_with_the_caller_is_in_one_error(void)
{
    static const char *const expectations[][2] = {{"train_batch_size", "16"},
                                                  {"train_micro_batch_size_per_gpu", "2"},
                                                  {"gradient_accumulation_steps", "8"},
                                                  {"gradient_clipping", "0.5"},
                                                  {"optimizer.params.betas", "[0.8, 0.9]"},
                                                  {"fp16.enabled", "false"}};
    struct job job = job_alone(SHERD_F32);
    sherd_config *config =
        make_config(&job, "fp16: {enabled: true}, train_batch_size: 8, train_micro_batch_size_per_gpu: 4, "
                          "gradient_accumulation_steps: 2,"
                          "optimizer: {type: 'Adam', params: {betas: [0.9, 0.999]}}");
    for (int i = 0; i < COUNT_OF(expectations); i++)
        CHECK_OK(sherd_config_expect(config, expectations[i][0], expectations[i][1]));
    sherd_engine *engine;
    int status = sherd_create(job.comm, config, &engine);
    for (int i = 0; i < COUNT_OF(expectations); i++)
        CHECK_FAILS(status, SHERD_ERR_CONFIG, expectations[i][0]);
    CHECK(engine == NULL);
    sherd_config_free(config);
}

static void old_and_new_spellings_of_offload_are_understood(void)
{
    const char *at_home = device_is_imposed() ? "optimizer on the GPU" : "optimizer in memory";
    const char *const choices[][2] = {{"cpu_offload: true", "optimizer pinned"},
                                      {"cpu_offload: false", at_home},
                                      {"offload_optimizer: {device: 'cpu'}", "optimizer pinned"},
                                      {"offload_optimizer: {device: 'none'}", at_home}};
    struct job job = job_alone(SHERD_F16);
    for (int i = 0; i < COUNT_OF(choices); i++) {
        sherd_config *config = make_bare_config();
        char text[256];
        snprintf(text, sizeof text,
                 "optimizer: {type: 'SGD', params: {lr: 1}}, gradient_clipping: 0, zero_optimization: "
                 "{stage: 2, %s}",
                 choices[i][0]);
        CHECK_OK(sherd_config_read_string(config, text));
        train_once_and_free(make_engine(&job, config));
        CHECK_EQUAL(logged(choices[i][1]), 1);
    }
}

static void the_model_is_fixed_once_committed(void)
{
    struct job job = job_alone(SHERD_F32);
    sherd_engine *engine = make_pair(&job, "");
    int tensors;
    CHECK_FAILS(sherd_add_unit(engine, "late", NULL), SHERD_ERR_STATE, "commit");
    CHECK_FAILS(sherd_add_tensor(engine, A, "late", SHERD_F32, 0, NULL, 0, NULL), SHERD_ERR_STATE, "commit");
    CHECK_OK(sherd_tensor_count(engine, &tensors));
    CHECK_EQUAL(tensors, 2);
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_lone_process_trains_from_a_file_and_says_so),
        TEST_CASE(engines_in_turn_leave_nothing_behind),
        TEST_CASE(every_conflict_with_the_caller_is_in_one_error),
        TEST_CASE(old_and_new_spellings_of_offload_are_understood),
        TEST_CASE(the_model_is_fixed_once_committed),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "", .plain_mpi_init = true, .cases = cases});
}
