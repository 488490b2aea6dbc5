/* Checkpoints as a user of the sherd command meets them. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "sherd.h"
#include "test/checkpoint/folders.h"
#include "test/models/shell.h"
#include "tools/commands.h"

#define MODEL "train --model fixture --set sherd.threads=1 "

/* An epoch has 11 steps. */
#define RUN                                                                                                  \
    MODEL                                                                                                    \
    "--data fixture/text.txt --seq 32 --set sherd.reproducible=true --set train_batch_size=6 "               \
    "--set train_micro_batch_size_per_gpu=1 --set fp16.enabled=true --set fp16.initial_scale_power=19 "      \
    "--set scheduler.type=WarmupCosineLR --set scheduler.params.warmup_num_steps=4 "                         \
    "--set scheduler.params.total_num_steps=20 "

#define ON_NVME                                                                                              \
    "--set zero_optimization.stage=3 --set zero_optimization.offload_optimizer.device=nvme "                 \
    "--set zero_optimization.offload_optimizer.nvme_path=. "

static void check_same_file(const char *one, const char *other)
{
    size_t size, other_size;
    char *a = read_file(scratch_path(one).text, &size), *b = read_file(scratch_path(other).text, &other_size);
    CHECK(size == other_size && memcmp(a, b, size) == 0);
    free(a);
    free(b);
}

/* From line `first` on, the file has each step once, with the numbers of the unbroken run as far as that
 * went. */
static void check_metrics(const char *name, int first, int steps)
{
    static const char *const keys[] = {"loss", "lr", "loss_scale"};
    json_t *lines = read_metrics(name), *unbroken = read_metrics("unbroken");
    CHECK_EQUAL(json_array_size(lines), first + steps);
    for (int i = 0; i < steps; i++) {
        CHECK_EQUAL(metric(lines, first + i, "step"), i + 1);
        for (size_t k = 0; i < 20 && k < sizeof keys / sizeof *keys; k++)
            CHECK_EQUAL(metric(lines, first + i, keys[k]), metric(unbroken, i, keys[k]));
    }
    json_decref(lines);
    json_decref(unbroken);
}

static int count_lines(const char *name, const char *words)
{
    char *text = read_file(scratch_path(name).text, NULL);
    int count = occurrences(text, words);
    free(text);
    return count;
}

static void make_unbroken_run(void)
{
    if (exists("unbroken"))
        return;
    run(0, 0, RUN "--steps 20 --metrics unbroken --export whole --checkpoint every --save-every 5");
    CHECK(count_lines("unbroken", "\"skipped\": true") > 0 &&
          count_lines("unbroken", "\"skipped\": false") > 10);
}

static void one_script_starts_and_resumes_on_other_ranks(void)
{
    make_unbroken_run();
    run(3, 0, RUN ON_NVME "--steps 10 --metrics moved --checkpoint moving --resume --save-every 3 --keep 2");
    CHECK_EQUAL(occurrences(errors, "no checkpoint in moving yet, so the run starts afresh"), 1);
    CHECK(tally_tree("moving").folders == 3 && exists("moving/global_step9") &&
          exists("moving/global_step10"));
    run(2, 0,
        RUN "--set zero_optimization.stage=1 --steps 20 --metrics moved --checkpoint moving --resume "
            "--export moved-model");
    CHECK(occurrences(errors, "resuming from moving after step 10") == 1 && !strstr(errors, "changed"));
    check_metrics("moved", 0, 20);
    check_same_file("moved-model/model.safetensors", "whole/model.safetensors");

    run(0, 0, RUN "--steps 20 --metrics moved --checkpoint moving --resume");
    CHECK(strstr(errors, "no step is left"));
    check_metrics("moved", 0, 20);
}

static void an_earlier_checkpoint_takes_the_metrics_back(void)
{
    make_unbroken_run();
    for (int step = 5; step <= 15; step += 10) {
        char *lines = read_file(scratch_path("unbroken").text, NULL), *text;
        REQUIRE(asprintf(&text, "%s%s{\"step\": 21, \"lo", lines, lines) > 0); /* another run's come first */
        write_text("rewound", text);
        free(text);
        free(lines);
        copy_tree(scratch_path("every").text, "earlier");
        write_text("earlier/latest", named("global_step%d\n", step).text);
        run(0, 0, RUN "--steps 20 --metrics rewound --checkpoint earlier --resume --export again");
        CHECK(strstr(errors, named("the last %d lines of rewound", 21 - step).text));
        check_metrics("rewound", 20, 20);
        check_same_file("again/model.safetensors", "whole/model.safetensors");
    }
}

#define ENDLESS RUN "--metrics stopped --checkpoint stopping --resume --export never --steps "

static void a_signal_to_one_rank_saves_and_a_kill_loses_only_steps(void)
{
    make_unbroken_run();
    write_text("signal", "USR1 p\":.2, stopped\n");
    run(2, EXIT_INTERRUPTED, ENDLESS "1000000");
    int steps = count_lines("stopped", "\n");
    CHECK(exists(named("stopping/global_step%d", steps).text) &&
          occurrences(errors, "a signal stopped") == 1);

    write_text("signal", named("TERM p\":.%d, stopped\n", steps + 1).text);
    run(3, EXIT_INTERRUPTED, ENDLESS "1000000");
    steps = count_lines("stopped", "\n");
    write_text("signal", named("KILL p\":.%d, stopped\n", steps + 4).text);
    run(0, 128 + SIGKILL, ENDLESS "1000000 --save-every 2 --keep 1");
    CHECK(!exists("never"));

    steps = count_lines("stopped", "\n") + 1;
    run(0, 0, named(ENDLESS "%d --keep 1", steps).text);
    check_metrics("stopped", 0, steps);
    CHECK_EQUAL(tally_tree("stopping").files, 3);
}

#define IN_ORDER MODEL "--sequential --set optimizer.params.lr=0 --metrics in-order --seq "

/* Nothing is learnt, so a loss tells which samples a step took. */
static void a_resume_says_what_changed_and_keeps_its_place(void)
{
    run(0, 0, IN_ORDER "16 --data fixture/text.txt --steps 4");
    run(0, 0, IN_ORDER "8 --data fixture/text.txt --steps 1 --set train_batch_size=4 --checkpoint placed");
    copy_tree(fixture_path("text.txt").text, "edited.txt");
    char *text = read_file(scratch_path("edited.txt").text, NULL);
    text[2000] ^= 1;
    write_text("edited.txt", text);
    free(text);
    run(2, 0, IN_ORDER "16 --data edited.txt --steps 2 --seed 5 --checkpoint placed --resume");
    CHECK(strstr(errors, "--seq has changed since the checkpoint, from 8 to 16"));
    CHECK(strstr(errors, "--seed has changed since the checkpoint, from 0 to 5"));
    CHECK(strstr(errors, "--data has changed") && strstr(errors, "batch size has changed"));
    json_t *lines = read_metrics("in-order");
    CHECK_NEAR(metric(lines, 5, "loss"), (metric(lines, 2, "loss") + metric(lines, 3, "loss")) / 2, 1e-6);
    json_decref(lines);
}

static void verify_and_export_need_no_launcher(void)
{
    make_unbroken_run();
    for (int step = 5; step <= 20; step += 5) {
        run(0, 0, named("verify every/global_step%d", step).text);
        CHECK(strstr(output, named("\nstep        %d\n", step).text) && strstr(output, "is whole"));
    }
    run(0, 0, "export every offline");
    check_same_file("offline/model.safetensors", "whole/model.safetensors");
    check_same_file("offline/config.json", "whole/config.json");
    run(0, 0, "export --dtype bf16 every --tag global_step5 narrow");
    CHECK(tally_tree("narrow").bytes < 0.6 * (double)tally_tree("offline").bytes &&
          strstr(output, "step 5 "));

    copy_tree(scratch_path("every").text, "broken");
    replace_in(shard_of("broken/global_step20", 0).text, "\"pt\"", "\"np\"");
    run(0, EXIT_FAILURE, "verify broken");
    CHECK(strstr(errors, "00000.safetensors is damaged") && !strstr(output, "is whole"));
    check_refused(EXIT_FAILURE, RUN "--checkpoint broken --resume --metrics unbroken",
                  "does not match its checksum");
    check_metrics("unbroken", 0, 20);
    run(0, EXIT_FAILURE, "export absent out");
    CHECK(strstr(errors, "no checkpoint in absent") && !exists("out"));
    run(0, EXIT_USAGE, "export every");
    CHECK(strstr(errors, "OUT_DIR is needed"));
    run(0, EXIT_USAGE, "export every out --dtype int8");
    run(0, EXIT_USAGE, "verify every too-many");
}

#define EVALUATE " --data ids.bin --eval-data ids.bin --seq 8 --steps 1 --metrics evaluated "

static void an_exported_folder_is_a_model_again(void)
{
    uint16_t ids[65];
    for (uint16_t i = 0; i < 65; i++)
        ids[i] = i;
    write_file("ids.bin", ids, sizeof ids);
    run(0, 0, "train --model tiny" EVALUATE "--export first --checkpoint tiny-saves");
    write_text("first/tokenizer.json", "{}");
    run(0, 0, "train --model first" EVALUATE "--set optimizer.params.lr=0 --export second");
    json_t *lines = read_metrics("evaluated");
    CHECK_EQUAL(metric(lines, 1, "eval_loss"), metric(lines, 0, "eval_loss"));
    json_decref(lines);
    check_same_file("second/tokenizer.json", "first/tokenizer.json");

    replace_in("second/config.json", "\"n_head\": 4", "\"n_head\": 8");
    run(0, 0, "train --model second" EVALUATE "--checkpoint tiny-saves --resume");
    CHECK(strstr(errors, "the config of --model has changed"));
    check_refused(EXIT_FAILURE, "train --model first" EVALUATE "--export first/",
                  "would replace the weights");
}

/* No file can take the place of a folder, so each save fails in its commit. */
static void a_failed_save_does_not_prevent_the_next(void)
{
    make_folder("blocked");
    make_folder("blocked/.sherd-latest.draft");
    run(2, EXIT_FAILURE, RUN "--steps 4 --checkpoint blocked --save-every 2");
    CHECK(strstr(errors, "warning: saving the checkpoint \"global_step2\" in blocked failed"));
    CHECK(strstr(errors, "error: saving the checkpoint \"global_step4\" in blocked failed"));
}

static void a_new_run_leaves_checkpoints_and_metrics_alone(void)
{
    make_unbroken_run();
    copy_tree(scratch_path("every").text, "precious");
    copy_tree(scratch_path("unbroken").text, "history");
    struct tally before = tally_tree("precious");
    const char *forgetful = RUN "--steps 2 --save-every 1 --keep 1 --metrics history --checkpoint precious";
    check_refused(EXIT_FAILURE, forgetful, "precious holds checkpoints, which a new run would replace");
    write_text("precious/latest", "global_step7");
    run(0, EXIT_FAILURE, forgetful);
    CHECK(strstr(errors, "add --resume") && strstr(errors, "global_step7"));
    remove_tree("precious/latest");
    run(0, EXIT_FAILURE, forgetful);
    CHECK(strstr(errors, "add --resume") && tally_tree("precious").files == before.files - 1);
    check_same_file("history", "unbroken");

    char *lines = read_file(scratch_path("unbroken").text, NULL);
    write_file("history", lines, strlen(lines) - 1); /* without the last newline */
    free(lines);
    run(0, 0, RUN "--steps 20 --metrics history --checkpoint precius --resume");
    check_metrics("history", 20, 20);
}

static void a_second_job_is_refused_before_it_changes_anything(void)
{
    make_unbroken_run();
    copy_tree(scratch_path("every").text, "taken");
    copy_tree(scratch_path("unbroken").text, "shared-metrics");
    write_text("taken/latest", "global_step5");
    const char *second = RUN "--steps 6 --checkpoint taken --resume --metrics shared-metrics";
    sherd_claim *claim;
    REQUIRE_OK(sherd_claim_create(scratch_path("taken").text, &claim));
    check_refused(EXIT_FAILURE, second, "another job is saving in");
    check_same_file("shared-metrics", "unbroken");
    run(0, 0, "verify taken");
    sherd_claim_free(claim);
    run(0, 0, second);
    CHECK(exists("taken/global_step6") && !exists("taken/.sherd-claims"));
}

static void bad_flags_and_folders_are_refused_before_training(void)
{
    check_refused(EXIT_USAGE, RUN "--resume", "--resume needs --checkpoint");
    check_refused(EXIT_FAILURE, RUN "--checkpoint rank.sh/below", "rank.sh/below: Not a directory");
    CHECK(!strstr(output, "step 1/"));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(one_script_starts_and_resumes_on_other_ranks),
        TEST_CASE(an_earlier_checkpoint_takes_the_metrics_back),
        TEST_CASE(a_signal_to_one_rank_saves_and_a_kill_loses_only_steps),
        TEST_CASE(a_resume_says_what_changed_and_keeps_its_place),
        TEST_CASE(verify_and_export_need_no_launcher),
        TEST_CASE(an_exported_folder_is_a_model_again),
        TEST_CASE(a_failed_save_does_not_prevent_the_next),
        TEST_CASE(a_new_run_leaves_checkpoints_and_metrics_alone),
        TEST_CASE(a_second_job_is_refused_before_it_changes_anything),
        TEST_CASE(bad_flags_and_folders_are_refused_before_training),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
