/* The same commands on the CPU and with sherd.device=cuda, which is the emulator unless TEST_DEVICE says so.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/checkpoint/folders.h"
#include "test/command/arrays.h"
#include "test/models/shell.h"

#define DEVICE_COMMAND "test/device/sherd"
#define CUDA           " --set sherd.device=cuda"
#define DATA           " --data tokens.npy --labels labels.npy --set zero_optimization.stage=3"
#define TRAIN                                                                                                \
    "train --model families/%s" DATA " --config families/ds_config.json --epochs 2 "                         \
    "--set train_batch_size=4 --eval-data tokens.npy --eval-labels labels.npy --metrics %s%s"

/* The last batch has two samples. The vocabulary is that of the small models. */
enum { ROWS = 5, WIDTH = 12, STEPS = 3, VOCABULARY = 53 };

static const char *const families[] = {"gpt2", "llama3", "qwen2", "qwen3"};

static bool prepare(void)
{
    if (access(named("%s/" DEVICE_COMMAND, getenv("TEST_BUILDDIR")).text, X_OK) != 0) {
        test_skip(DEVICE_COMMAND " was not built");
        return false;
    }
    if (exists("families"))
        return true;
    REQUIRE(symlink(named("%s/test/lm/fixture", test_source_dir()).text, scratch_path("families").text) == 0);
    int8_t tokens[ROWS][WIDTH], labels[ROWS][WIDTH];
    uint64_t seed = 1;
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < WIDTH; i++) {
            tokens[row][i] = (int8_t)(test_random(&seed) % VOCABULARY);
            labels[row][i] = (int8_t)(i > row && i < WIDTH - row % 3 ? tokens[row][i] : -100);
        }
    struct path shape = named("(%d, %d)", ROWS, WIDTH);
    write_npy("tokens.npy", 1, "|i1", "False", shape.text, tokens, sizeof tokens);
    write_npy("labels.npy", 1, "|i1", "False", shape.text, labels, sizeof labels);
    return true;
}

static void run_on_device(int ranks, const char *arguments)
{
    REQUIRE(setenv("TEST_COMMAND", DEVICE_COMMAND, 1) == 0);
    run(ranks, 0, arguments);
    REQUIRE(unsetenv("TEST_COMMAND") == 0);
}

static void each_family_gives_the_losses_of_the_cpu(void)
{
    for (size_t i = 0; i < sizeof families / sizeof *families && (i || prepare()); i++) {
        const char *family = families[i];
        run(0, 0, named(TRAIN, family, family, "").text);
        run_on_device(i % 2 ? 2 : 0, named(TRAIN, family, family, CUDA).text);
        json_t *lines = read_metrics(family);
        CHECK_EQUAL(json_array_size(lines), 2 * STEPS);
        for (int step = 0; step < STEPS; step++) {
            CHECK_NEAR(metric(lines, STEPS + step, "loss") / metric(lines, step, "loss"), 1, 1e-5);
            CHECK_NEAR(metric(lines, STEPS + step, "grad_norm") / metric(lines, step, "grad_norm"), 1, 1e-4);
        }
        CHECK_NEAR(metric(lines, 2 * STEPS - 1, "eval_loss") / metric(lines, STEPS - 1, "eval_loss"), 1,
                   1e-5);
        json_decref(lines);
    }
}

#define EVALUATE "evaluate --model families/qwen2" DATA " --prompt 3,1,4 --sample 4 --json"

static void evaluation_and_samples_are_those_of_the_cpu(void)
{
    if (!prepare())
        return;
    run(0, 0, EVALUATE);
    json_t *cpu = read_metrics("output");
    run_on_device(0, EVALUATE CUDA);
    json_t *gpu = read_metrics("output");
    CHECK_NEAR(metric(gpu, 0, "loss") / metric(cpu, 0, "loss"), 1, 1e-5);
    CHECK(json_equal(json_object_get(json_array_get(gpu, 0), "sample_ids"),
                     json_object_get(json_array_get(cpu, 0), "sample_ids")));
    json_decref(cpu);
    json_decref(gpu);
}

static void each_family_is_planned_for_a_gpu(void)
{
    for (size_t i = 0; i < sizeof families / sizeof *families && (i || prepare()); i++) {
        run_on_device(0, named("plan --model families/%s --json" CUDA, families[i]).text);
        json_t *plan = json_loads(output, 0, NULL), *rank = json_object_get(plan, "per_rank");
        double parameters = json_number_value(json_object_get(plan, "parameters"));
        double activations = json_number_value(json_object_get(rank, "activation_bytes"));
        CHECK(parameters > 0 && activations > 0);
        CHECK(json_number_value(json_object_get(rank, "device_bytes")) >= 16 * parameters + activations);
        json_decref(plan);
    }
}

#define NETWORK                                                                                              \
    "train --model fields/net --inputs fields/inputs.npy --targets fields/targets.npy --scales fit "         \
    "--steps 3 --set train_batch_size=4 --metrics network"

static void a_network_gives_the_losses_of_the_cpu(void)
{
    if (!prepare())
        return;
    REQUIRE(symlink(named("%s/test/command/field_data", test_source_dir()).text,
                    scratch_path("fields").text) == 0);
    run(0, 0, NETWORK);
    run_on_device(2, NETWORK CUDA);
    json_t *lines = read_metrics("network");
    for (int step = 0; step < STEPS; step++)
        CHECK_NEAR(metric(lines, STEPS + step, "loss") / metric(lines, step, "loss"), 1, 1e-5);
    json_decref(lines);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(each_family_gives_the_losses_of_the_cpu),
                                             TEST_CASE(evaluation_and_samples_are_those_of_the_cpu),
                                             TEST_CASE(each_family_is_planned_for_a_gpu),
                                             TEST_CASE(a_network_gives_the_losses_of_the_cpu),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
