/* `sherd plan` and `sherd info` as a user runs them, and what a killed job leaves on its drive. */
#include <jansson.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "test/offload/support.h"

#define SHERD      "\"$TEST_BUILDDIR/sherd\" "
#define ON(ranks)  "${MPIEXEC:-mpiexec} ${MPIEXEC_NP:--n} " #ranks " "
#define STAGE_3    "--set zero_optimization.stage=3 "
#define NVME_PATH  "--set zero_optimization.offload_optimizer.nvme_path="
#define STATE_NVME "--set zero_optimization.offload_optimizer.device=nvme " NVME_PATH

enum { USAGE = 2 };

static char *output, *errors; /* of the latest run */

__attribute__((format(printf, 1, 2))) static int shell(const char *format, ...)
{
    char line[PATH_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    int status = run_program((const char *[]){"sh", "-c", line, NULL});
    free(output);
    free(errors);
    output = read_file(scratch_path("stdout"));
    errors = read_file(scratch_path("stderr"));
    REQUIRE(output && errors);
    test_context("%s: %s", line, errors);
    return status;
}

static bool have_program(void)
{
    bool built = shell("test -x " SHERD) == 0;
    if (!built)
        test_skip("the sherd command was not built");
    return built;
}

/* From the latest output of --json. */
static double figure(const char *scope, const char *key)
{
    json_t *plan = json_loads(output, JSON_DECODE_INT_AS_REAL, NULL);
    const json_t *number = json_object_get(json_object_get(plan, scope), key);
    CHECK(json_is_number(number));
    double value = json_number_value(number);
    json_decref(plan);
    return value;
}

static double kept(const char *scope)
{
    return figure(scope, "weight_bytes") + figure(scope, "gradient_bytes") + figure(scope, "optimizer_bytes");
}

/* Rajbhandari and others, "ZeRO: Memory Optimizations Toward Training Trillion Parameter Models", figure 1.
 */
static void the_plan_reproduces_the_zero_papers_table(void)
{
    static const double gigabytes[] = {120, 31.4, 16.6, 1.9};
    for (int stage = 0; stage <= 3 && have_program(); stage++) {
        CHECK_EQUAL(shell(SHERD "plan --parameters 7.5e9 --ranks 64 --nodes 8 --json --set bf16.enabled=true "
                                "--set data_types.grad_accum_dtype=bf16 --set optimizer.type=Adam "
                                "--set sherd.shared_memory=false --set zero_optimization.stage=%d",
                          stage),
                    0);
        CHECK_NEAR(kept("per_rank") / 1e9, gigabytes[stage], 0.03 * gigabytes[stage]);
        CHECK_NEAR(kept("per_node") / 8e9, gigabytes[stage], 0.03 * gigabytes[stage]);
    }
}

/* Work that grew with the ranks or with the tiles would take hours for these. */
static void a_job_of_any_size_is_planned(void)
{
    if (!have_program())
        return;
    CHECK_EQUAL(shell(SHERD "plan --parameters 1e12 --ranks 16384 --nodes 2048 --json " STAGE_3), 0);
    CHECK_NEAR(kept("per_node"), 16e12 / 2048, 1e6);
    CHECK_EQUAL(shell(SHERD "plan --parameters 1e13 --ranks 10000000 --json " STAGE_3), 0);
    CHECK_NEAR(kept("per_node"), 16e13, 16e10);
    CHECK_EQUAL(shell(SHERD "plan --parameters 1e15 --ranks 100000 --nodes 100000 --json " STATE_NVME "x "
                            "--set zero_optimization.sub_group_size=4096"),
                0);
    CHECK_NEAR(figure("per_rank", "bytes_written"), 8e15, 1e9);
}

static void gpt2_xl_fits_three_gibibytes_and_touches_no_drive(void)
{
    if (!have_program())
        return;
    const char *plan = SHERD "plan --model gpt2-xl --ranks 2 --recompute --set sherd.host_memory=3GiB";
    CHECK_EQUAL(shell("%s", plan), EXIT_FAILURE);
    CHECK_HOLDS(errors, "it would fit with zero_optimization.stage=3");
    CHECK_EQUAL(shell("%s --json " STAGE_3 NVME_PATH "\"$TEST_DIR/unused\"", plan), 0);
    CHECK(figure("per_node", "host_bytes") <= 3072 * MIB && figure("per_node", "activation_bytes") > 0);
    CHECK(figure("per_node", "nvme_bytes") >= 16 * 1557611200. - 3072 * MIB);
    CHECK(access(scratch_path("unused"), F_OK) != 0);

    CHECK_EQUAL(shell(SHERD "plan --model gpt2 --ranks 4 --nodes 2 " STAGE_3), 0);
    CHECK_HOLDS(output, "124439808 parameters at stage 3 on 4 ranks, 2 to a node\n");
    CHECK_HOLDS(output, "  NVMe                     0 B           0 B");
}

static void bad_input_to_plan_is_named(void)
{
    static const struct {
        const char *arguments, *words;
        int status;
    } trials[] = {{"", "one of --model, --parameters", USAGE},
                  {"--model gpt2 --parameters 5", "one of --model, --parameters", USAGE},
                  {"--widths 3,,1", "between commas, not \"3,,1\"", USAGE},
                  {"--widths 3,0,1", "the width 0", EXIT_FAILURE},
                  {"--parameters 7B", "not \"7B\"", USAGE},
                  {"--parameters nan", "not \"nan\"", USAGE},
                  {"--parameters 1.5", "whole number", USAGE},
                  {"--parameters 1e300", "2^53", USAGE},
                  {"--parameters 5 --ranks 0", "--ranks needs an integer", USAGE},
                  {"--parameters 5 --recompute", "need --model", USAGE},
                  {"--parameters 5 --stage 3", "unknown option \"--stage\"", USAGE},
                  {"--parameters 5 --ranks 2 --nodes 4", "2 ranks cannot fill 4 nodes", EXIT_FAILURE},
                  {"--parameters 5 --config /dev/null/absent", "/dev/null/absent", EXIT_FAILURE},
                  {"--parameters 5 --set zero_optimization.stage=4", "stage", EXIT_FAILURE},
                  {"--parameters 5 --set sherd.host_memory=lots", "sherd.host_memory", EXIT_FAILURE},
                  {"--parameters 5 >/dev/full", "cannot write", EXIT_FAILURE},
                  {"--model gpt3", "\"gpt3\"", EXIT_FAILURE},
                  {"--model gpt2 --seq 5000", "5000", EXIT_FAILURE}};
    for (int i = 0, count = have_program() ? COUNT_OF(trials) : 0; i < count; i++) {
        CHECK_EQUAL(shell(SHERD "plan %s", trials[i].arguments), trials[i].status);
        CHECK_HOLDS(errors, trials[i].words);
        CHECK_TEXT(output, "");
    }
}

static void info_shows_each_ranks_choice_in_order(void)
{
    if (!have_program())
        return;
    CHECK_EQUAL(shell(ON(2) SHERD "info " NVME_PATH "'[\"first\", \"second\"]'"), 0);
    const char *rank_0 = strstr(output, "\nrank 0 "), *rank_1 = strstr(output, "\nrank 1 ");
    CHECK(strncmp(output, "version ", 8) == 0 && rank_0 && rank_0 < rank_1);
    CHECK_HOLDS(rank_0, ", nvme_path first, gpus ");
    CHECK_HOLDS(rank_1, ", nvme_path second, gpus ");
    CHECK(!rank_1 || !strstr(rank_1, "nvme_path first"));
    CHECK(!strstr(output, ", gpu ")); /* only sherd.device=cuda takes one */
    CHECK_HOLDS(rank_1, ", cpus ");

    CHECK(shell(ON(2) SHERD "info --set sherd.threads=-1") != 0);
    const char *complaint = strstr(errors, "sherd: error: ");
    CHECK_HOLDS(complaint, "sherd.threads");
    CHECK(complaint && !strstr(complaint + 1, "sherd: error: "));
}

static void info_warns_of_idle_cores(void)
{
    if (!have_program())
        return;
    /* An invented topology has no binding, unless hwloc is told that it is this machine's. */
    const char *two_sockets = "env HWLOC_XMLFILE=\"$TEST_SRCDIR/test/runtime/two_sockets.xml\"";
    CHECK_EQUAL(shell(ON(1) "%s " SHERD "info", two_sockets), 0);
    CHECK_HOLDS(output, "(2 packages, 2 NUMA nodes, 8 cores)");
    CHECK(!strstr(errors, "idle"));
    if (shell("taskset -c 0 true") != 0) {
        test_skip("taskset cannot bind to CPU 0 here");
        return;
    }
    CHECK_EQUAL(shell(ON(1) "%s HWLOC_THISSYSTEM=1 taskset -c 0 " SHERD "info", two_sockets), 0);
    CHECK_HOLDS(output, "threads 1, cpus 0, numa_nodes 0");
    CHECK_HOLDS(errors, "warning: the ranks' binding leaves 7 of 8 cores idle");
}

/* The text of a scratch file, once it has a whole line. The test's deadline ends the wait. */
static char *await_line(const char *name)
{
    for (;; nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL)) {
        char *text = read_file(scratch_path(name));
        if (text && strchr(text, '\n'))
            return text;
        free(text);
    }
}

static void a_killed_job_leaves_nothing_on_the_drive(void)
{
    if (!have_program())
        return;
    CHECK_EQUAL(shell("cd \"$TEST_DIR\"; { " ON(
                    1) "sh -c 'echo $$ >pid; exec " SHERD "train --model tiny "
                       "--data \"$TEST_SRCDIR/LICENSE\" --steps 5000 --metrics metrics " STAGE_3 STATE_NVME
                       "swap'; echo $? >ended; echo >>metrics; } >job.log 2>&1 &"),
                0);
    free(await_line("metrics"));
    char *text = await_line("pid");
    pid_t rank = (pid_t)strtol(text, NULL, 10);
    free(text);
    struct open_files files = files_open_in(rank, scratch_path("swap"));
    REQUIRE(rank > 0 && files.count == 1);
    CHECK(files.exposed == 0 && files.allocated_bytes > 3e6);
    CHECK(kill(rank, SIGKILL) == 0);
    text = await_line("ended");
    CHECK(strcmp(text, "0\n") != 0);
    free(text);
    CHECK(rmdir(scratch_path("swap")) == 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(the_plan_reproduces_the_zero_papers_table),
                                             TEST_CASE(a_job_of_any_size_is_planned),
                                             TEST_CASE(gpt2_xl_fits_three_gibibytes_and_touches_no_drive),
                                             TEST_CASE(bad_input_to_plan_is_named),
                                             TEST_CASE(info_shows_each_ranks_choice_in_order),
                                             TEST_CASE(info_warns_of_idle_cores),
                                             TEST_CASE(a_killed_job_leaves_nothing_on_the_drive),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
