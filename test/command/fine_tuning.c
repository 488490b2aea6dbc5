/* Rows, labels, epochs, freezing, prompts and sherd evaluate, as a user runs them. make_data.py made the
   arrays, and recorded what transformers computes from them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/checkpoint/folders.h"
#include "test/command/arrays.h"
#include "test/models/shell.h"
#include "tools/commands.h"

#define ROWS "--model fixture --data data/tokens-*.npy --labels data/labels-*.npy --set sherd.threads=1 "
#define EVAL_ROWS                                                                                            \
    "--eval-data data/tokens-0.npy --eval-data data/tokens-1.npy --eval-labels data/labels-*.npy "
#define TUNE                                                                                                 \
    "train " ROWS "--config fixture/ds_config.json --set optimizer.params.weight_decay=5 --sequential "      \
    "--set train_batch_size=4 "
#define PARTLY "--freeze 'h.0.*' --freeze=wpe.weight --decay-matrices-only "
#define STAGE  "--set zero_optimization.stage="

enum { STEPS = 6 };

static json_t *expected;

static void prepare(void)
{
    if (expected)
        return;
    struct path data = named("%s/test/command/data", test_source_dir());
    REQUIRE(symlink(data.text, scratch_path("data").text) == 0);
    expected = json_load_file(scratch_path("data/expected.json").text, 0, NULL);
    REQUIRE(expected != NULL);
}

static double recorded(const char *variant, const char *name)
{
    return json_number_value(json_object_get(json_object_get(expected, variant), name));
}

static void check_steps(const char *file, const char *variant)
{
    json_t *lines = read_metrics(file);
    const json_t *steps = json_object_get(json_object_get(expected, variant), "steps");
    CHECK_EQUAL(json_array_size(lines), STEPS);
    for (int i = 0; i < STEPS; i++) {
        CHECK_NEAR(metric(lines, i, "loss") / metric(steps, i, "loss"), 1, 1e-5);
        CHECK_NEAR(metric(lines, i, "grad_norm") / metric(steps, i, "grad_norm"), 1, 1e-4);
        CHECK_EQUAL(metric(lines, i, "tokens"), metric(steps, i, "tokens"));
    }
    CHECK_NEAR(metric(lines, STEPS - 1, "eval_loss") / recorded(variant, "last_loss"), 1, 1e-5);
    json_decref(lines);
}

/* A number of a file's line, or of the JSON that a run printed. */
static double number_in(const char *file, int line, const char *name)
{
    json_t *lines = read_metrics(file);
    double number = metric(lines, line, name);
    json_decref(lines);
    return number;
}

static void labelled_rows_train_as_in_transformers(void)
{
    prepare();
    run(2, 0, TUNE EVAL_ROWS "--epochs 2 --metrics whole --checkpoint tuned " STAGE "3");
    check_steps("whole", "whole");
    CHECK(strstr(output, "and 1 more: 275 tokens with labels, 11 samples at --seq 24\n"));

    /* Three ranks cannot divide that batch, and there is no such optimizer or drive. */
    write_json("any.json", "{'train_batch_size':4,'optimizer':{'type':'Muon','params':{'lr':'auto'}},"
                           "'scheduler':{'type':'WarmupDecayLR','params':{'total_num_steps':'auto'}},"
                           "'zero_optimization':{'stage':3,'offload_optimizer':{'device':'nvme',"
                           "'nvme_path':'/dev/null/absent'}}}");
    run(3, 0, "evaluate " ROWS "--config any.json --checkpoint tuned --json");
    CHECK_NEAR(number_in("output", 0, "loss") / recorded("whole", "last_loss"), 1, 1e-5);
    CHECK_NEAR(log(number_in("output", 0, "perplexity")), number_in("output", 0, "loss"), 1e-12);
    CHECK_EQUAL(number_in("output", 0, "tokens"), json_number_value(json_object_get(expected, "tokens")));

    run(0, 0, "evaluate " ROWS "--set train_micro_batch_size_per_gpu=4");
    const char *loss = strstr(output, "\nloss ");
    CHECK_NEAR(loss ? strtod(loss + 6, NULL) : NAN, recorded("whole", "first_loss"), 1e-5);
    run(0, EXIT_FAILURE, "evaluate --model data/small --checkpoint tuned --sample 1");
    CHECK(strstr(errors, "has 46064 parameters, but --model data/small has"));
}

static void freezing_and_decay_survive_a_resume(void)
{
    prepare();
    run(0, 0, TUNE PARTLY "--epochs 2 --steps 2 --metrics partly --checkpoint frozen");
    CHECK(strstr(output, named("(%.0f trainable)", recorded("partly", "trainable")).text));
    run(2, 0, TUNE PARTLY EVAL_ROWS "--epochs 2 --metrics partly --checkpoint frozen --resume " STAGE "2");
    CHECK(!strstr(errors, "changed"));
    check_steps("partly", "partly");

    run(0, 0,
        "train --model fixture --data fixture/text.txt --seq 24 --steps 7 --checkpoint frozen --resume");
    static const char *const changes[] = {"--freeze",         "--decay-matrices-only", "--labels",
                                          "what a sample is", "the learning rate",     "--data"};
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++)
        CHECK(strstr(errors, named("warning: %s has changed", changes[i]).text));
    CHECK(strstr(errors, "from h.0.* wpe.weight to none"));

    run(0, 0,
        "plan --model fixture --json "
        "--freeze 'h.0.*' --freeze wpe.weight");
    CHECK(strstr(output, named("\"trainable_parameters\": %.0f,", recorded("partly", "trainable")).text));
    check_refused(EXIT_FAILURE, TUNE "--freeze 'h.7.*'", "h.7.*");
    check_refused(EXIT_FAILURE, TUNE "--freeze '*'", "nothing to train");
}

#define SHUFFLED                                                                                             \
    "train " ROWS EVAL_ROWS "--epochs 2 --metrics shuffled --set sherd.reproducible=true "                   \
    "--set train_batch_size=6 --set train_micro_batch_size_per_gpu="

static void the_mean_does_not_depend_on_how_a_batch_is_divided(void)
{
    prepare();
    run(0, 0, SHUFFLED "1");
    run(3, 0, SHUFFLED "1 " STAGE "3");
    run(0, 0, SHUFFLED "6 --recompute");
    json_t *lines = read_metrics("shuffled");
    double tokens = 0;
    CHECK_EQUAL(json_array_size(lines), 12);
    for (int i = 0; i < 4; i++) {
        CHECK_EQUAL(metric(lines, 4 + i, "loss"), metric(lines, i, "loss"));
        CHECK_EQUAL(metric(lines, 4 + i, "grad_norm"), metric(lines, i, "grad_norm"));
        CHECK_NEAR(metric(lines, 8 + i, "loss") / metric(lines, i, "loss"), 1, 1e-6);
        CHECK_NEAR(metric(lines, 8 + i, "grad_norm") / metric(lines, i, "grad_norm"), 1, 1e-5);
        tokens += metric(lines, i, "tokens");
    }
    CHECK_EQUAL(metric(lines, 7, "eval_loss"), metric(lines, 3, "eval_loss"));
    CHECK_EQUAL(tokens, 2 * json_number_value(json_object_get(expected, "tokens")));
    json_decref(lines);
}

#define SPARSE "train --model data/small --data three.npy --sequential --labels "

static void samples_without_a_counted_token_teach_nothing(void)
{
    prepare();
    write_npy("three.npy", 1, "|i1", "False", "(3, 2)", (int8_t[]){1, 2, 3, 4, 5, 6}, 6);
    write_npy("one.npy", 1, "|i1", "False", "(3, 2)", (int8_t[]){1, -100, -100, 4, 5, -100}, 6);
    write_npy("none.npy", 1, "|i1", "False", "(3, 2)", (int8_t[]){1, -100, 3, -100, 5, -100}, 6);
    run(0, 0, SPARSE "one.npy none.npy --data three.npy --metrics sparse");
    CHECK(strstr(errors, "warning: none.npy adds nothing") &&
          strstr(output, "step 6/6  every label is -100"));
    CHECK(strstr(errors, "warning: 2 of the 3 samples in one.npy add nothing"));
    json_t *lines = read_metrics("sparse");
    for (int i = 0; i < 6; i++)
        CHECK(metric(lines, i, "tokens") == (i == 1) && isnan(metric(lines, i, "loss")) == (i != 1));
    json_decref(lines);
    run(0, EXIT_FAILURE, SPARSE "one.npy --steps 1");
    CHECK(strstr(errors, "nothing was trained"));
    check_refused(EXIT_FAILURE, SPARSE "none.npy", "no token has a loss");

    write_npy("bad.npy", 1, "|i1", "False", "(3, 2)", (int8_t[]){1, 2, 3, 4, 5, -1}, 6);
    check_refused(EXIT_FAILURE, SPARSE "bad.npy --steps 1", "label -1 at [2, 1]");
    CHECK(!strstr(output, "step 1/"));
    check_refused(EXIT_USAGE, SPARSE "one.npy none.npy", "--labels needs one file for each of --data");
}

static void rows_need_labels_if_the_other_data_have_them(void)
{
    prepare();
    run(0, EXIT_FAILURE, TUNE "--eval-data data/tokens-0.npy");
    CHECK(strstr(errors, "give --eval-labels"));
    run(0, EXIT_FAILURE, "train --model fixture --data data/tokens-0.npy " EVAL_ROWS);
    CHECK(strstr(errors, "give --labels"));
    write_npy("text.npy", 1, "|u1", "False", "(17,)", "a whole long text", 17);
    write_npy("next.npy", 1, "|u1", "False", "(17,)", " whole long text.", 17);
    check_refused(EXIT_FAILURE, "train --model data/small --data text.npy --labels next.npy",
                  "shifted already");
}

static void a_single_row_is_a_sample_only_if_it_can_be(void)
{
    prepare();
    write_npy("row.npy", 1, "|u1", "False", "(1, 5)", "a row", 5);
    write_npy("text.npy", 1, "|u1", "False", "(1, 17)", "a whole long text", 17);
    static const char *const cases[][2] = {{"row.npy row.npy", "2 samples at --seq 4"},
                                           {"row.npy --seq 2", "2 samples at --seq 2"},
                                           {"text.npy", "2 samples at --seq 8"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        run(0, 0, named("evaluate --model data/small --data %s", cases[i][0]).text);
        CHECK(strstr(output, cases[i][1]));
    }
    check_refused(EXIT_FAILURE, "train --model data/small --data data/tokens-0.npy", "exceed the context");
}

#define PASS "train --data pass.txt --seq 4 --sequential --metrics pass --checkpoint passing --resume "

static void a_resume_ends_the_pass_at_any_batch_size(void)
{
    prepare();
    char *text = read_file(fixture_path("text.txt").text, NULL);
    write_file("pass.txt", text, 64 * 4 + 1);
    free(text);
    run(0, 0, PASS "--model fixture --set train_batch_size=2 --steps 16 --export halfway");
    run(2, 0, PASS "--model halfway --set train_batch_size=8 --set scheduler.type=WarmupDecayLR");
    CHECK(strstr(output, "step 20/20") && strstr(output, "warm-up steps of 20\n"));
    CHECK(strstr(errors, "--model has changed since the checkpoint"));
    run(0, 0, PASS "--model halfway --set train_batch_size=60 --epochs 2");
    CHECK(strstr(errors, "after step 20 and 64 samples") && !strstr(errors, "--model has"));
    CHECK(number_in("pass", 20, "tokens") == 60 * 4 && number_in("pass", 21, "tokens") == 4 * 4);
}

/* Sherd 0.1.0 saved after step 3, and without a break went on to these losses. */
static void a_released_checkpoint_resumes_unchanged(void)
{
    prepare();
    copy_tree(scratch_path("data/version-0.1").text, "released");
    run(2, 0,
        "train --model data/small --data fixture/text.txt --steps 5 --set train_batch_size=4 "
        "--checkpoint released --resume --metrics continued");
    CHECK(strstr(errors, "after step 3 and 12 samples") && !strstr(errors, "warning"));
    CHECK_NEAR(number_in("continued", 0, "loss"), 5.5278019481757221, 1e-6);
    CHECK_NEAR(number_in("continued", 1, "loss"), 5.529729584278412, 1e-6);

    /* It did not record its rate as such, and the default for pretrained weights has since changed. */
    copy_tree(scratch_path("data/version-0.1").text, "slowed");
    run(0, 0,
        "train --model data/small --data fixture/text.txt --steps 4 --set train_batch_size=4 "
        "--checkpoint slowed --resume --set optimizer.params.lr=5e-5");
    CHECK(strstr(errors, "the learning rate has changed since the checkpoint, from 0.001 to 5e-05"));
}

static void a_prompt_is_continued(void)
{
    char text[2801] = "";
    for (size_t i = 0; i < sizeof text - 1; i++)
        text[i] = "ri\"ver\033"[i % 7];
    write_text("river.txt", text);
    run(0, 0,
        "train --model tiny --data river.txt --seq 8 --steps 120 --set optimizer.params.lr=3e-3 "
        "--set train_batch_size=2 --export river --prompt '\"ve' --sample 5");
    CHECK(strstr(output, "writes:\n\"ver\\x1bri\"\n"));
    run(2, 0, "evaluate --model river --prompt ri --sample 5 --json " STAGE "3");
    CHECK(strcmp(output, "{\"sample_ids\": [114, 105, 34, 118, 101, 114, 27], "
                         "\"sample_text\": \"ri\\\"ver\\\\x1b\"}\n") == 0);

    write_text("river/tokenizer.json", "{}");
    run(0, 0, "evaluate --model river --prompt '[114, 105]' --sample 2");
    CHECK(strstr(output, "writes:\n114 105 34 118\n"));
    run(0, 0, "evaluate --model river --sample 3 --json");
    CHECK(occurrences(output, ", ") == 2 && !strstr(output, "sample_text"));
    check_refused(EXIT_FAILURE, "evaluate --model river --prompt '3 rivers'", "AutoTokenizer");
    check_refused(EXIT_FAILURE, "evaluate --model river --prompt 3,256", "token 256 of --prompt");
    check_refused(EXIT_USAGE, "evaluate --model river", "--data, --sample or --prompt is needed");
}

/* The weights of tiny take 1.7 MiB, and training adds three times that. */
static void evaluation_needs_no_room_for_training(void)
{
    static const char line[] = "%s --model tiny --data fixture/text.txt --seq 8 --set sherd.host_memory=6MiB";
    run(0, 0, named(line, "evaluate").text);
    CHECK(!strstr(errors, "optimizer") && occurrences(errors, "weights are random") == 1);
    run(0, EXIT_FAILURE, named(line, "train").text);
    CHECK(strstr(errors, "sherd.host_memory"));
}

/* The weights take 12 MiB. */
static void evaluation_meets_a_budget_by_using_the_drive(void)
{
    static const char line[] = "evaluate --model deep --prompt a --sample 1 --set zero_optimization.stage=3 "
                               "--set sherd.host_memory=10MiB%s";
    make_folder("deep");
    write_json("deep/config.json",
               "{'n_layer': 16, 'n_embd': 128, 'n_head': 4, 'n_positions': 8, 'vocab_size': 256}");
    check_refused(EXIT_FAILURE, named(line, "").text, "sherd.host_memory");
    run(0, 0, named(line, " --set zero_optimization.offload_param.nvme_path=deep").text);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(labelled_rows_train_as_in_transformers),
        TEST_CASE(freezing_and_decay_survive_a_resume),
        TEST_CASE(the_mean_does_not_depend_on_how_a_batch_is_divided),
        TEST_CASE(samples_without_a_counted_token_teach_nothing),
        TEST_CASE(rows_need_labels_if_the_other_data_have_them),
        TEST_CASE(a_single_row_is_a_sample_only_if_it_can_be),
        TEST_CASE(a_resume_ends_the_pass_at_any_batch_size),
        TEST_CASE(a_released_checkpoint_resumes_unchanged),
        TEST_CASE(a_prompt_is_continued),
        TEST_CASE(evaluation_needs_no_room_for_training),
        TEST_CASE(evaluation_meets_a_budget_by_using_the_drive),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
