/* The MLP's files, and what it refuses. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "test/mlp/support.h"
#include "test/models/files.h"

enum { RANKS = 4 };

#define ADAM "optimizer: {type: 'Adam', params: {lr: 0.01}},"

static const struct design design = {4, {3, 40, 40, 2}, "gelu", "mse", true, true};
static const char *const layouts[] = {ADAM, ADAM "sherd: {ranks_per_node: 2, mlp: {trainers_per_node: 1}}"};

static double train(const struct job *job, sherd_mlp *model, int steps)
{
    struct data data = make_data(&design, 5);
    struct part part = part_of(job, &design, &data);
    double loss = 0;
    for (int step = 0; step < steps; step++)
        REQUIRE_OK(sherd_mlp_train(model, part.count, SHERD_F64, part.inputs, part.targets, &loss));
    return loss;
}

static sherd_mlp *make_trained(const struct job *job, const char *layout)
{
    sherd_mlp *model = make_mlp(job, &design, layout);
    REQUIRE_OK(
        sherd_mlp_set_scales(model, SHERD_INPUTS, (double[]){100001.7, 1e5, 1e5}, (double[]){1, 2, 0.7}));
    REQUIRE_OK(sherd_mlp_set_scales(model, SHERD_OUTPUTS, (double[]){-280, -270}, (double[]){10, 20}));
    train(job, model, 3);
    return model;
}

static void check_that_scales_are_not_fitted(const struct job *job, sherd_mlp *model)
{
    double values[3] = {job->rank, 1, 2};
    CHECK_FAILS(sherd_mlp_fit_scales(model, 1, SHERD_F64, values, values), SHERD_ERR_STATE, "after training");
}

static void a_checkpoint_resumes_with_its_scales(void)
{
    struct job job = job_on(RANKS);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        struct path dir = scratch_path(i ? "pooled" : "unpooled");
        sherd_mlp *first = make_trained(&job, layouts[i]);
        CHECK_FAILS(sherd_mlp_load(first, dir.text, NULL, 0), SHERD_ERR_NO_CHECKPOINT, "");
        REQUIRE_OK(sherd_mlp_save(first, dir.text, NULL, i ? SHERD_SAVE_BACKGROUND : 0));
        double expected = train(&job, first, 3);
        REQUIRE_OK(sherd_mlp_load(first, dir.text, NULL, 0));
        CHECK_EQUAL(train(&job, first, 3), expected);
        CHECK_OK(sherd_mlp_free(first));

        sherd_mlp *second = make_mlp(&job, &design, layouts[1 - i]);
        REQUIRE_OK(sherd_mlp_load(second, dir.text, NULL, 0));
        CHECK_NEAR(train(&job, second, 3), expected, 1e-4 * expected);
        CHECK_OK(sherd_mlp_free(second));
    }
}

static void an_export_predicts_the_same(void)
{
    struct job job = job_on(RANKS);
    struct path dir = scratch_path("export");
    struct data data = make_data(&design, 6);
    double outputs[SAMPLES * MOST_FEATURES];
    sherd_mlp *first = make_trained(&job, layouts[1]), *second = make_mlp(&job, &design, layouts[1]);
    struct serial serial = copy_mlp(&job, &design, first);
    CHECK_FAILS(sherd_mlp_import(second, dir.text), SHERD_ERR_IO, "export/config.json");
    REQUIRE_OK(sherd_mlp_export(first, dir.text, SHERD_F32));
    REQUIRE_OK(sherd_mlp_import(second, dir.text));
    check_that_scales_are_not_fitted(&job, second);
    REQUIRE_OK(sherd_mlp_predict(second, SAMPLES, SHERD_F64, data.inputs, outputs));
    check_outputs(&serial, SAMPLES, data.inputs, outputs, 2e-5);
    free_serial(&serial);
    CHECK_OK(sherd_mlp_free(second));

    sherd_engine *engine;
    second = make_mlp(&job, &design, "");
    REQUIRE_OK(sherd_mlp_engine(second, &engine));
    REQUIRE_OK(sherd_import_weights(engine, dir.text, NULL));
    check_that_scales_are_not_fitted(&job, second);
    CHECK_OK(sherd_mlp_free(second));

    struct design other = design;
    other.activation = "silu";
    second = make_mlp(&job, &other, "");
    REQUIRE_OK(sherd_mlp_save(first, dir.text, NULL, 0));
    CHECK_FAILS(sherd_mlp_import(second, dir.text), SHERD_ERR_FORMAT,
                "its \"activation\" is \"gelu\", not \"silu\"");
    CHECK_FAILS(sherd_mlp_load(second, dir.text, NULL, SHERD_LOAD_WEIGHTS_ONLY), SHERD_ERR_FORMAT,
                "another model");
    CHECK_OK(sherd_mlp_free(first));
    CHECK_OK(sherd_mlp_free(second));
}

static void expect_no_model(const struct job *job, const char *extra, int count, const int64_t *widths,
                            int status, const char *words)
{
    sherd_mlp *model = (sherd_mlp *)&model;
    sherd_config *config = design_config(job, &design, extra);
    CHECK_FAILS(sherd_mlp_create(job->comm, config, count, widths, &model), status, words);
    CHECK(model == NULL);
    sherd_config_free(config);
}

static void a_bad_creation_fails_on_every_rank(void)
{
    struct job job = job_on(RANKS);
    bool odd = job.rank == 2;
    expect_no_model(&job, "", odd ? 1 : 2, design.widths, SHERD_ERR_ARGUMENT, "rank 2: an MLP needs 2");
    expect_no_model(&job, "", 2, (int64_t[]){3, -1}, SHERD_ERR_ARGUMENT, "the width -1");
    expect_no_model(&job, "", 2, (int64_t[]){3, 1 + odd}, SHERD_ERR_MISMATCH, "rank 2: sherd_mlp_create");
    expect_no_model(&job, odd ? layouts[0] : ADAM "sherd: {mlp: {trainers_per_node: 1}}", 4, design.widths,
                    SHERD_ERR_MISMATCH, "sherd.mlp keys");
    expect_no_model(&job, odd ? "sherd: {mlp: {activation: 'relu'}}" : "", 4, design.widths,
                    SHERD_ERR_MISMATCH, "sherd.mlp keys");
    expect_no_model(&job,
                    job.rank == 3 ? "sherd: {mlp: {trainers_per_node: 1, loss: 'mae'}}"
                                  : "sherd: {mlp: {trainers_per_node: 1}}",
                    4, design.widths, SHERD_ERR_MISMATCH, "sherd.mlp");
    expect_no_model(&job, "sherd: {mlp: {loss: 'cross_entropy'}}", 2, (int64_t[]){3, 1}, SHERD_ERR_ARGUMENT,
                    "2 classes");
    expect_no_model(&job, "sherd: {host_memory: 1000, mlp: {trainers_per_node: 2}}", 4, design.widths,
                    SHERD_ERR_MEMORY, "sherd.host_memory");
    expect_no_model(&job, "sherd: {host_memory: 1000}", 4, design.widths, SHERD_ERR_MEMORY,
                    "sherd.host_memory");
    job.comm = MPI_COMM_NULL;
    expect_no_model(&job, "", 4, design.widths, SHERD_ERR_ARGUMENT, "MPI_COMM_NULL");
}

static void one_ranks_mistake_reaches_all_and_changes_nothing(void)
{
    struct job job = job_on(RANKS);
    double values[3] = {1, 1, 1}, loss;
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        sherd_mlp *model = make_trained(&job, layouts[i]), *twin = make_trained(&job, layouts[i]);
        CHECK_FAILS(sherd_mlp_predict_alone(model, 1, SHERD_F64, values, values), SHERD_ERR_STATE,
                    "sherd_mlp_snapshot");
        for (int culprit = 0; culprit < RANKS; culprit += 3) {
            bool odd = job.rank == culprit;
            CHECK_FAILS(sherd_mlp_train(model, odd ? -1 : 1, SHERD_F64, values, values, &loss),
                        SHERD_ERR_ARGUMENT, "-1 samples");
            CHECK_FAILS(sherd_mlp_train(model, 1, odd ? SHERD_BF16 : SHERD_F64, values, values, NULL),
                        SHERD_ERR_ARGUMENT, "type");
            CHECK_FAILS(sherd_mlp_predict(model, 1, SHERD_F64, values, odd ? NULL : values),
                        SHERD_ERR_ARGUMENT, "NULL");
            CHECK_FAILS(odd ? sherd_mlp_snapshot(model)
                            : sherd_mlp_train(model, 0, SHERD_F64, NULL, NULL, NULL),
                        SHERD_ERR_MISMATCH, "another call");
            CHECK_FAILS(odd ? sherd_mlp_agree(model, sherd_set_error(SHERD_ERR_IO, "my mesh"))
                            : sherd_mlp_snapshot(model),
                        SHERD_ERR_IO, "my mesh");
            CHECK_FAILS(sherd_mlp_set_scales(model, SHERD_INPUTS, values, (double[]){1, !odd, 1}),
                        SHERD_ERR_ARGUMENT, "input 1");
            CHECK_FAILS(sherd_mlp_set_scales(model, SHERD_INPUTS, (double[]){odd, 0, 0}, values),
                        SHERD_ERR_MISMATCH, "other arguments");
            CHECK_FAILS(sherd_mlp_fit_scales(model, 1, SHERD_F64, values, (double[]){0, odd ? NAN : 0}),
                        SHERD_ERR_ARGUMENT, "output 1");
        }
        CHECK_FAILS(sherd_mlp_fit_scales(model, 0, SHERD_F64, NULL, NULL), SHERD_ERR_ARGUMENT,
                    "no rank has a sample");
        check_that_scales_are_not_fitted(&job, model);
        sherd_engine *engine;
        REQUIRE_OK(sherd_mlp_engine(model, &engine));
        REQUIRE_OK(job.rank == 0 ? sherd_set_sample_weight(engine, 2) : 0);
        CHECK_FAILS(sherd_mlp_train(model, 1, SHERD_F64, values, values, &loss), SHERD_ERR_STATE,
                    "sherd_set_sample_weight");
        REQUIRE_OK(job.rank == 0 ? sherd_set_sample_weight(engine, 1) : 0);
        CHECK_FAILS(sherd_mlp_save(model, "/dev/null/x", NULL, 0), SHERD_ERR_IO, "/dev/null");
        CHECK_EQUAL(train(&job, model, 2), train(&job, twin, 2));
        CHECK_OK(sherd_mlp_free(twin));

        if (job.rank != 1)
            CHECK_FAILS(sherd_mlp_snapshot(model), SHERD_ERR_MISMATCH, "free");
        CHECK(sherd_mlp_free(model) == SHERD_ERR_MISMATCH || job.rank != 1);
    }
    CHECK_FAILS(sherd_mlp_train(NULL, 0, SHERD_F64, NULL, NULL, NULL), SHERD_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sherd_mlp_snapshot(NULL), SHERD_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sherd_mlp_load(NULL, ".", NULL, 0), SHERD_ERR_ARGUMENT, "NULL");
}

static void a_dry_model_plans_what_a_real_one_takes(void)
{
    struct job job = job_on(RANKS);
    job.stage = 3;
    sherd_config *config = design_config(
        &job, &design, "train_micro_batch_size_per_gpu: 100, sherd: {mlp: {trainers_per_node: 2}}");
    sherd_mlp *real, *dry;
    sherd_engine *engines[2];
    REQUIRE_OK(sherd_mlp_create(job.comm, config, design.count, design.widths, &real));
    REQUIRE_OK(sherd_mlp_create_dry(config, job.rank / 2, RANKS, 1, design.count, design.widths, &dry));
    REQUIRE_OK(sherd_mlp_engine(real, &engines[0]));
    REQUIRE_OK(sherd_mlp_engine(dry, &engines[1]));
    CHECK(mlp_statistic(dry, "activation_bytes") > sizeof(float) * 200 * 40);
    if (engines[0])
        CHECK_EQUAL(statistic(engines[0], "planned_host_bytes"), statistic(engines[1], "planned_host_bytes"));
    CHECK_FAILS(sherd_mlp_snapshot(dry), SHERD_ERR_STATE, "only plans");
    CHECK_OK(sherd_mlp_free(dry));
    CHECK_OK(sherd_mlp_free(real));
    sherd_config_free(config);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(a_checkpoint_resumes_with_its_scales),
                                             TEST_CASE(an_export_predicts_the_same),
                                             TEST_CASE(a_bad_creation_fails_on_every_rank),
                                             TEST_CASE(one_ranks_mistake_reaches_all_and_changes_nothing),
                                             TEST_CASE(a_dry_model_plans_what_a_real_one_takes),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "4", .cases = cases});
}
