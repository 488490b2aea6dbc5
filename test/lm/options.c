/* What else the language models promise: savings of memory, inference, labels, files and random weights. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/lm/run.h"
#include "tools/blas.h"

/* ---- Threads, recomputation and sherd.unit_size ---- */

/* A whole batch is large enough for the threads to share, and takes the head two turns. */
static void threads_and_recomputation_change_no_bit(void)
{
    for (int i = world_rank(); i < MODELS; i += world_size()) {
        struct variant variant = {.model = model_names[i],
                                  .course = (enum course)(i % COURSES),
                                  .unit_size = unit_sizes[i % 2],
                                  .alone = true,
                                  .reproducible = true};
        struct history plain = train_and_check(variant);
        variant.flags = SHERD_RECOMPUTE;
        variant.threads = 3;
        struct history other = train_and_check(variant);
        check_same_bits(&plain, &other);
    }
}

static double after_a_step(struct variant variant, double (*stat)(const struct run *, const char *),
                           const char *name)
{
    struct run run;
    start_run(&run, variant);
    train_step(&run, 0);
    double value = stat(&run, name);
    finish_run(&run);
    return value;
}

static void options_save_memory(void)
{
    struct variant plain = {.model = "qwen3-biased", .stage = 3}, other = plain;
    other.flags = SHERD_RECOMPUTE;
    CHECK(after_a_step(other, model_stat, "activation_bytes") <
          0.8 * after_a_step(plain, model_stat, "activation_bytes"));
    other.course = FROZEN_BELOW;
    CHECK(after_a_step(other, engine_stat, "trainable_parameters") <
          0.7 * after_a_step(plain, engine_stat, "trainable_parameters"));
}

/* No acquire may bring more than sherd.unit_size weights, so there must be enough of them. */
static void large_layers_are_cut(void)
{
    for (int i = 0; i < MODELS; i++) {
        struct run run;
        start_run(&run, (struct variant){.model = model_names[i],
                                         .stage = 3,
                                         .unit_size = 200,
                                         .config = "{'sherd': {'shared_memory': false}}"});
        double before = engine_stat(&run, "gathers");
        evaluate_step(&run, 0);
        CHECK(engine_stat(&run, "gathers") - before >= engine_stat(&run, "parameters") / 200);
        finish_run(&run);
    }
}

/* Products take a matrix this large in several tiles. No recording could be that large, so the same model in
   small pieces, as the recordings vouch for them, stands in for one. */
static void check_tiles(const char *config, const int32_t tokens[5])
{
    struct path folder = folder_with_config(config);
    double losses[2][3], norms[2][3];
    for (int cut = 0; cut <= 1; cut++) {
        struct run run;
        create_run(&run, (struct variant){
                             .model = "gpt2",
                             .source = folder.text,
                             .stage = 3,
                             .unit_size = cut * 300000,
                         });
        REQUIRE_OK(sherd_gpt2_attach(run.model, run.engine, 1, 4, 0));
        REQUIRE_OK(sherd_gpt2_init_weights(run.model, 0));
        for (int step = 0; step < 3; step++) {
            REQUIRE_OK(sherd_gpt2_train(run.model, 1, tokens, &losses[cut][step]));
            norms[cut][step] = engine_stat(&run, "grad_norm");
        }
        finish_run(&run);
    }
    for (int step = 0; step < 3; step++) {
        CHECK_NEAR(losses[0][step] / losses[1][step], 1, 3e-6);
        CHECK_NEAR(norms[0][step] / norms[1][step], 1, 3e-5);
    }
}

static void tiles_agree_with_pieces(void)
{
    check_tiles("{'model_type': 'gpt2', 'n_layer': 1, 'n_embd': 8, 'n_head': 2, 'n_inner': 100003, "
                "'vocab_size': 100003}",
                (int32_t[]){3, 100002, 98304, 98303, 7});
    check_tiles("{'model_type': 'llama', 'num_hidden_layers': 1, 'hidden_size': 8, 'num_attention_heads': 2, "
                "'intermediate_size': 100003, 'vocab_size': 256, 'mlp_bias': true}",
                (int32_t[]){3, 255, 0, 3, 7});
}

/* ---- Without training ---- */

static void inference_needs_no_training_state(void)
{
    for (int i = 0; i < MODELS; i++) {
        struct run run;
        start_run(&run, (struct variant){.model = model_names[i],
                                         .course = LABELLED,
                                         .stage = i % 4,
                                         .flags = SHERD_INFERENCE_ONLY,
                                         .unit_size = unit_sizes[i % 3]});
        CHECK_EQUAL(engine_stat(&run, "gradient_bytes"), 0);
        CHECK_EQUAL(engine_stat(&run, "optimizer_bytes"), 0);
        double sums[BATCH];
        CHECK_OK(sherd_gpt2_evaluate_labelled(run.model, BATCH, **run.tokens, **run.labels, sums));
        for (int sample = 0; sample < BATCH; sample++) {
            double expected = recorded(run.course, "first_sums", sample);
            CHECK_NEAR(sums[sample], expected, 3e-6 * expected);
        }
        check_continuation(&run);
        CHECK_FAILS(sherd_gpt2_train(run.model, 1, **run.tokens, NULL), SHERD_ERR_STATE,
                    "SHERD_INFERENCE_ONLY");
        finish_run(&run);
    }
}

static void absent_labels_are_the_tokens(void)
{
    struct run run;
    start_run(&run, (struct variant){.model = "qwen2", .stage = 2});
    double sums[BATCH];
    CHECK_OK(sherd_gpt2_train_labelled(run.model, run.rank ? 0 : BATCH, **run.tokens, NULL, sums));
    for (int sample = 0; run.rank == 0 && sample < BATCH; sample++)
        CHECK_NEAR(sums[sample] / recorded(run.course, "first_sums", sample), 1, 3e-6);
    CHECK_NEAR(engine_stat(&run, "grad_norm") / recorded(run.course, "grad_norms", 0), 1, 1e-5);
    finish_run(&run);
}

static void bad_or_empty_labels_change_nothing(void)
{
    struct run run;
    start_run(&run, (struct variant){.model = "smollm", .course = LABELLED, .stage = 3});
    bool errs = run.rank == run.ranks - 1;
    int32_t labels[LENGTH + 1];
    for (int i = 0; i <= LENGTH; i++)
        labels[i] = SHERD_NO_LABEL;
    double sum = NAN;
    CHECK_OK(sherd_gpt2_train_labelled(run.model, 1, **run.tokens, labels, &sum));
    CHECK_EQUAL(sum, 0);
    CHECK_EQUAL(engine_stat(&run, "updates"), 0);

    labels[LENGTH] = errs ? 53 : 0;
    CHECK_FAILS(sherd_gpt2_train_labelled(run.model, 1, **run.tokens, labels, NULL), SHERD_ERR_ARGUMENT,
                "label 53");
    labels[LENGTH] = errs ? -1 : 0;
    CHECK_FAILS(sherd_gpt2_evaluate_labelled(run.model, 1, **run.tokens, labels, NULL), SHERD_ERR_ARGUMENT,
                "label -1");
    CHECK_FAILS(sherd_gpt2_freeze(run.model, "*"), SHERD_ERR_STATE, "sherd_gpt2_attach");
    for (int step = 0; step < 2; step++)
        CHECK_NEAR(train_step(&run, step) / recorded(run.course, "losses", step), 1, 3e-6);
    finish_run(&run);
}

/* ---- Files ---- */

/* The second run has other units, another stage and no other way to know the model than the files. */
static void exports_and_checkpoints_carry_a_run_on(void)
{
    for (int i = 0; i < MODELS; i++) {
        char name[64];
        snprintf(name, sizeof name, "export-%d-%s", world_size(), model_names[i]);
        struct path exported = scratch_path(name);
        snprintf(name, sizeof name, "saves-%d-%s", world_size(), model_names[i]);
        struct path saves = scratch_path(name);
        struct variant variant = {.model = model_names[i],
                                  .course = (enum course)(i % COURSES),
                                  .stage = 3,
                                  .unit_size = unit_sizes[i % 3]};
        struct run run;
        start_run(&run, variant);
        train_step(&run, 0);
        train_step(&run, 1);
        CHECK_OK(sherd_gpt2_export(run.model, exported.text, SHERD_F32));
        CHECK_OK(sherd_save(run.engine, saves.text, NULL, 0));
        finish_run(&run);

        variant.source = exported.text;
        variant.stage = i % 3;
        variant.unit_size = unit_sizes[(i + 1) % 3];
        start_run(&run, variant);
        CHECK_NEAR(evaluate_step(&run, 2) / recorded(run.course, "losses", 2), 1, 3e-6);
        CHECK_OK(sherd_load(run.engine, saves.text, NULL, 0));
        for (int step = 2; step < STEPS; step++)
            CHECK_NEAR(train_step(&run, step) / recorded(run.course, "losses", step), 1, 3e-6);
        finish_run(&run);
    }
}

/* As transformers starts a Llama. */
static void check_random_start(const char *name, const double *weights, int64_t count)
{
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += weights[i] * weights[i];
    if (strstr(name, "bias") || strstr(name, "norm"))
        CHECK_EQUAL(squares, strstr(name, "bias") ? 0 : count);
    else
        CHECK_NEAR(sqrt(squares / (double)count), 0.02, 4 * 0.02 / sqrt(2 * (double)count));
}

static void random_weights_depend_on_the_seed_alone(void)
{
    char *config = read_file(model_path("llama2", "config.json").text, NULL);
    struct path folder = folder_with_config(config);
    free(config);
    struct run alone, cut;
    start_run(&alone, (struct variant){.model = "llama2", .source = folder.text, .alone = true});
    start_run(&cut, (struct variant){.model = "llama2", .source = folder.text, .stage = 3, .unit_size = 200});
    const json_t *tensors = json_object_get(alone.expected, "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const char *tensor = json_string_value(json_array_get(tensors, i));
        int64_t count;
        double *ours = read_weights(&alone, tensor, &count), *theirs = read_weights(&cut, tensor, &count);
        CHECK(memcmp(ours, theirs, (size_t)count * sizeof *ours) == 0);
        check_random_start(tensor, ours, count);
        free(ours);
        free(theirs);
    }
    double loss = evaluate_step(&cut, 0);
    CHECK_OK(sherd_gpt2_init_weights(cut.model, 1));
    CHECK(evaluate_step(&cut, 0) != loss);
    finish_run(&alone);
    finish_run(&cut);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(threads_and_recomputation_change_no_bit),
        TEST_CASE(options_save_memory),
        TEST_CASE(large_layers_are_cut),
        TEST_CASE(tiles_agree_with_pieces),
        TEST_CASE(inference_needs_no_training_state),
        TEST_CASE(absent_labels_are_the_tokens),
        TEST_CASE(bad_or_empty_labels_change_nothing),
        TEST_CASE(exports_and_checkpoints_carry_a_run_on),
        TEST_CASE(random_weights_depend_on_the_seed_alone),
        {0},
    };
    blas_set_threads(1);
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
