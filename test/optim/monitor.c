/* steps_per_print, wall_clock_breakdown, csv_monitor and tensorboard. */
#include <glob.h>
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "lib/optim/event_file.h"
#include "lib/optim/monitor.h"
#include "test/config/support.h"

static struct transcript messages;

/* `folder` is inside the scratch folder. */
static int open_monitor(struct sherd_monitor **monitor, const char *text, const char *folder)
{
    sherd_config *config = config_from(text);
    CHECK_OK(sherd_config_set(config, "csv_monitor.output_path", scratch_path(folder)));
    CHECK_OK(sherd_config_set(config, "tensorboard.output_path", scratch_path(folder)));
    struct sherd_settings settings;
    REQUIRE_OK(try_resolve(config, 1, NULL, &settings));
    sherd_config_free(config);
    struct sherd_logger logger = transcript_logger(&messages);
    return sherd_monitor_open(monitor, &settings, &logger);
}

static void record_steps(struct sherd_monitor *monitor, int first, int last)
{
    for (int step = first; step <= last; step++)
        sherd_monitor_record(monitor, &(struct sherd_report){.step = step,
                                                             .skipped = 1,
                                                             .samples = 8 * (int64_t)step,
                                                             .lr = step / 4.0,
                                                             .momentum = 0.9,
                                                             .loss_scale = 1024,
                                                             .forward_seconds = step / 16.0,
                                                             .backward_seconds = 2,
                                                             .reduce_seconds = 3,
                                                             .step_seconds = 4});
}

static void run_job(const char *text, const char *folder, int first, int last)
{
    struct sherd_monitor *monitor;
    REQUIRE_OK(open_monitor(&monitor, text, folder));
    record_steps(monitor, first, last);
    sherd_monitor_close(monitor);
}

/* NULL expects no file. */
static void check_file(const char *name, const char *expected)
{
    char *text = read_file(scratch_path(name));
    if (expected)
        CHECK_TEXT(text, expected);
    else
        CHECK(!text);
    free(text);
}

static void nothing_is_reported_unasked(void)
{
    struct sherd_monitor *monitor;
    CHECK_OK(open_monitor(&monitor, "steps_per_print: -1", "unasked"));
    CHECK(!monitor);
    record_steps(monitor, 1, 2);
    sherd_monitor_close(monitor);
    CHECK_TEXT(messages.text, "");
}

static void progress_and_mean_times_are_logged(void)
{
    run_job("steps_per_print: 2, wall_clock_breakdown: true", "logged", 1, 5);
    CHECK_TEXT(messages.text,
               "I step 2: skipped 1, lr 0.5, momentum 0.9\n"
               "I step 2: ms per step: forward 93.75, backward 2000, reduction 3000, update 4000\n"
               "I step 4: skipped 1, lr 1, momentum 0.9\n"
               "I step 4: ms per step: forward 218.75, backward 2000, reduction 3000, update 4000\n");
    check_file("logged/DeepSpeedJobName/Train_Samples_lr.csv", NULL);
    run_job("wall_clock_breakdown: true", "logged", 1, 3);
    CHECK_EQUAL(messages.count, 3);
}

static void a_resumed_job_continues_its_files(void)
{
    const char *config = "csv_monitor: {enabled: true, job_name: 'my %s job'}";
    run_job(config, "a/b/", 1, 2);
    run_job(config, "a/b/", 3, 3);
    check_file("a/b/my %s job/Train_Samples_lr.csv", "step,lr\n8,0.25\n16,0.5\n24,0.75\n");
    check_file("a/b/my %s job/Train_Samples_loss_scale.csv", NULL);
    check_file("a/b/my %s job/Train_Samples_elapsed_time_ms_step.csv", NULL);
    CHECK_TEXT(messages.text, "");
}

static void the_scale_and_times_have_files_too(void)
{
    run_job("csv_monitor: {enabled: 1, job_name: 'j'}, fp16: {enabled: 1}, wall_clock_breakdown: 1", "c", 1,
            1);
    check_file("c/j/Train_Samples_loss_scale.csv", "step,loss_scale\n8,1024\n");
    check_file("c/j/Train_Samples_elapsed_time_ms_forward.csv", "step,elapsed_time_ms_forward\n8,62.5\n");
    check_file("c/j/Train_Samples_elapsed_time_ms_backward_allreduce.csv",
               "step,elapsed_time_ms_backward_allreduce\n8,3000\n");
}

static void each_accumulation_has_its_mean_loss(void)
{
    struct sherd_monitor *monitor;
    REQUIRE_OK(open_monitor(&monitor, "csv_monitor: {enabled: true, job_name: 'j'}", "losses"));
    sherd_monitor_add_loss(monitor, 100, 1, 1); /* its gradients are cleared */
    sherd_monitor_add_loss(monitor, 2, 1, 1);
    sherd_monitor_add_loss(monitor, NAN, 0, 2);
    record_steps(monitor, 1, 1);
    sherd_monitor_add_loss(monitor, 4, 3, 0);
    check_file("losses/j/Train_Samples_train_loss.csv", "step,train_loss\n8,3.5\n");

    sherd_monitor_add_loss(monitor, 5, 1, 1);
    record_steps(monitor, 2, 3); /* the first only flushes */
    sherd_monitor_add_loss(monitor, 6, 1, 0);
    record_steps(monitor, 4, 4); /* without samples */
    sherd_monitor_add_loss(monitor, 0, 0, 0);
    sherd_monitor_add_loss(monitor, 7, 1, 1);
    record_steps(monitor, 5, 5);
    sherd_monitor_close(monitor);
    check_file("losses/j/Train_Samples_train_loss.csv", "step,train_loss\n8,3.5\n16,5\n24,6\n40,7\n");
}

static void check_bytes(struct sherd_event event, const char *expected)
{
    char text[2 * sizeof event.bytes + 1] = "";
    for (size_t i = 0; i < event.size; i++)
        snprintf(text + 2 * i, 3, "%02x", event.bytes[i]);
    CHECK_TEXT(text, expected);
}

/* check_tensorboard.py prints the expected bytes. */
static void events_have_the_bytes_that_tensorboard_writes(void)
{
    check_bytes(sherd_version_event(1.5e9),
                "1800000000000000a37f4b2209000000c00b5ad6411a0d627261696e2e4576656e743a324ca9a464");
    check_bytes(sherd_start_event(1.5e9, 300),
                "100000000000000095fbfe1809000000c00b5ad64110ac023a02080186d26f32");
    check_bytes(sherd_scalar_event(1.5e9, 1LL << 40, "Train/Samples/lr", 0.1),
                "2b00000000000000861bc34b09000000c00b5ad641108080808080202a190a170a10547261696e2f53616d706c65"
                "732f6c7215cdcccc3dde52a43a");
}

/* The next record must be `expected`, but for its time and the checksum that covers it. */
static void check_record(FILE *file, struct sherd_event expected)
{
    enum { TIME = 13, STEP = TIME + 8 };
    unsigned char bytes[sizeof expected.bytes];
    REQUIRE(fread(bytes, 1, expected.size, file) == expected.size);
    CHECK(memcmp(bytes, expected.bytes, TIME) == 0);
    CHECK(memcmp(bytes + STEP, expected.bytes + STEP, expected.size - STEP - 4) == 0);
}

static void each_run_writes_an_event_file_that_sorts_last(void)
{
    for (int step = 1; step <= 2; step++) {
        struct sherd_monitor *monitor;
        REQUIRE_OK(open_monitor(&monitor, "tensorboard: {enabled: true, job_name: 'j'}", "events"));
        record_steps(monitor, step, step);
        sherd_monitor_add_loss(monitor, 0.5 * step, 2, 0);
        sherd_monitor_close(monitor);
    }
    glob_t found;
    REQUIRE(glob(scratch_path("events/j/*"), 0, NULL, &found) == 0 && found.gl_pathc == 2);
    for (int64_t step = 1; step <= 2; step++) {
        CHECK_HOLDS(found.gl_pathv[step - 1], "/events.out.tfevents.");
        FILE *file = fopen(found.gl_pathv[step - 1], "rb");
        REQUIRE(file);
        check_record(file, sherd_version_event(0));
        check_record(file, sherd_start_event(0, 8 * step));
        check_record(file, sherd_scalar_event(0, 8 * step, "Train/Samples/lr", (double)step / 4));
        check_record(file, sherd_scalar_event(0, 8 * step, "Train/Samples/train_loss", (double)step / 2));
        CHECK(fgetc(file) == EOF);
        fclose(file);
    }
    globfree(&found);
}

static void the_locale_changes_nothing(void)
{
    if (!use_comma_locale()) {
        test_skip("no locale with a decimal comma, and no localedef with sources to build one");
        return;
    }
    run_job("csv_monitor: {enabled: true, job_name: 'j'}, steps_per_print: 1", "local", 1, 1);
    setlocale(LC_ALL, "C");
    check_file("local/j/Train_Samples_lr.csv", "step,lr\n8,0.25\n");
    CHECK_HOLDS(messages.text, "lr 0.25, momentum 0.9");
}

static void an_unwritable_path_fails_at_the_start(void)
{
    write_file(scratch_path("plain"), "", 0);
    struct sherd_monitor *monitor;
    CHECK_FAILS(open_monitor(&monitor, "csv_monitor: {enabled: true, job_name: 'j'}", "plain"), SHERD_ERR_IO,
                "plain/j: Not a directory");
    CHECK(!monitor);
    CHECK_FAILS(open_monitor(&monitor, "tensorboard: {enabled: true}", "plain"), SHERD_ERR_IO,
                "tensorboard: cannot create the folder");
    REQUIRE(mkdir(scratch_path("Train_Samples_lr.csv"), 0700) == 0);
    CHECK_FAILS(open_monitor(&monitor, "csv_monitor: {enabled: true, job_name: '.'}", ""), SHERD_ERR_IO,
                "Train_Samples_lr.csv: Is a directory");
}

static void a_full_disk_is_one_warning(void)
{
    struct sherd_monitor *monitor;
    REQUIRE_OK(open_monitor(
        &monitor, "csv_monitor: {enabled: true}, tensorboard: {enabled: true}, steps_per_print: 9", "full"));
    struct rlimit usual;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){20, usual.rlim_max});
    record_steps(monitor, 1, 9);
    setrlimit(RLIMIT_FSIZE, &usual);
    sherd_monitor_close(monitor);
    CHECK_HOLDS(messages.text, "W csv_monitor: cannot write");
    CHECK_HOLDS(messages.text, "I step 9");
    CHECK_HOLDS(messages.text, "W tensorboard: cannot write");
    CHECK_EQUAL(messages.count, 3);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(nothing_is_reported_unasked),
        TEST_CASE(progress_and_mean_times_are_logged),
        TEST_CASE(a_resumed_job_continues_its_files),
        TEST_CASE(the_scale_and_times_have_files_too),
        TEST_CASE(the_locale_changes_nothing),
        TEST_CASE(an_unwritable_path_fails_at_the_start),
        TEST_CASE(a_full_disk_is_one_warning),
        TEST_CASE(each_accumulation_has_its_mean_loss),
        TEST_CASE(events_have_the_bytes_that_tensorboard_writes),
        TEST_CASE(each_run_writes_an_event_file_that_sorts_last),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
