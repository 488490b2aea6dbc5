/* `sherd config` as a user runs it, also on real configs where a collection of them lies beside the sources.
 */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/config/support.h"

enum { MAX_ARGUMENTS = 8 };

static char program[SHERD_PATH_SIZE];
static char *output, *errors; /* of the latest run */

#define RUN(...) run_config((const char *[MAX_ARGUMENTS]){__VA_ARGS__})

static int run_config(const char *const *arguments)
{
    const char *all[MAX_ARGUMENTS + 3] = {program, "config"};
    memcpy(all + 2, arguments, MAX_ARGUMENTS * sizeof *arguments);
    int status = run_program(all);
    free(output);
    free(errors);
    output = read_file(scratch_path("stdout"));
    errors = read_file(scratch_path("stderr"));
    REQUIRE(output && errors);
    return status;
}

static bool have_program(void)
{
    const char *build = getenv("TEST_BUILDDIR");
    snprintf(program, sizeof program, "%s/sherd", build ? build : ".");
    if (access(program, X_OK) == 0)
        return true;
    test_skip("the sherd command was not built");
    return false;
}

static const char *config_file(const char *text)
{
    static char path[SHERD_PATH_SIZE];
    snprintf(path, sizeof path, "%s", scratch_path("my config.json"));
    write_file(path, text, strlen(text));
    return path;
}

static void values_come_with_their_origins(void)
{
    if (!have_program())
        return;
    const char *file = config_file("{\ntrain_batch_size: 8\noptimizer: {params: {lr: 'auto'}}\nstge: 1}");
    CHECK_EQUAL(RUN(file, "--ranks", "4"), 0);
    CHECK_HOLDS(output, "my config.json:2\n");
    CHECK_HOLDS(output, "left to the caller");
    CHECK_HOLDS(errors, "my config.json:4: ignoring unknown key stge");

    const char *name = "a\"b\\c\n\xC3\xA9=1";
    CHECK_EQUAL(RUN("--json", "--set", "csv_monitor.job_name=a\"b\\c\n\xC3\xA9=1", file, "--ranks=4"), 0);
    json_t *values = json_loads(output, JSON_REJECT_DUPLICATES, NULL);
    CHECK_EQUAL(json_integer_value(json_object_get(values, "train_micro_batch_size_per_gpu")), 2);
    CHECK_TEXT(json_string_value(json_object_get(values, "csv_monitor.job_name")), name);
    CHECK(json_is_null(json_object_get(values, "optimizer.params.lr")));
    CHECK_HOLDS(errors, "left to the caller: optimizer.params.lr\n");
    json_decref(values);
}

static void check_refusal(int status, int expected, const char *words)
{
    test_context("%s", words);
    CHECK_EQUAL(status, expected);
    CHECK_HOLDS(errors, words);
    CHECK_TEXT(output, "");
}

static void failures_print_only_a_message(void)
{
    if (!have_program())
        return;
    const char *file = config_file("train_batch_size: 8");
    check_refusal(RUN(file, "--ranks", "3", "--json"), 1, "on 3 ranks");
    check_refusal(RUN(file, "--set", "zero_optimization.stage=7"), 1, "from 0 to 3");
    check_refusal(RUN("no-such-file"), 1, "no-such-file");
    check_refusal(RUN(NULL), 2, "FILE is needed");
    check_refusal(RUN(file, "other"), 2, "other");
    check_refusal(RUN(file, "--ranks", "0"), 2, "--ranks needs an integer from 1");
    check_refusal(RUN(file, "--ranks"), 2, "--ranks needs a value");
    check_refusal(RUN(file, "--set", "x"), 2, "KEY=VALUE, not \"x\"");
    check_refusal(RUN(file, "--colour"), 2, "unknown option \"--colour\"");
    check_refusal(RUN(file, "-xy"), 2, "unknown option \"-xy\"");
    check_refusal(RUN(file, "-hx"), 2, "unknown option \"-hx\"");
    check_refusal(RUN(file, "--rank", "2"), 2, "unknown option \"--rank\"");
    check_refusal(RUN(file, "--json=1"), 2, "--json takes no value");
    check_refusal(RUN(file, "--ranks="), 2, "--ranks needs a value");
    check_refusal(RUN(file, "--ranks", "-1"), 2, "not \"-1\"");
    check_refusal(RUN("--", "-absent"), 1, "-absent");
    CHECK_EQUAL(RUN("-h", "--colour"), 0);
    CHECK_EQUAL(RUN("--help"), 0);
    CHECK_HOLDS(output, "--ranks N");
}

static void check_values(const char *file, json_t *expected)
{
    json_t *values = json_loads(output, JSON_REJECT_DUPLICATES, NULL);
    for (void *item = json_object_iter(expected); item; item = json_object_iter_next(expected, item)) {
        test_context("%s: %s", file, json_object_iter_key(item));
        json_t *wanted = json_object_iter_value(item);
        json_t *found = json_object_get(values, json_object_iter_key(item));
        if (json_is_number(wanted) && json_is_number(found))
            CHECK_EQUAL(json_number_value(found), json_number_value(wanted));
        else
            CHECK(json_equal(found, wanted));
    }
    json_decref(values);
}

static void check_outcome(const char *folder, json_t *outcome)
{
    const char *file = json_string_value(json_object_get(outcome, "file"));
    char original[2 * SHERD_PATH_SIZE];
    char ranks[32];
    snprintf(original, sizeof original, "%s/%s", folder, file);
    snprintf(ranks, sizeof ranks, "%d", (int)json_integer_value(json_object_get(outcome, "ranks")));
    char *text = read_file(original);
    REQUIRE(text);
    /* Under its own name, a file could supply the word that the message must hold. */
    int status = RUN(config_file(text), "--ranks", ranks, "--json");
    free(text);

    test_context("%s: %s", file, errors);
    const char *refusal = json_string_value(json_object_get(outcome, "refused_naming"));
    CHECK_EQUAL(status, refusal ? 1 : 0);
    if (refusal)
        CHECK_HOLDS(strstr(errors, "sherd config: "), refusal);
    json_t *warnings = json_object_get(outcome, "warns_about");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        CHECK_HOLDS(errors, json_string_value(json_array_get(warnings, i)));
    check_values(file, json_object_get(outcome, "values"));
}

static void real_configs_give_their_outcomes(void)
{
    if (!have_program())
        return;
    char folder[SHERD_PATH_SIZE];
    char index[2 * SHERD_PATH_SIZE];
    snprintf(folder, sizeof folder, "%s/../shared/configs", test_source_dir());
    snprintf(index, sizeof index, "%s/expected.jsonl", folder);
    char *lines = read_file(index);
    if (!lines) {
        test_skip("there is no collection of real configs beside the sources");
        return;
    }
    int count = 0;
    for (char *line = strtok(lines, "\n"); line; line = strtok(NULL, "\n"), count++) {
        json_t *outcome = json_loads(line, 0, NULL);
        REQUIRE(outcome);
        check_outcome(folder, outcome);
        json_decref(outcome);
    }
    printf("ran %d configs\n", count);
    CHECK(count > 0);
    free(lines);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(values_come_with_their_origins),
        TEST_CASE(failures_print_only_a_message),
        TEST_CASE(real_configs_give_their_outcomes),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
