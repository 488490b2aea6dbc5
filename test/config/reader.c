/* Syntax, types and limits: all that is decided when a text is read. */
#include <fenv.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "lib/config/keys.h"
#include "lib/config/layer.h"
#include "test/config/support.h"

static void every_syntax_gives_the_same_values(void)
{
    static const char *const texts[] = {
        "{\"zero_optimization\": {\"stage\": 2}, \"optimizer\": {\"params\": {\"betas\": [0.5, 0.25]}}}",
        "{zero_optimization: {stage: 2,}, optimizer: {params: {betas: [0.5, 0.25,],},},}",
        "zero_optimization: {stage: 2}\noptimizer: {params: {betas: [\n0.5\n0.25\n]}}",
        "\xEF\xBB\xBF{\r\nzero_optimization: {\r\nstage: "
        "2\r\n}\r\noptimizer:{params:{betas:[5e-1,25E-2]}}}\r\n",
        "# a\rzero_optimization: {stage: 2 // b\r}\roptimizer: {params: {betas: [.5 /* c */, +.25]}} # d",
        "/* \xB2\xE2 {\n*/ {'zero_optimization' : {'stage' : '2'}, "
        "'optimizer':{'params':{'betas':['.5',.25]}}}",
        "{\n\xC2\xA0zero_optimization:\xC2\xA0{\"st\\u0061ge\": 2.0} optimizer: {params: {betas: [5d-1, "
        ".25]}}}",
        "{'zero_optimization': {'stage': 2, 'overlap_comm': False, 'offload_param': None}, "
        "'optimizer': {'params': {'betas': [0.5, 0.25]}}, 'steps_per_print': inf}",
    };
    for (int i = 0; i < SHERD_COUNT_OF(texts); i++) {
        CHECK_TEXT(value_from(texts[i], "zero_optimization.stage"), "2");
        CHECK_TEXT(value_from(texts[i], "optimizer.params.betas"), "[0.5, 0.25]");
    }
    CHECK_TEXT(value_from("", "optimizer.type"), "AdamW");
    CHECK_TEXT(value_from("// nothing\n{}", "optimizer.type"), "AdamW");
}

static void strings_keep_their_text(void)
{
    static const char *const cases[][2] = {
        {"\"a\\\\b\\\"c\\/\\t\"", "a\\b\"c/\t"},
        {"'it\\'s \"x\"'", "it's \"x\""},
        {"\"\\u00e9\\u20AC\\ud83d\\ude00\"", "\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80"},
        {"\"http://x # y /* z */\"", "http://x # y /* z */"},
        {"/mnt/my disk, # kept  ", "/mnt/my disk, # kept"},
        {"3 runs", "3 runs"},
        {"true_run", "true_run"},
        {"1.10", "1.10"},
        {"\n  '''\r\n  one\r\n    two\r\n  '''", "one\n  two"},
        {"'''a\\n'''", "a\\n"},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "csv_monitor: {job_name: %s\n}", cases[i][0]);
        CHECK_TEXT(value_from(text, "csv_monitor.job_name"), cases[i][1]);
    }
}

static void values_convert(void)
{
    static const char *const cases[][3] = {
        {"fp16: {enabled: \"false\"}", "fp16.enabled", "false"},
        {"fp16: {enabled: \"True\"}", "fp16.enabled", "true"},
        {"fp16: {enabled: 1}", "fp16.enabled", "true"},
        {"steps_per_print: 1e5", "steps_per_print", "100000"},
        {"steps_per_print: \"12\"", "steps_per_print", "12"},
        {"steps_per_print: 9007199254740993", "steps_per_print", "9007199254740993"},
        {"steps_per_print: 1e30", "steps_per_print", "9223372036854775807"},
        {"steps_per_print: Infinity", "steps_per_print", "9223372036854775807"},
        {"gradient_clipping: false", "gradient_clipping", "0"},
        {"gradient_clipping: -0.0", "gradient_clipping", "0"},
        {"gradient_clipping: 0.30000000000000004", "gradient_clipping", "0.30000000000000004"},
        {"gradient_clipping: null", "gradient_clipping", "1"},
        {"optimizer: {type: 'adamw'}", "optimizer.type", "AdamW"},
        {"communication_data_type: BFloat16", "communication_data_type", "bf16"},
        {"sherd: {host_memory: '3GiB'}", "sherd.host_memory", "3221225472"},
        {"sherd: {host_memory: '1.5 MB'}", "sherd.host_memory", "1500000"},
        {"sherd: {host_memory: '2g'}", "sherd.host_memory", "2147483648"},
        {"zero_optimization: {sub_group_size: 0}", "zero_optimization.sub_group_size", "1000000000"},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++)
        CHECK_TEXT(value_from(cases[i][0], cases[i][1]), cases[i][2]);
}

static void old_spellings_are_read(void)
{
    static const char *const cases[][3] = {
        {"zero_optimization: true", "zero_optimization.stage", "1"},
        {"zero_optimization: false", "zero_optimization.stage", "0"},
        {"zero_optimization: true, allgather_size: 2e5", "zero_optimization.allgather_bucket_size", "200000"},
        {"bfloat16: {enabled: true}", "bf16.enabled", "true"},
        {"bfloat16: {enabled: true}, bf16: {}", "bf16.enabled", "false"},
        {"zero_optimization: {cpu_offload: true, offload_optimizer: null}",
         "zero_optimization.offload_optimizer.device", "cpu"},
        {"zero_optimization: {offload_optimizer: {device: 'cpu'}, cpu_offload: false}",
         "zero_optimization.offload_optimizer.device", "cpu"},
        {"zero_optimization: {stage: 3, cpu_offload_params: true}", "zero_optimization.offload_param.device",
         "cpu"},
        {"zero_optimization: {param_persistence_threshold: 7}",
         "zero_optimization.stage3_param_persistence_threshold", "7"},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++)
        CHECK_TEXT(value_from(cases[i][0], cases[i][1]), cases[i][2]);
}

static void errors_give_the_line_and_cause(void)
{
    static const char *const cases[][2] = {
        {"{\na: 1\n", ":3: the text ends without a } for the bracket of line 1"},
        {"{a: {device: cpu}}\n", "unquoted text on line 1"},
        {"{a: 1}\n}", ":2: expected the end of the text"},
        {"{\r\n\r\na 1}", ":3: expected a colon after the key `a`"},
        {"{a: 1,, b: 2}", "expected a key before `, b: 2}`"},
        {"{a: }", "expected a value"},
        {"{a: [1, 2}", "expected a value before `}`"},
        {"a: 1\n/* b\n", ":2: this comment has no closing"},
        {"a: \"b\nc: 1", ":1: this string has no closing quote"},
        {"a: \"b\\", "no closing quote"},
        {"a: '''b", "no closing '''"},
        {"a: \"C:\\data\"", "unknown escape"},
        {"a: \"\\u0000\"", "not a character"},
        {"a: \"\\ud83d\"", "not a character"},
        {"a: {\nb: 1\n\nb: 1}", ":4: the key `b` was already given on line 2"},
        {"[1]", "not a list"},
        {"{\xE2\x80\x9Cstage\xE2\x80\x9D: 1}", "typographic quotes"},
        {"\xFF\xFE{", "UTF-16"},
        {"gradient_clipping: 0,5\n", "expected a colon after the key `5`"},
        {"zero_optimization: {\nstage: 4}",
         ":2: zero_optimization.stage must be an integer from 0 to 3, not 4"},
        {"zero_optimization: {stage: 1.5}", "must be an integer"},
        {"zero_optimization: {stage: true}", "must be an integer"},
        {"zero_optimization: 3", "zero_optimization must be an object"},
        {"zero_optimization: {offload_param: {device: 'gpu'}}", "one of none, cpu, nvme, not \"gpu\""},
        {"zero_optimization: {offload_param: {device: cpu,\n}}", "runs to the end of its line"},
        {"zero_optimization: {cpu_offload: true\noffload_optimizer: {device: 'nvme'}}", "another spelling"},
        {"fp16: true", "fp16 must be an object"},
        {"fp16: {enabled: 2}", "must be true or false"},
        {"train_batch_size: 0", "train_batch_size must be an integer from 1"},
        {"gradient_clipping: 1e999", "gradient_clipping must be a number"},
        {"gradient_clipping: NaN", "gradient_clipping must be a number"},
        {"optimizer: {params: {lr: -1}}", "at least 0, not -1"},
        {"optimizer: {params: {betas: [0.9]}}", "a list of two numbers"},
        {"optimizer: {params: {betas: [0.9, 1]}}", "below 1, not 1"},
        {"optimizer: {type: 3}", "optimizer.type must be one of"},
        {"sherd: {host_memory: '3 bushels'}", "\"3GiB\""},
        {"sherd: {timeout: 0}", "above 0"},
        {"csv_monitor: {job_name: '\xE9'}", "UTF-8"},
        {"steps_per_print: \"\\u001b[2J\"", "not \"?[2J\""},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++)
        CHECK_FAILS(try_read(cases[i][0]), SHERD_ERR_CONFIG, cases[i][1]);
}

static void a_failed_read_lists_all_and_changes_nothing(void)
{
    sherd_config *config = config_from("steps_per_print: 3");
    CHECK_FAILS(sherd_config_read_string(config, "steps_per_print: 4\ntrain_batch_size: x\nfp16: 1\nodd: 1"),
                SHERD_ERR_CONFIG, "2 problems:\n  <string>:2: train_batch_size");
    CHECK_HOLDS(sherd_last_error(), "\n  <string>:3: fp16");
    CHECK_TEXT(value_in(config, 1, "steps_per_print"), "3");
    struct transcript messages;
    CHECK_OK(try_resolve(config, 1, &messages, NULL));
    CHECK_TEXT(messages.text, "");
    sherd_config_free(config);
}

/* The status of reading `head`, `count` times `middle`, and `count` times `tail`. */
static int try_repeated(const char *head, const char *middle, const char *tail, int count)
{
    char *text = malloc(strlen(head) + (size_t)count * (strlen(middle) + strlen(tail)) + 1);
    REQUIRE(text);
    char *end = stpcpy(text, head);
    for (int i = 0; i < 2 * count; i++)
        end = stpcpy(end, i < count ? middle : tail);
    int status = try_read(text);
    free(text);
    return status;
}

static void limits_hold_exactly(void)
{
    CHECK_OK(try_repeated("", " ", "", SHERD_HJSON_MAX_BYTES));
    CHECK_FAILS(try_repeated("", " ", "", SHERD_HJSON_MAX_BYTES + 1), SHERD_ERR_CONFIG, "1048576 bytes");
    CHECK_OK(try_repeated("a:", "[", "]", SHERD_HJSON_MAX_DEPTH - 1));
    CHECK_FAILS(try_repeated("a:", "[", "]", SHERD_HJSON_MAX_DEPTH), SHERD_ERR_CONFIG, "32 levels");
    CHECK_FAILS(try_repeated("", "{a:", "", 300000), SHERD_ERR_CONFIG, "32 levels");
    CHECK_FAILS(try_repeated("a:[", "1,", "", 300000), SHERD_ERR_CONFIG, "10000 values");
    CHECK_OK(try_repeated("log_level:", "x", "", SHERD_PATH_SIZE - 1));
    CHECK_FAILS(try_repeated("log_level:", "x", "", SHERD_PATH_SIZE), SHERD_ERR_CONFIG, "4096 bytes");
    CHECK_FAILS(try_repeated("steps_per_print:", "1", "", 500000), SHERD_ERR_CONFIG, "111...");
}

static void a_flood_of_warnings_is_cut_short(void)
{
    char text[4096] = "";
    for (int i = 0; i < SHERD_MAX_WARNINGS + 7; i++)
        sherd_append(text, sizeof text, "k%d: 1\n", i);
    sherd_config *config = config_from(text);
    CHECK_OK(sherd_config_read_string(config, text));
    struct transcript messages;
    CHECK_OK(try_resolve(config, 1, &messages, NULL));
    CHECK_EQUAL(messages.count, SHERD_MAX_WARNINGS + 1);
    CHECK_HOLDS(messages.text, "W 114 more warnings");
    sherd_config_free(config);
}

static void files_that_are_no_config(void)
{
    sherd_config *config = config_from("");
    CHECK_FAILS(sherd_config_read_file(config, scratch_path("none.json")), SHERD_ERR_IO,
                "none.json: No such");
    CHECK_FAILS(sherd_config_read_file(config, test_scratch_dir()), SHERD_ERR_IO, "directory");
    CHECK_FAILS(sherd_config_read_file(config, "/dev/zero"), SHERD_ERR_CONFIG, "limit");
    write_file(scratch_path("nul.json"), "{}\n\0{", 5);
    CHECK_FAILS(sherd_config_read_file(config, scratch_path("nul.json")), SHERD_ERR_CONFIG,
                "nul.json:2: found a NUL");
    write_file(scratch_path("empty.json"), "", 0);
    CHECK_FAILS(sherd_config_read_file(config, scratch_path("empty.json")), SHERD_ERR_CONFIG,
                "empty.json is empty");
    write_file(scratch_path("empty.json"), "{}", 2);
    CHECK_OK(sherd_config_read_file(config, scratch_path("empty.json")));
    CHECK_FAILS(sherd_config_read_file(config, NULL), SHERD_ERR_ARGUMENT, "path is NULL");
    CHECK_FAILS(sherd_config_read_string(NULL, ""), SHERD_ERR_ARGUMENT, "config is NULL");
    sherd_config_free(config);
}

static void the_locale_changes_nothing(void)
{
    if (!use_comma_locale()) {
        test_skip("no locale with a decimal comma, and no localedef with sources to build one");
        return;
    }
    const char *text = "optimizer: {params: {lr: 2.5e-4, betas: [0.5, '0.75']}}";
    CHECK_EQUAL(settings_from(text).optimizer.lr, 2.5e-4);
    CHECK_TEXT(value_from(text, "optimizer.params.betas"), "[0.5, 0.75]");
    CHECK_FAILS(try_read("gradient_clipping: '0,5'"), SHERD_ERR_CONFIG, "must be a number");
    CHECK_EQUAL(*localeconv()->decimal_point, ',');
    setlocale(LC_ALL, "C");
}

static void the_floating_point_mode_changes_nothing(void)
{
    fesetround(FE_DOWNWARD);
    feclearexcept(FE_ALL_EXCEPT);
    double clipping = settings_from("gradient_clipping: 0.1").clipping;
    CHECK_FAILS(try_read("gradient_clipping: 1e999"), SHERD_ERR_CONFIG, "number");
    CHECK(!fetestexcept(FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO));
    CHECK_EQUAL(fegetround(), FE_DOWNWARD);
    fesetround(FE_TONEAREST);
    CHECK_EQUAL(clipping, 0.1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_syntax_gives_the_same_values),
        TEST_CASE(strings_keep_their_text),
        TEST_CASE(values_convert),
        TEST_CASE(old_spellings_are_read),
        TEST_CASE(errors_give_the_line_and_cause),
        TEST_CASE(a_failed_read_lists_all_and_changes_nothing),
        TEST_CASE(limits_hold_exactly),
        TEST_CASE(a_flood_of_warnings_is_cut_short),
        TEST_CASE(files_that_are_no_config),
        TEST_CASE(the_locale_changes_nothing),
        TEST_CASE(the_floating_point_mode_changes_nothing),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
