/* What a model's folder may say: settings that we do not compute are refused by name, and others read as
   transformers reads them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/lm/run.h"
#include "tools/blas.h"

/* A new scratch folder with a model's weights, and its config changed by the keys of `changes`. */
static struct path edited_model(const char *model, const char *changes)
{
    static int count;
    char name[64];
    snprintf(name, sizeof name, "%d", ++count);
    struct path folder = scratch_path(name);
    make_folder(name);
    snprintf(name, sizeof name, "%d/model.safetensors", count);
    REQUIRE(symlink(model_path(model, "model.safetensors").text, scratch_path(name).text) == 0);

    snprintf(name, sizeof name, "%d/config.json", count);
    write_json(name, changes);
    json_t *config = json_load_file(model_path(model, "config.json").text, 0, NULL);
    REQUIRE(json_object_update_new(config, json_load_file(scratch_path(name).text, 0, NULL)) == 0);
    REQUIRE(json_dump_file(config, scratch_path(name).text, 0) == 0);
    json_decref(config);
    return folder;
}

/* Takes the model as far as a plan for samples of that length. */
static int plan(const char *model_name, const char *changes, int64_t length)
{
    test_context("%s with %s", model_name, changes);
    sherd_engine *engine;
    sherd_gpt2 *model;
    REQUIRE_OK(sherd_create_dry(NULL, 0, 1, 1, &engine));
    int status = sherd_gpt2_create(edited_model(model_name, changes).text, &model);
    CHECK((status == 0) == (model != NULL));
    if (status == 0)
        status = sherd_gpt2_attach(model, engine, 1, length, 0);
    sherd_gpt2_free(model);
    sherd_free(engine);
    return status;
}

struct refusal {
    const char *model, *changes, *words;
};

static void what_we_do_not_compute_is_refused_by_name(void)
{
    static const struct refusal refusals[] = {
        {"llama3", "{'model_type': 'gemma2'}", "gemma2"},
        {"qwen3", "{'model_type': 'qwen3_moe'}", "qwen3_moe"},
        {"llama3", "{'hidden_act': 'gelu'}", "hidden_act"},
        {"qwen2", "{'hidden_act': 'relu2'}", "hidden_act"},
        {"llama3", "{'rope_scaling': {'rope_type': 'yarn', 'factor': 4}}", "yarn"},
        {"qwen2", "{'rope_scaling': {'type': 'yarn', 'factor': 4}}", "yarn"},
        {"llama2", "{'rope_scaling': {'type': 'dynamic', 'factor': 2}}", "dynamic"},
        {"qwen3", "{'rope_parameters': {'rope_type': 'longrope', 'rope_theta': 50}}", "longrope"},
        {"qwen3", "{'rope_scaling': {'rope_type': 'yarn', 'factor': 4}}", "yarn"},
        {"llama3", "{'partial_rotary_factor': 0.5}", "partial_rotary_factor"},
        {"qwen3", "{'rope_parameters': {'rope_theta': 50, 'partial_rotary_factor': 0.5}}",
         "partial_rotary_factor"},
        {"qwen3", "{'rope_parameters': {'full_attention': {'rope_type': 'yarn', 'factor': 4}}}",
         "rope_parameters"},
        {"qwen2", "{'quantization_config': {'quant_method': 'awq', 'bits': 4}}", "quantization_config"},
        {"gpt2", "{'quantization_config': {'load_in_8bit': true}}", "quantization_config"},
        {"qwen2", "{'use_sliding_window': true}", "sliding_window"},
        {"qwen2", "{'use_sliding_window': true, 'sliding_window': 46, 'max_window_layers': 1}",
         "sliding_window"},
        {"qwen3",
         "{'use_sliding_window': true, 'sliding_window': 9, 'layer_types': ['full_attention', "
         "'sliding_attention']}",
         "sliding_window"},
        {"qwen3", "{'layer_types': ['full_attention', 'linear_attention']}", "layer_types"},
        {"gpt2", "{'activation_function': 'gelu'}", "activation_function"},
        {"gpt2", "{'scale_attn_weights': false}", "scale_attn_weights"},
        {"gpt2", "{'scale_attn_by_inverse_layer_idx': true}", "scale_attn_by_inverse_layer_idx"},
        {"gpt2", "{'add_cross_attention': true}", "add_cross_attention"},
        {"gpt2", "{'pruned_heads': {'0': [1]}}", "pruned_heads"},
    };
    for (const struct refusal *refusal = refusals; refusal < refusals + sizeof refusals / sizeof *refusals;
         refusal++)
        CHECK_FAILS(plan(refusal->model, refusal->changes, LENGTH), SHERD_ERR_UNSUPPORTED, refusal->words);
}

static void nonsense_is_refused_by_name(void)
{
    static const struct refusal refusals[] = {
        {"llama3", "{'model_type': null}", "no model_type"},
        {"llama3", "{'num_key_value_heads': 3}", "num_key_value_heads"},
        {"llama3", "{'num_attention_heads': 0}", "num_attention_heads"},
        {"llama3", "{'hidden_size': 1e30}", "hidden_size"},
        {"llama3", "{'num_hidden_layers': 4000000000}", "num_hidden_layers"},
        {"llama3", "{'head_dim': 7}", "head"},
        {"llama3", "{'rope_theta': -1}", "rope_theta"},
        {"llama3", "{'rope_theta': 'large'}", "rope_theta"},
        {"llama3", "{'rope_scaling': 'linear'}", "rope_scaling"},
        {"llama3", "{'rope_scaling': {'rope_type': 'linear'}}", "factor"},
        {"llama3", "{'rope_scaling': {'rope_type': 'linear', 'factor': 0}}", "factor"},
        {"llama3", "{'rope_scaling': {'rope_type': 'llama3', 'factor': 8}}", "freq_factor"},
        {"llama3", "{'tie_word_embeddings': 'yes'}", "tie_word_embeddings"},
        {"qwen2", "{'rms_norm_eps': -1}", "rms_norm_eps"},
        {"qwen2", "{'pad_token_id': 53}", "pad_token_id"},
    };
    for (const struct refusal *refusal = refusals; refusal < refusals + sizeof refusals / sizeof *refusals;
         refusal++)
        CHECK_FAILS(plan(refusal->model, refusal->changes, LENGTH), SHERD_ERR_FORMAT, refusal->words);
}

/* transformers gives each of these the loss of the model that it changes. */
static void other_spellings_mean_the_same(void)
{
    static const char *const spellings[][2] = {
        {"qwen2", "{'use_sliding_window': true, 'sliding_window': 47}"},
        {"qwen2", "{'use_sliding_window': true, 'sliding_window': null}"},
        {"qwen2", "{'use_sliding_window': true, 'max_window_layers': 2}"},
        {"qwen2", "{'use_sliding_window': true, 'layer_types': ['full_attention', 'full_attention']}"},
        {"qwen2", "{'rope_theta': 5, 'rope_parameters': {'rope_type': 'default', 'rope_theta': 1000}}"},
        {"qwen2",
         "{'rope_scaling': {'type': 'default'}, 'partial_rotary_factor': 1.0, 'rms_norm_eps': 1e-6}"},
        {"qwen2", "{'attention_bias': false, 'mlp_bias': true, 'attention_dropout': 0.5}"},
        {"llama2",
         "{'num_key_value_heads': null, 'head_dim': null, 'pretraining_tp': 3, 'hidden_act': 'swish'}"},
        {"llama2", "{'rope_scaling': null, 'rope_parameters': {'rope_type': 'linear', 'factor': 2.5}}"},
        {"llama2", "{'rope_parameters': {'rope_type': 'default'}}"},
        {"smollm", "{'sliding_window': 4, 'pad_token_id': -51}"},
        {"llama3", "{'rope_scaling': null, 'rope_parameters': {'rope_type': 'llama3', 'factor': 8, "
                   "'low_freq_factor': 1, 'high_freq_factor': 4, 'original_max_position_embeddings': 40}}"},
    };
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        if (!CHECK_OK(plan(spellings[i][0], spellings[i][1], LENGTH)))
            continue;
        struct run run;
        start_run(&run, (struct variant){.model = spellings[i][0],
                                         .source = edited_model(spellings[i][0], spellings[i][1]).text});
        test_context("%s with %s", spellings[i][0], spellings[i][1]);
        CHECK_NEAR(train_step(&run, 0) / recorded(run.course, "losses", 0), 1, 3e-6);
        CHECK_NEAR(engine_stat(&run, "grad_norm") / recorded(run.course, "grad_norms", 0), 1, 1e-5);
        finish_run(&run);
    }
}

static void weights_must_fit_the_config(void)
{
    static const struct refusal refusals[] = {
        {"qwen2", "{'tie_word_embeddings': false}", "lm_head.weight"},
        {"llama3", "{'attention_bias': true}", "_proj.bias"},
        {"llama3", "{'num_key_value_heads': 4}", "k_proj.weight"},
        {"qwen2", "{'model_type': 'qwen3', 'head_dim': 6}", "_norm.weight"},
    };
    for (const struct refusal *refusal = refusals; refusal < refusals + sizeof refusals / sizeof *refusals;
         refusal++) {
        struct run run;
        create_run(&run, (struct variant){.model = refusal->model,
                                          .source = edited_model(refusal->model, refusal->changes).text});
        REQUIRE_OK(sherd_gpt2_attach(run.model, run.engine, 1, LENGTH, 0));
        CHECK_FAILS(sherd_gpt2_init_weights(run.model, 0), SHERD_ERR_FORMAT, refusal->words);
        finish_run(&run);
    }
}

static void a_pattern_must_match_a_whole_name(void)
{
    struct run run;
    create_run(&run, (struct variant){.model = "qwen2"});
    CHECK_FAILS(sherd_gpt2_freeze(run.model, "q_proj"), SHERD_ERR_ARGUMENT, "q_proj");
    CHECK_FAILS(sherd_gpt2_freeze(run.model, "*.o_proj.bias"), SHERD_ERR_ARGUMENT, "*.o_proj.bias");
    CHECK_FAILS(sherd_gpt2_freeze(run.model, NULL), SHERD_ERR_ARGUMENT, "NULL");
    CHECK_OK(sherd_gpt2_freeze(run.model, "*.[qk]_proj.bias"));
    CHECK_OK(sherd_gpt2_attach(run.model, run.engine, 1, LENGTH, 0));
    CHECK_EQUAL(engine_stat(&run, "parameters") - engine_stat(&run, "trainable_parameters"), 2 * (24 + 12));
    finish_run(&run);
}

static double frozen_in_gpt2(const char *pattern)
{
    struct run run;
    create_run(&run, (struct variant){.model = "gpt2"});
    CHECK_OK(sherd_gpt2_freeze(run.model, pattern));
    CHECK_OK(sherd_gpt2_attach(run.model, run.engine, 1, LENGTH, 0));
    double frozen = engine_stat(&run, "parameters") - engine_stat(&run, "trainable_parameters");
    finish_run(&run);
    return frozen;
}

static void gpt2_is_frozen_by_the_names_that_transformers_saves(void)
{
    CHECK_EQUAL(frozen_in_gpt2("transformer.h.0.*"), frozen_in_gpt2("h.0.*"));
    CHECK_EQUAL(frozen_in_gpt2("[!hl]*"), frozen_in_gpt2("w[tp]e.weight"));
}

static void an_export_keeps_the_tokenizer_and_the_settings(void)
{
    static const char *const files[] = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                        "chat_template.jinja", "generation_config.json"};
    enum { FILES = sizeof files / sizeof *files };
    struct path source = edited_model("llama3", "{'eos_token_id': [3, 4]}");
    char name[128];
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "%s/%s", strrchr(source.text, '/') + 1, files[i]);
        write_text(name, files[i]);
    }
    struct run run;
    start_run(&run, (struct variant){.model = "llama3", .source = source.text});
    CHECK_OK(sherd_gpt2_export(run.model, scratch_path("export").text, SHERD_F32));
    finish_run(&run);

    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "export/%s", files[i]);
        char *text = read_file(scratch_path(name).text, NULL);
        CHECK(strcmp(text, files[i]) == 0);
        free(text);
    }
    /* transformers loads weights as the config's type, so that must not still be the source's. */
    char *config = read_file(scratch_path("export/config.json").text, NULL);
    CHECK(strstr(config, "eos_token_id") && strstr(config, "low_freq_factor") && !strstr(config, "bfloat16"));
    free(config);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(what_we_do_not_compute_is_refused_by_name),
        TEST_CASE(nonsense_is_refused_by_name),
        TEST_CASE(other_spellings_mean_the_same),
        TEST_CASE(weights_must_fit_the_config),
        TEST_CASE(a_pattern_must_match_a_whole_name),
        TEST_CASE(gpt2_is_frozen_by_the_names_that_transformers_saves),
        TEST_CASE(an_export_keeps_the_tokenizer_and_the_settings),
        {0},
    };
    blas_set_threads(1);
    return test_main(argc, argv, &(struct test_program){.ranks = "1", .cases = cases});
}
