#include "test/lm/run.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const int unit_sizes[] = {0, 1200, 200, 7};

const char *const model_names[MODELS] = {"gpt2",        "gpt2-untied", "smollm", "llama2",      "llama3",
                                         "llama3-tied", "qwen2",       "qwen3",  "qwen3-biased"};

int world_rank(void)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int world_size(void)
{
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    return ranks;
}

struct path model_path(const char *model, const char *file)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/test/lm/fixture/%s/%s", test_source_dir(), model, file);
    return path;
}

struct path folder_with_config(const char *json)
{
    static int count;
    char name[64];
    snprintf(name, sizeof name, "config-%d-%d", world_size(), ++count);
    struct path folder = scratch_path(name);
    if (world_rank() == 0) {
        make_folder(name);
        snprintf(name, sizeof name, "config-%d-%d/config.json", world_size(), count);
        write_json(name, json);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return folder;
}

double recorded(const json_t *object, const char *name, int i)
{
    const json_t *number = json_array_get(json_object_get(object, name), (size_t)i);
    return json_is_number(number) ? json_number_value(number) : NAN;
}

static bool course_has(const struct run *run, const char *feature)
{
    return json_is_true(json_object_get(run->course, feature));
}

double engine_stat(const struct run *run, const char *name)
{
    double value = NAN;
    CHECK_OK(sherd_stat(run->engine, name, &value));
    return value;
}

double model_stat(const struct run *run, const char *name)
{
    double value = NAN;
    CHECK_OK(sherd_gpt2_stat(run->model, name, &value));
    return value;
}

/* ---- Dividing a batch ---- */

struct place {
    int rank, micro_step;
};

static struct place place_of(const struct run *run, int sample)
{
    int ranks = run->ranks;
    switch (run->variant.division) {
    case LOPSIDED:
        return (struct place){ranks > 2 && sample == BATCH - 1, 0};
    case SINGLY:
        return (struct place){sample % ranks, sample / ranks};
    case RAGGED:
        return (struct place){(sample > 2 ? sample - 2 : 0) % ranks, sample < 4 ? 0 : 2};
    default:
        return (struct place){sample * ranks / BATCH, 0};
    }
}

static int micro_steps_of(const struct run *run)
{
    return place_of(run, BATCH - 1).micro_step + 1;
}

/* Appends the sum of each of this rank's samples to `sums`, and returns how many there are. */
static int run_micro_step(const struct run *run, int step, int micro_step, bool trains, double *sums)
{
    int32_t tokens[BATCH][LENGTH + 1], labels[BATCH][LENGTH + 1];
    int count = 0;
    for (int sample = 0; sample < BATCH; sample++)
        if (place_of(run, sample).rank == run->rank && place_of(run, sample).micro_step == micro_step) {
            memcpy(tokens[count], run->tokens[step][sample], sizeof tokens[0]);
            memcpy(labels[count++], run->labels[step][sample], sizeof labels[0]);
        }
    if (course_has(run, "labelled")) {
        REQUIRE_OK((trains ? sherd_gpt2_train_labelled
                           : sherd_gpt2_evaluate_labelled)(run->model, count, *tokens, *labels, sums));
        return count;
    }
    REQUIRE_OK((trains ? sherd_gpt2_train : sherd_gpt2_evaluate)(run->model, count, *tokens, sums));
    for (int i = 0; i < count; i++)
        sums[i] *= LENGTH;
    return count;
}

static double run_step(const struct run *run, int step, bool trains)
{
    double sums[BATCH], sum = NAN;
    int count = 0, counted = 0;
    for (int micro_step = 0; micro_step < micro_steps_of(run); micro_step++) {
        /* An evaluation may come between micro-steps, and must leave no trace. */
        if (trains && micro_step == 1 && run->variant.division == RAGGED)
            run_micro_step(run, (step + 1) % STEPS, 0, false, (double[BATCH]){0});
        count += run_micro_step(run, step, micro_step, trains, sums + count);
    }
    REQUIRE_OK(sherd_sum(run->engine, sums, count, &sum));
    for (int sample = 0; sample < BATCH; sample++)
        for (int i = 1; i <= LENGTH; i++)
            counted += run->labels[step][sample][i] != SHERD_NO_LABEL;
    return sum / counted;
}

double train_step(const struct run *run, int step)
{
    return run_step(run, step, true);
}

double evaluate_step(const struct run *run, int step)
{
    return run_step(run, step, false);
}

/* ---- Starting ---- */

static void set_number(sherd_config *config, const char *key, int number)
{
    char value[16];
    snprintf(value, sizeof value, "%d", number);
    REQUIRE_OK(sherd_config_set(config, key, value));
}

static void read_json(sherd_config *config, const char *json)
{
    char text[512];
    snprintf(text, sizeof text, "%s", json);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    REQUIRE_OK(sherd_config_read_string(config, text));
}

static void ignore_message(void *context, int level, const char *message)
{
    (void)context, (void)level, (void)message;
}

static sherd_config *make_config(const struct run *run)
{
    static const char *const precisions[] = {"{}", "{'bf16': {'enabled': true}}",
                                             "{'fp16': {'enabled': true, 'loss_scale': 512}}"};
    struct variant variant = run->variant;
    sherd_config *config;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_config_set_log(config, ignore_message, NULL));
    REQUIRE_OK(sherd_config_read_file(config, model_path(".", "ds_config.json").text));
    read_json(config, precisions[variant.precision]);
    set_number(config, "gradient_accumulation_steps", micro_steps_of(run));
    set_number(config, "zero_optimization.stage", variant.stage);
    set_number(config, "sherd.threads", variant.threads ? variant.threads : 1);
    set_number(config, "sherd.unit_size", variant.unit_size);
    REQUIRE_OK(sherd_config_set(config, "sherd.device", variant.on_gpu ? "cuda" : "cpu"));
    REQUIRE_OK(sherd_config_set(config, "sherd.reproducible", variant.reproducible ? "true" : "false"));
    /* So small a model would otherwise stay whole on every rank. */
    if (variant.stage == 3)
        read_json(config, "{'zero_optimization': {'stage3_param_persistence_threshold': 0, "
                          "'stage3_max_live_parameters': 0, 'stage3_max_reuse_distance': 0}}");
    if (variant.on_nvme) {
        REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_optimizer.device", "nvme"));
        REQUIRE_OK(
            sherd_config_set(config, "zero_optimization.offload_optimizer.nvme_path", test_scratch_dir()));
    }
    if (variant.on_nvme && variant.stage == 3) {
        REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_param.device", "nvme"));
        REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_param.nvme_path", test_scratch_dir()));
    }
    read_json(config, variant.config ? variant.config : "{}");
    return config;
}

static void load_batches(struct run *run)
{
    json_t *batches = json_load_file(model_path(".", "batches.json").text, 0, NULL);
    REQUIRE(batches != NULL);
    int32_t vocabulary = (int32_t)model_stat(run, "vocabulary");
    int i = 0;
    for (int step = 0; step < STEPS; step++)
        for (int sample = 0; sample < BATCH; sample++)
            for (int position = 0; position <= LENGTH; position++, i++) {
                int32_t label =
                    (int32_t)recorded(batches, course_has(run, "labelled") ? "labels" : "tokens", i);
                run->tokens[step][sample][position] = (int32_t)recorded(batches, "tokens", i) % vocabulary;
                run->labels[step][sample][position] = label == SHERD_NO_LABEL ? label : label % vocabulary;
            }
    json_decref(batches);
}

static void name_run(const struct run *run, const char *detail)
{
    struct variant variant = run->variant;
    test_context(
        "%s, course %d, division %d, precision %d, stage %d, flags %d, %d thread(s), units of %d%s%s%s%s %s",
        variant.model, variant.course, variant.division, variant.precision, variant.stage, variant.flags,
        variant.threads, variant.unit_size, variant.alone ? ", alone" : "", variant.on_nvme ? ", NVMe" : "",
        variant.on_gpu ? ", GPU" : "", variant.reproducible ? ", reproducible" : "", detail);
}

void create_run(struct run *run, struct variant variant)
{
    MPI_Comm comm = variant.alone ? MPI_COMM_SELF : MPI_COMM_WORLD;
    *run = (struct run){.variant = variant};
    MPI_Comm_rank(comm, &run->rank);
    MPI_Comm_size(comm, &run->ranks);
    name_run(run, "");
    run->expected = json_load_file(model_path(variant.model, "expected.json").text, 0, NULL);
    run->course = json_array_get(json_object_get(run->expected, "courses"), variant.course);
    REQUIRE(run->course != NULL);

    sherd_config *config = make_config(run);
    REQUIRE_OK(sherd_create(comm, config, &run->engine));
    sherd_config_free(config);
    REQUIRE_OK(
        sherd_gpt2_create(variant.source ? variant.source : model_path(variant.model, "").text, &run->model));
    const json_t *patterns = json_object_get(run->course, "frozen");
    for (size_t i = 0; i < json_array_size(patterns); i++)
        REQUIRE_OK(sherd_gpt2_freeze(run->model, json_string_value(json_array_get(patterns, i))));
    load_batches(run);
}

void start_run(struct run *run, struct variant variant)
{
    create_run(run, variant);
    int flags = variant.flags | (course_has(run, "matrices_only") ? SHERD_DECAY_MATRICES_ONLY : 0);
    REQUIRE_OK(
        sherd_gpt2_attach(run->model, run->engine, variant.division == SINGLY ? 1 : BATCH, LENGTH, flags));
    REQUIRE_OK(sherd_gpt2_init_weights(run->model, 0));
}

void finish_run(struct run *run)
{
    sherd_gpt2_free(run->model);
    CHECK_OK(sherd_free(run->engine));
    json_decref(run->expected);
}

/* ---- Checking ---- */

double *read_weights(const struct run *run, const char *name, int64_t *count)
{
    const char *found = "";
    int tensor = -1, ndim = 0;
    int64_t shape[SHERD_MAX_DIMS];
    name_run(run, name);
    while (strcmp(found, name) != 0)
        REQUIRE_OK(sherd_tensor_info(run->engine, ++tensor, &found, NULL, &ndim, shape));
    *count = 1;
    for (int i = 0; i < ndim; i++)
        *count *= shape[i];
    double *weights = malloc((size_t)*count * sizeof *weights);
    REQUIRE_OK(sherd_read(run->engine, tensor, "weights", 0, *count, SHERD_F64, weights));
    return weights;
}

static const char *tensor_name(const struct run *run, int tensor)
{
    return json_string_value(json_array_get(json_object_get(run->expected, "tensors"), (size_t)tensor));
}

/* In PyTorch, rounding just the weights moves these gradient norms by up to 1.2e-2 in bf16 and 1.6e-3 in
 * fp16. */
double tolerance_of(struct variant variant)
{
    static const double on_cpu[] = {1e-5, 2e-2, 2.5e-3}, on_gpu[] = {1e-5, 3e-2, 4e-3};
    return (variant.on_gpu ? on_gpu : on_cpu)[variant.precision];
}

/* Frees `start`. A frozen tensor must stay exactly where it was. */
static void check_move(const struct run *run, int tensor, double *start, struct history *history)
{
    int64_t count;
    double *end = read_weights(run, tensor_name(run, tensor), &count), squares = 0, projection = 0;
    for (int64_t i = 0; i < count; i++) {
        squares += (end[i] - start[i]) * (end[i] - start[i]);
        projection += (end[i] - start[i]) * cos((double)(i * i));
    }
    history->distance[tensor] = sqrt(squares);
    history->projection[tensor] = projection;
    free(start);
    free(end);

    const json_t *move = json_array_get(json_object_get(run->course, "moves"), (size_t)tensor);
    double distance = json_number_value(json_array_get(move, 0));
    double tolerance = distance > 0 ? 5 * tolerance_of(run->variant) * (distance + 0.01) : 0;
    CHECK_NEAR(history->distance[tensor], distance, tolerance);
    CHECK_NEAR(projection, json_number_value(json_array_get(move, 1)), tolerance);
}

struct history train_and_check(struct variant variant)
{
    struct run run;
    struct history history = {0};
    start_run(&run, variant);
    int tensors = 0;
    CHECK_OK(sherd_tensor_count(run.engine, &tensors));
    REQUIRE(tensors == (int)json_array_size(json_object_get(run.expected, "tensors")) &&
            tensors <= MOST_TENSORS);
    double *start[MOST_TENSORS];
    for (int tensor = 0; tensor < tensors; tensor++)
        start[tensor] = read_weights(&run, tensor_name(&run, tensor), &(int64_t){0});

    name_run(&run, "");
    double tolerance = tolerance_of(variant);
    for (int step = 0; step < STEPS; step++) {
        history.loss[step] = train_step(&run, step);
        history.grad_norm[step] = engine_stat(&run, "grad_norm");
        CHECK_NEAR(history.loss[step] / recorded(run.course, "losses", step), 1, tolerance / 4);
        CHECK_NEAR(history.grad_norm[step] / recorded(run.course, "grad_norms", step), 1, tolerance);
    }
    CHECK_EQUAL(engine_stat(&run, "updates"), STEPS);
    CHECK_EQUAL(engine_stat(&run, "on_gpu"), variant.on_gpu);
    CHECK(engine_stat(&run, "nvme_bytes") > 0 || !variant.on_nvme);
    for (int tensor = 0; tensor < tensors; tensor++)
        check_move(&run, tensor, start[tensor], &history);
    name_run(&run, "");
    finish_run(&run);
    return history;
}

void check_same_bits(const struct history *a, const struct history *b)
{
    for (int step = 0; step < STEPS; step++) {
        CHECK_EQUAL(a->loss[step], b->loss[step]);
        CHECK_EQUAL(a->grad_norm[step], b->grad_norm[step]);
    }
    for (int tensor = 0; tensor < MOST_TENSORS; tensor++)
        if (!CHECK_EQUAL(a->projection[tensor], b->projection[tensor]))
            return;
}

/* It runs past LENGTH, so the first tokens drop out of view. */
void check_continuation(const struct run *run)
{
    int32_t tokens[PROMPT + CONTINUATION] = {0};
    memcpy(tokens, run->tokens[0][0], PROMPT * sizeof *tokens);
    CHECK_OK(sherd_gpt2_generate(run->model, PROMPT, CONTINUATION, 0, 0, tokens));
    for (int i = 0; i < CONTINUATION; i++)
        CHECK_EQUAL(tokens[PROMPT + i], recorded(run->expected, "continuation", i));
}
