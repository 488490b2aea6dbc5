/* Model folders as people have them, as a source and as the place for an export. */
#include <stdlib.h>
#include <string.h>

#include "test/checkpoint/folders.h"
#include "test/lm/run.h"
#include "tools/blas.h"

/* Copies a model's config, with the keys of `changes`. */
static void copy_config(const char *model, const char *folder, const char *changes)
{
    struct path name = named("%s/config.json", folder);
    make_folder(folder);
    write_json(name.text, changes);
    json_t *config = json_load_file(model_path(model, "config.json").text, 0, NULL);
    REQUIRE(json_object_update_new(config, json_load_file(scratch_path(name.text).text, 0, NULL)) == 0);
    REQUIRE(json_dump_file(config, scratch_path(name.text).text, 0) == 0);
    json_decref(config);
}

/* Copies a model's weights. In names that start with `old`, that becomes `new`. */
static void copy_weights(const char *model, const char *name, const char *old, const char *new)
{
    size_t size, length;
    char *bytes = read_file(model_path(model, "model.safetensors").text, &size);
    memcpy(&length, bytes, sizeof length);
    json_t *header = json_loadb(bytes + 8, length, 0, NULL), *renamed = json_object();
    for (void *item = json_object_iter(header); item; item = json_object_iter_next(header, item)) {
        const char *key = json_object_iter_key(item);
        bool matches = strncmp(key, old, strlen(old)) == 0;
        json_object_set(renamed, matches ? named("%s%s", new, key + strlen(old)).text : key,
                        json_object_iter_value(item));
    }
    char *text = json_dumps(renamed, JSON_COMPACT);
    write_safetensors(name, text, bytes + 8 + length, size - 8 - length);
    free(text);
    free(bytes);
    json_decref(header);
    json_decref(renamed);
}

static void copy_model(const char *model, const char *folder, const char *changes)
{
    copy_config(model, folder, changes);
    copy_weights(model, named("%s/model.safetensors", folder).text, "", "");
}

static bool holds(const char *name, const char *words)
{
    char *text = exists(name) ? read_file(scratch_path(name).text, NULL) : NULL;
    bool found = text && strstr(text, words);
    free(text);
    return found;
}

/* ---- Sources ---- */

/* The folder and its export both give the loss and gradient that transformers has for the model. */
static void check_same_model(const char *model, const char *folder)
{
    for (int i = 0; i < 2; i++) {
        struct run run;
        struct path exported = scratch_path(named("%s-export", folder).text);
        start_run(&run,
                  (struct variant){.model = model, .source = i ? exported.text : scratch_path(folder).text});
        test_context("%s in %s", model, folder);
        CHECK_OK(sherd_gpt2_export(run.model, exported.text, SHERD_F32));
        CHECK_NEAR(train_step(&run, 0) / recorded(run.course, "losses", 0), 1, 3e-6);
        CHECK_NEAR(engine_stat(&run, "grad_norm") / recorded(run.course, "grad_norms", 0), 1, 1e-5);
        finish_run(&run);
    }
}

static void a_head_that_differs_is_not_tied(void)
{
    static const char *const models[] = {"gpt2-untied", "llama3"};
    for (int i = 0; i < 2; i++) {
        copy_model(models[i], models[i], "{'tie_word_embeddings': true}");
        check_same_model(models[i], models[i]);
        CHECK(holds(named("%s-export/config.json", models[i]).text, "\"tie_word_embeddings\": false"));
    }
}

static void tensors_are_found_under_their_other_names(void)
{
    static const char *const renamings[][3] = {{"gpt2", "transformer.wte.", "lm_head."},
                                               {"qwen2", "model.embed_tokens.", "lm_head."},
                                               {"qwen2", "model.", ""},
                                               {"gpt2-untied", "transformer.", ""}};
    for (int i = 0; i < 4; i++) {
        struct path folder = named("renamed-%d", i);
        copy_config(renamings[i][0], folder.text, "{}");
        copy_weights(renamings[i][0], named("renamed-%d/model.safetensors", i).text, renamings[i][1],
                     renamings[i][2]);
        check_same_model(renamings[i][0], folder.text);
    }
}

static void gelu_has_several_names(void)
{
    copy_model("gpt2", "accurate", "{'activation_function': 'gelu_accurate'}");
    check_same_model("gpt2", "accurate");
}

static void the_config_may_name_the_weights(void)
{
    copy_config("qwen2", "named", "{'transformers_weights': 'other.safetensors'}");
    copy_weights("qwen2", "named/other.safetensors", "", "");
    write_text("named/model.safetensors", "stale");
    check_same_model("qwen2", "named");
}

static int start_from(const char *folder)
{
    sherd_config *config;
    sherd_engine *engine;
    sherd_gpt2 *model;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_create(MPI_COMM_WORLD, config, &engine));
    sherd_config_free(config);
    int status = sherd_gpt2_create(scratch_path(folder).text, &model);
    status = status ? status : sherd_gpt2_attach(model, engine, 1, 8, 0);
    status = status ? status : sherd_gpt2_init_weights(model, 0);
    sherd_gpt2_free(model);
    sherd_free(engine);
    return status;
}

static void weights_in_another_form_are_refused(void)
{
    static const char *const files[] = {"model.fp16.safetensors",
                                        "model-00001-of-00002.safetensors",
                                        "model.safetensors.index.fp16.json",
                                        "pytorch_model-00001-of-00002.bin",
                                        "pytorch_model_fsdp.bin",
                                        "adapter_model.safetensors",
                                        "consolidated.00.pth",
                                        "ckpt.pt",
                                        "Model.Q4_K_M.GGUF",
                                        "model.ckpt.index",
                                        "a/__0_0.distcp",
                                        "a/model.safetensors",
                                        "a/b/mp_rank_00_model_states.pt"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        struct path folder = named("other-%zu", i);
        copy_config("qwen2", folder.text, "{}");
        make_folder(named("%s/a", folder.text).text);
        make_folder(named("%s/a/b", folder.text).text);
        write_text(named("%s/%s", folder.text, files[i]).text, "");
        CHECK_FAILS(start_from(folder.text), SHERD_ERR_UNSUPPORTED, files[i]);
    }
    copy_model("qwen2", "adapted", "{}");
    write_text("adapted/adapter_config.json", "{}");
    write_text("adapted/adapter_model.safetensors", "");
    CHECK_FAILS(start_from("adapted"), SHERD_ERR_UNSUPPORTED, "adapter");

    copy_config("qwen2", "bare", "{}");
    write_text("bare/training_args.bin", "");
    write_text("bare/train.bin", "");
    write_text("bare/tokenizer.model", "");
    CHECK_OK(start_from("bare"));
}

/* ---- Exports ---- */

static void add_tokenizer(const char *folder, const char *const *files)
{
    make_folder(named("%s/additional_chat_templates", folder).text);
    for (; *files; files++)
        write_text(named("%s/%s", folder, *files).text, folder);
}

static int export_checkpoint(const char *saves, const char *to)
{
    sherd_checkpoint *checkpoint;
    REQUIRE_OK(sherd_checkpoint_open(scratch_path(saves).text, NULL, &checkpoint));
    int status = sherd_checkpoint_export(checkpoint, scratch_path(to).text, SHERD_F32, 0);
    sherd_checkpoint_close(checkpoint);
    return status;
}

static void an_export_replaces_another_models_tokenizer(void)
{
    static const char *const ours[] = {"vocab.json",
                                       "merges.txt",
                                       "tokenization_ours.py",
                                       "ours.tiktoken",
                                       "additional_chat_templates/tools.jinja",
                                       NULL};
    static const char *const theirs[] = {"tokenizer.json",
                                         "added_tokens.json",
                                         "chat_template.jinja",
                                         "generation_config.json",
                                         "additional_chat_templates/rag.jinja",
                                         NULL};
    copy_model("qwen2", "ours", "{'architectures': ['Qwen2ForSequenceClassification'], 'auto_map': {}}");
    copy_model("llama3", "theirs", "{}");
    add_tokenizer("ours", ours);
    add_tokenizer("theirs", theirs);
    write_text("theirs/tokenized.bin", "data");
    struct run run;
    start_run(&run, (struct variant){.model = "qwen2", .source = scratch_path("ours").text});
    CHECK_OK(sherd_gpt2_export(run.model, scratch_path("theirs").text, SHERD_F32));
    finish_run(&run);
    for (int i = 0; ours[i]; i++)
        CHECK(holds(named("theirs/%s", ours[i]).text, "ours") && !exists(named("theirs/%s", theirs[i]).text));
    CHECK(holds("theirs/config.json", "Qwen2ForCausalLM") && !holds("theirs/config.json", "auto_map"));
    CHECK(exists("theirs/tokenized.bin"));
}

static void a_checkpoint_is_not_exported_beside_another_tokenizer(void)
{
    static const char *const files[] = {"tokenizer.json", NULL};
    copy_model("qwen2", "base", "{}");
    copy_model("qwen2", "sibling", "{}");
    make_folder("prepared");
    add_tokenizer("base", files);
    add_tokenizer("sibling", files);
    add_tokenizer("prepared", files);
    struct run run;
    start_run(&run, (struct variant){.model = "qwen2", .source = scratch_path("base").text});
    CHECK_OK(sherd_save(run.engine, scratch_path("saves").text, NULL, 0));
    finish_run(&run);

    struct tally before = tally_tree("sibling");
    CHECK_FAILS(export_checkpoint("saves", "sibling"), SHERD_ERR_IO,
                "tokenizer.json belongs to another model");
    CHECK_EQUAL(tally_tree("sibling").bytes, before.bytes);
    CHECK_OK(export_checkpoint("saves", "prepared"));
    CHECK_OK(export_checkpoint("saves", "base"));
    CHECK_OK(export_checkpoint("saves", "base"));
    write_text("base/adapter_config.json", "{}");
    CHECK_FAILS(export_checkpoint("saves", "base"), SHERD_ERR_IO, "adapter_config.json");
}

static void a_model_without_a_tokenizer_or_a_config_takes_no_others(void)
{
    copy_model("llama3", "llama", "{}");
    copy_model("qwen2", "qwen", "{}");
    write_text("llama/tokenizer.json", "{}");
    write_text("qwen/tokenizer.json", "{}");
    struct run run;
    start_run(&run, (struct variant){.model = "qwen2"});
    CHECK_FAILS(sherd_check_export_folder(run.engine, scratch_path("llama").text), SHERD_ERR_IO,
                "tokenizer.json");
    CHECK_FAILS(sherd_gpt2_export(run.model, scratch_path("llama").text, SHERD_F32), SHERD_ERR_IO,
                "tokenizer.json");
    CHECK_OK(sherd_gpt2_export(run.model, scratch_path("qwen").text, SHERD_F32));

    REQUIRE_OK(sherd_set_user_data(run.engine, SHERD_MODEL_CONFIG, NULL, -1));
    CHECK_OK(sherd_save(run.engine, scratch_path("plain").text, NULL, 0));
    finish_run(&run);
    CHECK_FAILS(export_checkpoint("plain", "llama"), SHERD_ERR_IO, "config.json belongs to another model");
    CHECK_OK(export_checkpoint("plain", "qwen"));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_head_that_differs_is_not_tied),
        TEST_CASE(tensors_are_found_under_their_other_names),
        TEST_CASE(gelu_has_several_names),
        TEST_CASE(the_config_may_name_the_weights),
        TEST_CASE(weights_in_another_form_are_refused),
        TEST_CASE(an_export_replaces_another_models_tokenizer),
        TEST_CASE(a_checkpoint_is_not_exported_beside_another_tokenizer),
        TEST_CASE(a_model_without_a_tokenizer_or_a_config_takes_no_others),
        {0},
    };
    blas_set_threads(1);
    return test_main(argc, argv, &(struct test_program){.ranks = "1", .cases = cases});
}
