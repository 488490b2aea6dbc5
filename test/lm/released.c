/* Files that release 0.1 wrote still open, and training goes on from them as it did in that release. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "test/lm/released_mlp.h"
#include "test/lm/run.h"
#include "test/models/shell.h"
#include "tools/blas.h"

static struct path released_path(const char *name)
{
    return model_path("../version-0.1", name);
}

/* The data are shuffled, so this also needs the position in them and the same order. */
static void the_command_resumes_a_gpt2(void)
{
    REQUIRE(symlink(model_path(".", "").text, scratch_path("models").text) == 0);
    REQUIRE(symlink(released_path("").text, scratch_path("released").text) == 0);
    REQUIRE(system("cd \"$TEST_DIR\" && cp -R released/gpt2-checkpoint saves && chmod -R u+w saves") == 0);
    run(3, 0,
        "train --model models/gpt2 --config models/ds_config.json --data fixture/text.txt --seq 47 --seed 3 "
        "--set train_batch_size=6 --set zero_optimization.stage=2 --set sherd.unit_size=1200 --steps 6 "
        "--checkpoint saves --resume --metrics resumed");
    json_t *ours = read_metrics("resumed"), *theirs = read_metrics("released/gpt2-metrics.jsonl");
    CHECK_EQUAL(json_array_size(ours), 3);
    for (int i = 0; i < 3; i++) {
        CHECK_NEAR(metric(ours, i, "loss") / metric(theirs, 3 + i, "loss"), 1, 3e-6);
        CHECK_NEAR(metric(ours, i, "grad_norm") / metric(theirs, 3 + i, "grad_norm"), 1, 1e-5);
    }
    json_decref(ours);
    json_decref(theirs);
}

/* MPI starts only now, since a process inside an MPI job cannot launch another. */
static sherd_mlp *new_mlp(void)
{
    int started;
    MPI_Initialized(&started);
    test_excuse_leaks(true);
    if (!started)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0});
    test_excuse_leaks(false);
    sherd_mlp *model = NULL;
    REQUIRE_OK(create_mlp(MPI_COMM_SELF, &model));
    return model;
}

static void check_mlp_losses(sherd_mlp *model, int first_step)
{
    json_t *expected = json_load_file(released_path("mlp.json").text, 0, NULL);
    for (int step = first_step; step < MLP_STEPS; step++) {
        struct mlp_batch batch = mlp_batch(step);
        double loss = NAN;
        CHECK_OK(sherd_mlp_train(model, MLP_SAMPLES, SHERD_F64, batch.inputs, batch.targets, &loss));
        CHECK_NEAR(loss / recorded(expected, "losses", step), 1, 1e-5);
    }
    json_decref(expected);
    CHECK_OK(sherd_mlp_free(model));
}

static void an_mlp_starts_from_the_same_weights(void)
{
    sherd_mlp *model = new_mlp();
    struct mlp_batch first = mlp_batch(0);
    CHECK_OK(sherd_mlp_fit_scales(model, MLP_SAMPLES, SHERD_F64, first.inputs, first.targets));
    check_mlp_losses(model, 0);
}

static void an_mlp_resumes(void)
{
    sherd_mlp *model = new_mlp();
    CHECK_OK(sherd_mlp_load(model, released_path("mlp-checkpoint").text, NULL, 0));
    check_mlp_losses(model, MLP_SAVED_STEPS);
}

static void an_exported_mlp_predicts_the_same(void)
{
    sherd_mlp *model = new_mlp();
    struct mlp_batch first = mlp_batch(0);
    double together[MLP_SAMPLES * MLP_OUTPUTS] = {0}, alone[MLP_SAMPLES * MLP_OUTPUTS] = {0};
    CHECK_OK(sherd_mlp_import(model, released_path("mlp-export").text));
    CHECK_OK(sherd_mlp_predict(model, MLP_SAMPLES, SHERD_F64, first.inputs, together));
    CHECK_OK(sherd_mlp_snapshot(model));
    CHECK_OK(sherd_mlp_predict_alone(model, MLP_SAMPLES, SHERD_F64, first.inputs, alone));
    json_t *expected = json_load_file(released_path("mlp.json").text, 0, NULL);
    for (int i = 0; i < MLP_SAMPLES * MLP_OUTPUTS; i++) {
        CHECK_NEAR(together[i], recorded(expected, "outputs", i), 2e-4);
        CHECK_NEAR(alone[i], recorded(expected, "outputs", i), 2e-4);
    }
    json_decref(expected);
    CHECK_OK(sherd_mlp_free(model));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_command_resumes_a_gpt2),
        TEST_CASE(an_mlp_starts_from_the_same_weights),
        TEST_CASE(an_mlp_resumes),
        TEST_CASE(an_exported_mlp_predicts_the_same),
        {0},
    };
    blas_set_threads(1);
    int exit_status = test_main(argc, argv, &(struct test_program){.cases = cases}), started;
    MPI_Initialized(&started);
    if (started)
        MPI_Finalize();
    return exit_status;
}
