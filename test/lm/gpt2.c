/* A larger GPT-2 over twenty steps against transformers; loss scaling, sampling and mistakes in calls. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sherd_models.h"
#include "test/models/files.h"
#include "tools/blas.h"

enum { SAMPLE_SIZE = FIXTURE_LENGTH + 1 };

static int rank, ranks;
static char *text;
static int text_samples;

struct variant {
    int stage, flags;
    const char *config; /* read after the fixture's */
    const char *source; /* NULL: the fixture */
    bool on_nvme;
};

struct trainer {
    sherd_engine *engine;
    sherd_gpt2 *model;
    int notices_of_dropout;
};

struct history {
    double loss[FIXTURE_STEPS], grad_norm[FIXTURE_STEPS];
};

static void count_notices(void *context, int level, const char *message)
{
    *(int *)context += level == SHERD_LOG_NOTICE && strstr(message, "dropout");
}

static void set_number(sherd_config *config, const char *key, int number)
{
    char value[16];
    snprintf(value, sizeof value, "%d", number);
    REQUIRE_OK(sherd_config_set(config, key, value));
}

static void create(struct trainer *trainer, struct variant variant, MPI_Comm comm)
{
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    if (!text)
        text = read_file(fixture_path("text.txt").text, NULL);
    text_samples = ((int)strlen(text) - 1) / FIXTURE_LENGTH;
    test_context("stage %d, flags %d, nvme %d, %s", variant.stage, variant.flags, variant.on_nvme,
                 variant.config ? variant.config : "{}");

    *trainer = (struct trainer){0};
    sherd_config *config;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_config_set_log(config, count_notices, &trainer->notices_of_dropout));
    REQUIRE_OK(sherd_config_read_file(config, fixture_path("ds_config.json").text));
    REQUIRE_OK(sherd_config_read_string(config, variant.config ? variant.config : "{}"));
    set_number(config, "zero_optimization.stage", variant.stage);
    set_number(config, "sherd.threads", 1);
    if (variant.on_nvme) {
        REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_optimizer.device", "nvme"));
        REQUIRE_OK(
            sherd_config_set(config, "zero_optimization.offload_optimizer.nvme_path", test_scratch_dir()));
    }
    if (variant.on_nvme && variant.stage == 3) {
        REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_param.device", "nvme"));
        REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_param.nvme_path", test_scratch_dir()));
        set_number(config, "zero_optimization.stage3_param_persistence_threshold", 0);
    }
    REQUIRE_OK(sherd_create(comm, config, &trainer->engine));
    sherd_config_free(config);
    REQUIRE_OK(sherd_gpt2_create(variant.source ? variant.source : fixture_path("").text, &trainer->model));
}

static void start(struct trainer *trainer, struct variant variant, MPI_Comm comm)
{
    create(trainer, variant, comm);
    REQUIRE_OK(
        sherd_gpt2_attach(trainer->model, trainer->engine, FIXTURE_BATCH, FIXTURE_LENGTH, variant.flags));
    REQUIRE_OK(sherd_gpt2_init_weights(trainer->model, 0));
}

static void finish(struct trainer *trainer)
{
    sherd_gpt2_free(trainer->model);
    CHECK_OK(sherd_free(trainer->engine));
}

static double stat_of(const struct trainer *trainer, const char *name)
{
    double value = NAN;
    CHECK_OK(sherd_stat(trainer->engine, name, &value));
    return value;
}

static const int32_t *samples_from(int position, int count)
{
    static int32_t tokens[FIXTURE_BATCH * SAMPLE_SIZE];
    for (int i = 0; i < count * SAMPLE_SIZE; i++)
        tokens[i] = (unsigned char)
            text[(position + i / SAMPLE_SIZE) % text_samples * FIXTURE_LENGTH + i % SAMPLE_SIZE];
    return tokens;
}

/* Returns the mean loss of the fixture's batch for that step. */
static double train_step(const struct trainer *trainer, int step)
{
    int count = FIXTURE_BATCH / ranks, first = rank * count;
    double losses[FIXTURE_BATCH], sum;
    int position = step * FIXTURE_BATCH;
    REQUIRE_OK(sherd_gpt2_train(trainer->model, count, samples_from(position + first, count), losses));
    REQUIRE_OK(sherd_sum(trainer->engine, losses, count, &sum));
    return sum / FIXTURE_BATCH;
}

static struct history train(struct variant variant)
{
    struct trainer trainer;
    struct history history;
    start(&trainer, variant, MPI_COMM_WORLD);
    for (int step = 0; step < FIXTURE_STEPS; step++) {
        history.loss[step] = train_step(&trainer, step);
        history.grad_norm[step] = stat_of(&trainer, "grad_norm");
    }
    CHECK_EQUAL(stat_of(&trainer, "nvme_bytes") > 0, variant.on_nvme);
    finish(&trainer);
    return history;
}

static void check_against_transformers(struct history history, double tolerance)
{
    for (int step = 0; step < FIXTURE_STEPS; step++) {
        CHECK_NEAR(history.loss[step] / expected_number(step, "loss"), 1, tolerance);
        CHECK_NEAR(history.grad_norm[step] / expected_number(step, "grad_norm"), 1, tolerance);
    }
}

static void check_same_bits(struct history a, struct history b)
{
    for (int step = 0; step < FIXTURE_STEPS; step++) {
        CHECK_EQUAL(a.loss[step], b.loss[step]);
        CHECK_EQUAL(a.grad_norm[step], b.grad_norm[step]);
    }
}

static void every_stage_matches_transformers(void)
{
    for (int stage = 0; stage <= 3; stage++) {
        struct history plain = train((struct variant){.stage = stage});
        check_against_transformers(plain, 1e-4);
        check_same_bits(plain,
                        train((struct variant){.stage = stage, .flags = SHERD_RECOMPUTE, .on_nvme = true}));
    }
}

static void sixteen_bit_types_follow_fp32(void)
{
    struct variant bf16 = {.stage = 3, .config = "{\"bf16\": {\"enabled\": true}}"};
    struct variant fp16 = {.stage = 2, .config = "{\"fp16\": {\"enabled\": true, \"loss_scale\": 1024}}"};
    struct history rough = train(bf16);
    check_against_transformers(rough, 2e-2);
    CHECK(fabs(rough.loss[0] / expected_number(0, "loss") - 1) > 1e-6);
    check_against_transformers(train(fp16), 2e-3);
}

static void fp16_overflow_lowers_the_loss_scale(void)
{
    struct variant variant = {.stage = 1,
                              .config = "{\"fp16\": {\"enabled\": true, \"initial_scale_power\": 24}}"};
    struct trainer trainer;
    start(&trainer, variant, MPI_COMM_WORLD);
    for (int i = 0; i < FIXTURE_STEPS && stat_of(&trainer, "updates") == 0; i++)
        CHECK_NEAR(train_step(&trainer, 0) / expected_number(0, "loss"), 1, 2e-3);
    CHECK(stat_of(&trainer, "skipped") > 0);
    CHECK_NEAR(stat_of(&trainer, "grad_norm") / expected_number(0, "grad_norm"), 1, 2e-3);
    finish(&trainer);
}

static void greedy_text_matches_transformers(void)
{
    struct trainer trainer;
    start(&trainer, (struct variant){.stage = 3}, MPI_COMM_WORLD);
    CHECK_EQUAL(trainer.notices_of_dropout, rank == 0);
    json_t *expected = load_expected(), *greedy = json_object_get(expected, "greedy_tokens");
    int32_t tokens[2 * FIXTURE_LENGTH] = {0};
    int64_t count = (int64_t)json_array_size(greedy) - FIXTURE_PROMPT;
    REQUIRE(count > 0 && count <= FIXTURE_LENGTH);
    memcpy(tokens, samples_from(0, 1), FIXTURE_PROMPT * sizeof *tokens);
    CHECK_OK(sherd_gpt2_generate(trainer.model, FIXTURE_PROMPT, count, 0, 0, tokens));
    for (size_t i = 0; i < json_array_size(greedy); i++)
        CHECK_EQUAL(tokens[i], json_integer_value(json_array_get(greedy, i)));
    json_decref(expected);
    finish(&trainer);
}

/* Drawn tokens must be as surprising on average as the model's own distribution says. */
static void drawn_tokens_follow_the_model(void)
{
    enum { DRAWS = 400 };
    struct trainer trainer;
    create(&trainer, (struct variant){0}, MPI_COMM_SELF);
    REQUIRE_OK(sherd_gpt2_attach(trainer.model, trainer.engine, 1, 1, 0));
    REQUIRE_OK(sherd_gpt2_init_weights(trainer.model, 0));
    double surprise[256], entropy = 0, mean_square = 0, mean_drawn = 0;
    for (int32_t token = 0; token < 256; token++) {
        REQUIRE_OK(sherd_gpt2_evaluate(trainer.model, 1, (int32_t[]){'a', token}, &surprise[token]));
        entropy += exp(-surprise[token]) * surprise[token];
        mean_square += exp(-surprise[token]) * pow(surprise[token], 2);
    }
    for (int seed = 0; seed < DRAWS; seed++) {
        int32_t tokens[2] = {'a'};
        REQUIRE_OK(sherd_gpt2_generate(trainer.model, 1, 1, 1, seed, tokens));
        mean_drawn += surprise[tokens[1]] / DRAWS;
    }
    CHECK_NEAR(mean_drawn, entropy, 3 * sqrt((mean_square - entropy * entropy) / DRAWS));
    finish(&trainer);
}

static void one_ranks_mistake_reaches_all_and_changes_nothing(void)
{
    struct trainer trainer;
    struct variant variant = {.stage = 3};
    start(&trainer, variant, MPI_COMM_WORLD);
    bool errs = rank == ranks - 1;
    int32_t tokens[SAMPLE_SIZE] = {[FIXTURE_LENGTH] = errs ? 256 : 0};
    CHECK_FAILS(sherd_gpt2_train(trainer.model, 1, tokens, NULL), SHERD_ERR_ARGUMENT,
                "token 256 at index 70");
    CHECK_FAILS(sherd_gpt2_evaluate(trainer.model, errs ? 7 : 0, tokens, NULL), SHERD_ERR_ARGUMENT,
                "room for 6");
    CHECK_FAILS(sherd_gpt2_train(trainer.model, errs, NULL, NULL), SHERD_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sherd_gpt2_generate(trainer.model, 1, 1, errs ? NAN : 1, 0, tokens), SHERD_ERR_ARGUMENT,
                "temperature");
    CHECK_FAILS(sherd_gpt2_attach(trainer.model, trainer.engine, 1, 1, 0), SHERD_ERR_STATE, "new model");
    CHECK_NEAR(train_step(&trainer, 0) / expected_number(0, "loss"), 1, 1e-4);
    finish(&trainer);
}

static void attaching_refuses_what_cannot_run(void)
{
    struct trainer trainer;
    create(&trainer, (struct variant){.config = "{\"sherd\": {\"fp64\": true}}"}, MPI_COMM_WORLD);
    CHECK_FAILS(sherd_gpt2_train(trainer.model, 0, NULL, NULL), SHERD_ERR_STATE, "sherd_gpt2_attach");
    CHECK_FAILS(sherd_gpt2_attach(trainer.model, trainer.engine, 1, 81, 0), SHERD_ERR_ARGUMENT, "1 to 80");
    CHECK_FAILS(sherd_gpt2_attach(trainer.model, trainer.engine, 1, 8, 0), SHERD_ERR_UNSUPPORTED, "fp64");
    finish(&trainer);

    create(&trainer, (struct variant){.source = "gpt2-xl"}, MPI_COMM_WORLD);
    CHECK_FAILS(sherd_gpt2_attach(trainer.model, trainer.engine, 2000000, 1024, 0), SHERD_ERR_MEMORY,
                "activations");
    finish(&trainer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_stage_matches_transformers),
        TEST_CASE(sixteen_bit_types_follow_fp32),
        TEST_CASE(fp16_overflow_lowers_the_loss_scale),
        TEST_CASE(greedy_text_matches_transformers),
        TEST_CASE(drawn_tokens_follow_the_model),
        TEST_CASE(one_ranks_mistake_reaches_all_and_changes_nothing),
        TEST_CASE(attaching_refuses_what_cannot_run),
        {0},
    };
    blas_set_threads(1);
    int exit_status = test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
    free(text);
    return exit_status;
}
