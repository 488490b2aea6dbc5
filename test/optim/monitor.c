/* steps_per_print, wall_clock_breakdown and csv_monitor. */
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "lib/optim/monitor.h"
#include "test/config/support.h"

static struct transcript messages;

/* `folder` is inside the scratch folder. */
static int open_monitor(struct sherd_monitor **monitor, const char *text, const char *folder)
{
    sherd_config *config = config_from(text);
    CHECK_OK(sherd_config_set(config, "csv_monitor.output_path", scratch_path(folder)));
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
    REQUIRE(mkdir(scratch_path("Train_Samples_lr.csv"), 0700) == 0);
    CHECK_FAILS(open_monitor(&monitor, "csv_monitor: {enabled: true, job_name: '.'}", ""), SHERD_ERR_IO,
                "Train_Samples_lr.csv: Is a directory");
}

static void a_full_disk_is_one_warning(void)
{
    struct sherd_monitor *monitor;
    REQUIRE_OK(open_monitor(&monitor, "csv_monitor: {enabled: true}, steps_per_print: 9", "full"));
    struct rlimit usual;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){20, usual.rlim_max});
    record_steps(monitor, 1, 9);
    setrlimit(RLIMIT_FSIZE, &usual);
    sherd_monitor_close(monitor);
    CHECK_HOLDS(messages.text, "W csv_monitor: cannot write");
    CHECK_HOLDS(messages.text, "I step 9");
    CHECK_EQUAL(messages.count, 2);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(nothing_is_reported_unasked),       TEST_CASE(progress_and_mean_times_are_logged),
        TEST_CASE(a_resumed_job_continues_its_files), TEST_CASE(the_scale_and_times_have_files_too),
        TEST_CASE(the_locale_changes_nothing),        TEST_CASE(an_unwritable_path_fails_at_the_start),
        TEST_CASE(a_full_disk_is_one_warning),        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
