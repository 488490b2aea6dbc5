/* The language models on the emulator, or on a GPU. */
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "test/emulator/emulator.h"
#include "test/lm/run.h"
#include "tools/blas.h"

static void train_on_gpu(struct variant variant, bool alone)
{
    variant.on_gpu = true;
    variant.alone = alone;
    train_and_check(variant);
}

/* The CPU is held to the same recordings. Heads of depth 8 and 16 take cuDNN's attention in 16 bits. */
static void every_family_matches_transformers(void)
{
    static const struct variant on_one_rank[] = {
        {.model = "gpt2", .unit_size = 1200},
        {.model = "gpt2-untied", .precision = BF16, .course = LABELLED_AND_FROZEN, .stage = 2},
        {.model = "smollm", .course = LABELLED, .stage = 3, .flags = SHERD_RECOMPUTE},
        {.model = "llama3", .precision = BF16, .course = FROZEN_BELOW},
        {.model = "qwen2", .precision = FP16, .stage = 1},
        {.model = "qwen3", .course = LABELLED_AND_FROZEN, .stage = 3, .unit_size = 200, .on_nvme = true},
    };
    static const struct variant on_several[] = {
        {.model = "gpt2-untied", .course = LABELLED, .division = LOPSIDED, .stage = 3, .unit_size = 200},
        {.model = "llama2", .course = FROZEN_BELOW, .division = RAGGED, .stage = 2},
        {.model = "llama3-tied", .precision = BF16, .course = LABELLED, .stage = 3, .unit_size = 1200},
        {.model = "qwen3", .precision = FP16, .stage = 3, .flags = SHERD_RECOMPUTE},
    };
    for (int i = world_rank(); i < SHERD_COUNT_OF(on_one_rank); i += world_size())
        train_on_gpu(on_one_rank[i], true);
    for (int i = 0; i < SHERD_COUNT_OF(on_several); i++)
        train_on_gpu(on_several[i], false);
}

static void reproducible_runs_give_the_same_bits_on_any_ranks(void)
{
    struct variant variant = {.model = "qwen3",
                              .course = LABELLED,
                              .division = SINGLY,
                              .precision = BF16,
                              .unit_size = 700,
                              .alone = true,
                              .on_gpu = true,
                              .reproducible = true};
    struct history alone = train_and_check(variant);
    variant.alone = false;
    variant.stage = 3;
    variant.flags = SHERD_RECOMPUTE;
    struct history together = train_and_check(variant);
    check_same_bits(&alone, &together);
}

/* Copies of a batch have its gradient, and these have more tokens than the head takes in one turn. */
static void a_large_batch_takes_the_head_two_turns(void)
{
    enum { COPIES = 8 };
    static int32_t tokens[COPIES][BATCH][LENGTH + 1];
    struct run run;
    create_run(&run,
               (struct variant){.model = "gpt2-untied", .precision = FP16, .unit_size = 700, .on_gpu = true});
    REQUIRE_OK(sherd_gpt2_attach(run.model, run.engine, (int64_t)COPIES * BATCH, LENGTH, 0));
    REQUIRE_OK(sherd_gpt2_init_weights(run.model, 0));
    for (int copy = 0; copy < COPIES; copy++)
        memcpy(tokens[copy], run.tokens[0], sizeof tokens[copy]);
    double sums[COPIES * BATCH], tolerance = tolerance_of(run.variant);
    CHECK_OK(sherd_gpt2_train_labelled(run.model, (int64_t)COPIES * BATCH, **tokens, NULL, sums));
    for (int sample = 0; sample < COPIES * BATCH; sample++)
        CHECK_NEAR(sums[sample] / recorded(run.course, "first_sums", sample % BATCH), 1, tolerance / 4);
    CHECK_NEAR(engine_stat(&run, "grad_norm") / recorded(run.course, "grad_norms", 0), 1, tolerance);
    finish_run(&run);
}

static void check_inference(const char *model)
{
    struct run run;
    start_run(&run, (struct variant){.model = model,
                                     .course = LABELLED,
                                     .stage = 3,
                                     .flags = SHERD_INFERENCE_ONLY,
                                     .unit_size = 700,
                                     .on_gpu = true});
    CHECK_NEAR(evaluate_step(&run, 0) / recorded(run.course, "losses", 0), 1, 3e-6);
    check_continuation(&run);
    finish_run(&run);
}

static void inference_and_generation_match_transformers(void)
{
    check_inference("gpt2");
    check_inference("llama2");
}

static void activations_count_against_the_budget(void)
{
    struct run run;
    start_run(&run, (struct variant){.model = "llama3", .alone = true, .on_gpu = true});
    double activations = model_stat(&run, "activation_bytes"),
           planned = engine_stat(&run, "planned_device_bytes");
    CHECK(activations > sizeof(float) * BATCH * LENGTH * 24);
    CHECK(planned >= activations + engine_stat(&run, "weight_bytes") + engine_stat(&run, "optimizer_bytes"));
    CHECK((double)emulator_allocated_bytes() <=
          planned + 8); /* an empty array of the engine's takes a byte */
    finish_run(&run);
    CHECK_EQUAL(emulator_allocated_bytes(), 0);

    /* All else would fit many times. */
    char config[128];
    snprintf(config, sizeof config, "{'sherd': {'device_memory': %.0f}}", 2 * planned);
    create_run(&run, (struct variant){.model = "llama3", .config = config, .alone = true, .on_gpu = true});
    CHECK_FAILS(sherd_gpt2_attach(run.model, run.engine, 10000, LENGTH, 0), SHERD_ERR_MEMORY,
                "sherd.device_memory");
    finish_run(&run);
}

static void too_deep_a_head_is_refused(void)
{
    struct run run;
    struct path folder =
        folder_with_config("{'model_type': 'gpt2', 'n_layer': 1, 'n_embd': 258, 'n_head': 1}");
    create_run(&run, (struct variant){.model = "gpt2", .source = folder.text, .on_gpu = true});
    CHECK_FAILS(sherd_gpt2_attach(run.model, run.engine, 1, LENGTH, 0), SHERD_ERR_UNSUPPORTED, "258");
    finish_run(&run);
}

/* Of a step after the first, which may have set things up. */
static int64_t waits_in_a_step(int layers, int flags)
{
    char config[256];
    snprintf(config, sizeof config,
             "{'model_type': 'qwen3', 'num_hidden_layers': %d, 'hidden_size': 8, 'intermediate_size': 8, "
             "'num_attention_heads': 1, 'num_key_value_heads': 1, 'head_dim': 8, 'vocab_size': 16}",
             layers);
    struct path folder = folder_with_config(config);

    struct run run;
    start_run(&run, (struct variant){.model = "qwen3",
                                     .source = folder.text,
                                     .precision = flags ? BF16 : FP32,
                                     .stage = flags ? 3 : 0,
                                     .alone = true,
                                     .flags = flags,
                                     .on_gpu = true});
    CHECK_OK(sherd_gpt2_train(run.model, 1, **run.tokens, &(double){0}));
    int64_t before = emulator_waits();
    CHECK_OK(sherd_gpt2_train(run.model, 1, **run.tokens, &(double){0}));
    int64_t waits = emulator_waits() - before;
    finish_run(&run);
    return waits;
}

static void the_host_does_not_wait_between_layers(void)
{
    if (!device_is_emulated()) {
        test_skip("waits are counted on the emulator");
        return;
    }
    for (int flags = 0; flags <= SHERD_RECOMPUTE; flags++) {
        int64_t waits = waits_in_a_step(1, flags);
        CHECK(waits > 0);
        CHECK_EQUAL(waits_in_a_step(5, flags), waits);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_family_matches_transformers),
        TEST_CASE(reproducible_runs_give_the_same_bits_on_any_ranks),
        TEST_CASE(a_large_batch_takes_the_head_two_turns),
        TEST_CASE(inference_and_generation_match_transformers),
        TEST_CASE(activations_count_against_the_budget),
        TEST_CASE(too_deep_a_head_is_refused),
        TEST_CASE(the_host_does_not_wait_between_layers),
        {0},
    };
    blas_set_threads(1);
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
