/* Local tensors and bounds, against a serial reference that knows nothing of ranks. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/engine/rig.h"

/* Two local tensors share a unit, a third has its own, and an ordinary one is trained beside them. */
enum { SPEED, DENSITY, SOURCE, COMMON, TENSORS };
enum { LONGEST = 9001, MICRO_STEPS = 2 };
static const int64_t sizes[TENSORS] = {LONGEST, 3093, 5, 2500};
static const int units[TENSORS] = {0, 0, 1, 2};
static const char *const names[TENSORS] = {"speed", "density", "source", "common"};
static const double lower = -0.25, upper = 0.5, rate = 0.5, momentum = 0.5, clipping = 40;

#define TRAINING                                                                                             \
    "optimizer: {type: 'SGD', params: {lr: 0.5, momentum: 0.5}}, gradient_clipping: 40, "                    \
    "gradient_accumulation_steps: 2,"

/* Uneven cuts, dealt to the ranks out of order. With an odd seed one rank gets nothing. */
static void choose_range(const struct job *job, int tensor, int seed, int64_t *first, int64_t *count)
{
    int turn = (job->ranks - 1 - job->rank + seed + tensor) % job->ranks;
    int64_t cuts[2];
    for (int i = 0; i < 2; i++) {
        int cut = turn + i == 1 && job->ranks > 1 && seed % 2 ? 0 : turn + i;
        cuts[i] = sizes[tensor] * cut * cut / ((int64_t)job->ranks * job->ranks);
    }
    *first = cuts[0];
    *count = cuts[1] - cuts[0];
}

/* With seed 0 no tensor is local. */
static sherd_engine *make_fields(const struct job *job, int seed, const char *config)
{
    sherd_engine *engine = make_engine(job, make_config(job, "%s", config));
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        int64_t first, count;
        choose_range(job, tensor, seed, &first, &count);
        if (tensor != DENSITY)
            REQUIRE_OK(sherd_add_unit(engine, names[tensor], NULL));
        if (tensor == COMMON || seed == 0)
            REQUIRE_OK(sherd_add_tensor(engine, units[tensor], names[tensor], SHERD_WORKING, 1,
                                        &sizes[tensor], 0, NULL));
        else
            REQUIRE_OK(sherd_add_local_tensor(engine, units[tensor], names[tensor], SHERD_WORKING, 1,
                                              &sizes[tensor], first, count, 0, NULL));
    }
    REQUIRE_OK(sherd_set_bounds(engine, SPEED, lower, upper));
    REQUIRE_OK(sherd_set_bounds(engine, COMMON, lower, INFINITY));
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

/* Exact in every type. */
static double slope(int tensor, int64_t element, int micro_step)
{
    return (double)((element * 7 + (int64_t)tensor * 3 + (int64_t)micro_step * 5) % 17 - 8) / 8;
}

struct serial {
    double weights[TENSORS][LONGEST], moments[TENSORS][LONGEST], norm;
};

/* The second micro-step has three times the weight of the first. */
static double mean_slope(int tensor, int64_t element, int step)
{
    return (slope(tensor, element, 2 * step) + 3 * slope(tensor, element, 2 * step + 1)) / 4;
}

static const struct serial *serial_after(int steps)
{
    static struct serial state;
    memset(&state, 0, sizeof state);
    for (int step = 0; step < steps; step++) {
        double squares = 0;
        for (int tensor = 0; tensor < TENSORS; tensor++)
            for (int64_t i = 0; i < sizes[tensor]; i++)
                squares += pow(mean_slope(tensor, i, step), 2);
        state.norm = sqrt(squares);
        for (int tensor = 0; tensor < TENSORS; tensor++) {
            for (int64_t i = 0; i < sizes[tensor]; i++) {
                double *moment = &state.moments[tensor][i], *weight = &state.weights[tensor][i];
                *moment = momentum * *moment +
                          mean_slope(tensor, i, step) * fmin(1, clipping / (state.norm + 1e-6));
                *weight -= rate * *moment;
                *weight = tensor == SPEED    ? fmin(fmax(*weight, lower), upper)
                          : tensor == COMMON ? fmax(*weight, lower)
                                             : *weight;
            }
        }
    }
    return &state;
}

static void hand_in_slopes(sherd_engine *engine, int tensor, int micro_step)
{
    int64_t first, count;
    void *gradient;
    double scale;
    REQUIRE_OK(sherd_loss_scale(engine, &scale));
    REQUIRE_OK(sherd_local_range(engine, tensor, &first, &count));
    REQUIRE_OK(sherd_acquire(engine, units[tensor], SHERD_BACKWARD));
    REQUIRE_OK(sherd_gradient(engine, tensor, SHERD_WORKING, &gradient));
    for (int64_t i = 0; i < count; i++)
        set_element(gradient, tensor_type(engine, tensor), i, scale * slope(tensor, first + i, micro_step));
    REQUIRE_OK(sherd_release(engine, units[tensor]));
}

static void train(sherd_engine *engine, int steps)
{
    int first = MICRO_STEPS * (int)statistic(engine, "step");
    for (int micro_step = first; micro_step < first + MICRO_STEPS * steps; micro_step++) {
        REQUIRE_OK(
            sherd_set_sample_weight(engine, (1 + statistic(engine, "rank")) * (micro_step % 2 ? 3 : 1)));
        for (int tensor = 0; tensor < TENSORS; tensor++)
            hand_in_slopes(engine, tensor, micro_step);
        REQUIRE_OK(sherd_step(engine));
    }
}

static double tolerance_of(int type)
{
    return type == SHERD_F64 ? 1e-12 : 1e-6;
}

static void check_field(sherd_engine *engine, int tensor, const char *field, const double *expected,
                        double tolerance)
{
    double *values = read_field(engine, tensor, field), worst = 0;
    for (int64_t i = 0; i < sizes[tensor]; i++)
        worst += fabs(values[i] - expected[i]) <= tolerance ? 0 : 1;
    CHECK_EQUAL(worst, 0);
    free(values);
}

static void check_pointer(sherd_engine *engine, int tensor, const double *expected)
{
    int64_t first, count, wrong = 0;
    const void *weights;
    int type = tensor_type(engine, tensor);
    REQUIRE_OK(sherd_local_range(engine, tensor, &first, &count));
    REQUIRE_OK(sherd_acquire(engine, units[tensor], SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, tensor, type, &weights));
    for (int64_t i = 0; i < count; i++)
        wrong +=
            !(fabs(element(weights, type, i) - expected[first + i]) <= (type >= SHERD_BF16 ? 1e-2 : 1e-6));
    CHECK_EQUAL(wrong, 0);
    REQUIRE_OK(sherd_release(engine, units[tensor]));
}

static void check_after(sherd_engine *engine, int type, int steps)
{
    const struct serial *expected = serial_after(steps);
    CHECK(expected->norm > clipping);
    CHECK_NEAR(statistic(engine, "grad_norm"), expected->norm, expected->norm * tolerance_of(type));
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        check_pointer(engine, tensor, expected->weights[tensor]);
        check_field(engine, tensor, "weights", expected->weights[tensor], tolerance_of(type));
        check_field(engine, tensor, "momentum_buffer", expected->moments[tensor], tolerance_of(type));
    }
}

static void any_decomposition_trains_as_the_serial_reference(void)
{
    static const char *const layouts[] = {TRAINING, TRAINING "sherd: {shared_memory: false}",
                                          TRAINING "sherd: {ranks_per_node: 2}"};
    static const int types[] = {SHERD_F64, SHERD_F32, SHERD_BF16, SHERD_F16};
    for (struct job job = job_on(4); next_placement(&job);) {
        job.type = types[job.visited % COUNT_OF(types)];
        sherd_engine *engine = make_fields(&job, job.visited, layouts[job.visited % COUNT_OF(layouts)]);
        train(engine, 3);
        check_after(engine, job.type, 3);
        CHECK_OK(sherd_free(engine));
    }
}

static void a_checkpoint_resumes_on_another_decomposition(void)
{
    static const struct {
        int ranks, stage, seed;
        const char *tier, *config;
    } legs[] = {{4, 3, 1, "nvme", TRAINING "zero_optimization: {mics_shard_size: 2}"},
                {3, 0, 2, "none", TRAINING},
                {2, 2, 0, "none", TRAINING},
                {4, 3, 6, "nvme", TRAINING "zero_optimization: {zero_hpz_partition_size: 2}"},
                {1, 1, 3, "none", TRAINING}};
    for (int leg = 0; leg < COUNT_OF(legs); leg++) {
        struct job job = job_in(SHERD_F64, legs[leg].ranks);
        job.stage = legs[leg].stage;
        job.optimizer_tier = job.weight_tier = legs[leg].tier;
        if (job.comm != MPI_COMM_NULL) {
            sherd_engine *engine = make_fields(&job, legs[leg].seed, legs[leg].config);
            CHECK_EQUAL(sherd_load(engine, test_scratch_dir(), NULL, 0), leg ? 0 : SHERD_ERR_NO_CHECKPOINT);
            train(engine, 1);
            check_after(engine, job.type, leg + 1);
            CHECK_OK(sherd_save(engine, test_scratch_dir(), NULL, leg % 2 ? SHERD_SAVE_BACKGROUND : 0));
            CHECK_OK(sherd_free(engine));
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void check_imported(const struct job *job, const char *dir)
{
    sherd_engine *engine = make_fields(job, 4, TRAINING);
    REQUIRE_OK(sherd_import_weights(engine, dir, NULL));
    for (int tensor = 0; tensor < TENSORS; tensor++)
        check_pointer(engine, tensor, serial_after(1)->weights[tensor]);
    CHECK_OK(sherd_free(engine));
}

static void exports_hold_the_whole_field(void)
{
    char saved[PATH_SIZE], direct[PATH_SIZE];
    snprintf(saved, sizeof saved, "%s/saved", test_scratch_dir());
    snprintf(direct, sizeof direct, "%s/direct", test_scratch_dir());
    struct job job = job_on(4);
    sherd_engine *engine = make_fields(&job, 1, TRAINING);
    train(engine, 1);
    REQUIRE_OK(sherd_save(engine, saved, NULL, 0));
    REQUIRE_OK(sherd_export_weights(engine, direct, SHERD_F32, 0));
    if (job.rank == 0) {
        sherd_checkpoint *checkpoint;
        REQUIRE_OK(sherd_checkpoint_open(saved, NULL, &checkpoint));
        CHECK_OK(sherd_checkpoint_verify(checkpoint));
        CHECK_OK(sherd_checkpoint_export(checkpoint, saved, SHERD_F32, 0));
        sherd_checkpoint_close(checkpoint);
    }
    CHECK_OK(sherd_free(engine));
    check_imported(&job, direct);
    check_imported(&job, saved);
}

static void fields_are_read_and_written_by_global_offset(void)
{
    if (skips_below(2))
        return;
    static double expected[LONGEST];
    struct job job = job_on(4);
    job.stage = 3;
    job.optimizer_tier = job.weight_tier = "nvme";
    sherd_engine *whole = make_fields(&job, 0, TRAINING), *split = make_fields(&job, 2, TRAINING);
    REQUIRE_OK(sherd_init_random(whole, DENSITY, SHERD_NORMAL, 1, 7));
    REQUIRE_OK(sherd_init_random(split, DENSITY, SHERD_NORMAL, 1, 7));
    REQUIRE_OK(sherd_read(whole, DENSITY, "weights", 0, sizes[DENSITY], SHERD_F64, expected));
    check_pointer(split, DENSITY, expected);

    for (int i = 100; i < 3000; i++)
        expected[i] = i;
    REQUIRE_OK(
        sherd_write(split, DENSITY, "weights", 100, job.rank == 1 ? 2900 : 0, SHERD_F64, expected + 100));
    REQUIRE_OK(sherd_suspend(split));
    REQUIRE_OK(sherd_resume(split));
    check_pointer(split, DENSITY, expected);

    hand_in_slopes(split, DENSITY, 0);
    for (int64_t i = 0; i < sizes[DENSITY]; i++)
        expected[i] = slope(DENSITY, i, 0);
    check_field(split, DENSITY, "gradient", expected, 0);
    CHECK_OK(sherd_free(whole));
    CHECK_OK(sherd_free(split));
}

/* An even part of a field of `count` elements a rank. */
static sherd_engine *make_even_field(const struct job *job, int64_t count, const char *config)
{
    sherd_engine *engine = make_engine(job, make_config(job, "%s", config));
    REQUIRE_OK(sherd_add_unit(engine, "field", NULL));
    REQUIRE_OK(sherd_add_local_tensor(engine, 0, "field", SHERD_F32, 2, (int64_t[]){job->ranks, count},
                                      job->rank * count, count, 0, NULL));
    return engine;
}

static void a_local_tensor_is_offloaded_and_never_sent(void)
{
    enum { COUNT = 1 << 16 };
    struct job job = job_on(4);
    job.stage = 3;
    job.optimizer_tier = job.weight_tier = "nvme";
    sherd_engine *engine =
        make_even_field(&job, COUNT, "optimizer: {type: 'Adam'}, sherd: {shared_memory: false}");
    REQUIRE_OK(sherd_commit(engine));
    double sent = statistic(engine, "bytes_sent");
    hand_in_slopes(engine, 0, 0);
    REQUIRE_OK(sherd_step(engine));
    hand_in_slopes(engine, 0, 1);
    CHECK(statistic(engine, "bytes_sent") - sent < COUNT);
    CHECK_EQUAL(statistic(engine, "planned_bytes_sent"), 0);
    CHECK(statistic(engine, "nvme_bytes") >= sizeof(float) * 4 * COUNT);
    CHECK(statistic(engine, "bytes_written") >= sizeof(float) * 4 * COUNT);
    CHECK_OK(sherd_free(engine));
}

static void a_gradient_is_read_and_written_with_its_holders_sample_weight(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine = make_even_field(&job, 1, "");
        REQUIRE_OK(sherd_commit(engine));
        REQUIRE_OK(sherd_set_sample_weight(engine, job.rank ? 4 : 1));
        REQUIRE_OK(sherd_acquire(engine, 0, SHERD_BACKWARD));
        REQUIRE_OK(sherd_add_gradient(engine, 0, SHERD_F64, &(double){1}));
        REQUIRE_OK(sherd_release(engine, 0));
        CHECK(field_is(engine, 0, "gradient", 1, 0));
        CHECK_OK(sherd_write(engine, 0, "gradient", job.ranks - 1 - job.rank, 1, SHERD_F64, &(double){3}));
        CHECK(field_is(engine, 0, "gradient", 3, 0));
        REQUIRE_OK(sherd_step(engine));
        CHECK(field_is(engine, 0, "weights", -3, 0));
        CHECK_OK(sherd_free(engine));
    }
}

/* The norm is 100 times the root of the number of ranks. */
static void only_a_config_that_says_so_clips_a_field(void)
{
    static const char *const limits[] = {NULL, "auto", "1"};
    struct job job = job_on(4);
    for (int i = 0; i < COUNT_OF(limits); i++) {
        sherd_config *config = make_bare_config();
        REQUIRE_OK(sherd_config_read_string(config, "optimizer: {type: 'SGD', params: {lr: 1}}"));
        if (limits[i])
            REQUIRE_OK(sherd_config_set(config, "gradient_clipping", limits[i]));
        sherd_engine *engine = make_engine(&job, config);
        add_vector(engine, "A", SHERD_F32, 1, 0);
        REQUIRE_OK(sherd_add_unit(engine, "B", NULL));
        REQUIRE_OK(sherd_add_local_tensor(engine, B, "B", SHERD_F32, 1, &(int64_t){job.ranks}, job.rank, 1, 0,
                                          NULL));
        REQUIRE_OK(sherd_commit(engine));
        REQUIRE_OK(sherd_acquire(engine, B, SHERD_BACKWARD));
        REQUIRE_OK(sherd_add_gradient(engine, B, SHERD_F64, &(double){100}));
        REQUIRE_OK(sherd_release(engine, B));
        REQUIRE_OK(sherd_step(engine));
        CHECK(field_is(engine, B, "weights", i == 2 ? -1 / sqrt(job.ranks) : -100, 1e-6));
        CHECK_OK(sherd_free(engine));
    }
}

static void ranks_must_agree_on_clipping_a_field(void)
{
    if (skips_below(2))
        return;
    struct job job = job_on(4);
    sherd_config *config = make_bare_config();
    if (job.rank == 1)
        REQUIRE_OK(sherd_config_set(config, "gradient_clipping", "1"));
    sherd_engine *engine = make_engine(&job, config);
    REQUIRE_OK(sherd_add_unit(engine, "A", NULL));
    REQUIRE_OK(
        sherd_add_local_tensor(engine, A, "A", SHERD_F32, 1, &(int64_t){job.ranks}, job.rank, 1, 0, NULL));
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MISMATCH, "no gradient_clipping");
    CHECK_OK(sherd_free(engine));
}

static int move_to_own_index(void *context, int tensor, int64_t first, int64_t count, int type, void *weights,
                             const void *gradient, void *const *states, double learning_rate,
                             double weight_decay, int64_t update)
{
    (void)context, (void)tensor, (void)gradient, (void)learning_rate, (void)weight_decay, (void)update;
    for (int64_t i = 0; i < count; i++)
        set_element(weights, type, i, (double)(first + i));
    return states[0] != NULL;
}

/* 0.7 and 4000.1 both round outwards in fp32. */
static void a_callers_rule_sees_global_offsets_and_keeps_to_the_bounds(void)
{
    enum { COUNT = 1500 };
    struct job job = job_on(4);
    sherd_engine *engine = make_even_field(&job, COUNT, "");
    REQUIRE_OK(sherd_set_update_rule(engine, move_to_own_index, NULL));
    REQUIRE_OK(sherd_set_bounds(engine, 0, 0.7, 4000.1));
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_step(engine));
    double *weights = read_field(engine, 0, "weights");
    for (int i = 0; i < job.ranks * COUNT; i++) {
        CHECK(weights[i] >= 0.7 && weights[i] <= 4000.1);
        CHECK_NEAR(weights[i], fmin(fmax(i, 0.7), 4000.1), 1e-3);
    }
    free(weights);
    CHECK_OK(sherd_free(engine));
}

static void a_nan_names_its_rank(void)
{
    if (skips_below(4))
        return;
    struct job job = job_on(4);
    sherd_engine *engine = make_even_field(&job, 1, "");
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_BACKWARD));
    REQUIRE_OK(sherd_add_gradient(engine, 0, SHERD_F64, &(double){job.rank == 2 ? NAN : 1}));
    REQUIRE_OK(sherd_release(engine, 0));
    REQUIRE_OK(sherd_step(engine));
    CHECK_EQUAL(statistic(engine, "skipped"), 1);
    CHECK_EQUAL(logged("has Inf or NaN from rank 2"), job.rank == 0);
    CHECK_OK(sherd_free(engine));
}

static void bad_declarations_are_refused(void)
{
    if (skips_below(4))
        return;
    struct job job = job_on(4);
    for (int shift = -1; shift <= 1; shift += 2) {
        sherd_engine *engine = make_even_field(&job, 10, "");
        const int64_t size = 40, moved = job.rank == 2 ? shift : 0;
        CHECK_FAILS(sherd_add_tensor(engine, 0, "x", SHERD_F32, 1, &size, 0, NULL), SHERD_ERR_ARGUMENT,
                    "only local tensors or none");
        CHECK_FAILS(sherd_add_local_tensor(engine, 0, "x", SHERD_F32, 1, &size, 39, 2, 0, NULL),
                    SHERD_ERR_ARGUMENT, "2 elements from 39 are outside");
        CHECK_FAILS(sherd_set_bounds(engine, 0, 1, 0), SHERD_ERR_ARGUMENT, "can lie between 1 and 0");
        CHECK_FAILS(sherd_set_bounds(engine, 0, NAN, 0), SHERD_ERR_ARGUMENT, "can lie between");
        REQUIRE_OK(sherd_add_local_tensor(engine, 0, "x", SHERD_F32, 1, &size, INT64_C(10) * job.rank + moved,
                                          10, 0, NULL));
        CHECK_FAILS(sherd_commit(engine), SHERD_ERR_ARGUMENT,
                    shift < 0 ? "more than one rank has element 19 of the local tensor \"x\""
                              : "no rank has element 20");
        CHECK_OK(sherd_free(engine));
    }
}

static void mapped_memory_is_one_copy_for_each_node(void)
{
    if (skips_below(2))
        return;
    static const char *const layouts[] = {"sherd: {shared_memory: false}", "sherd: {ranks_per_node: 2}"};
    struct job job = job_on(4);
    for (int expected = 1; expected <= 2; expected++) {
        sherd_engine *engine = make_engine(&job, make_config(&job, "%s", layouts[expected - 1]));
        void *memory;
        int place, sharers;
        REQUIRE_OK(sherd_map_shared(engine, 100000 + job.rank / expected, &memory, &place, &sharers));
        CHECK(sharers == expected && place == job.rank % expected);
        char *end = (char *)memory + 100000;
        end[-1 - place] = (char)(job.rank + 1);
        REQUIRE_OK(sherd_agree(engine, 0));
        for (int other = 0; other < 3; other++)
            CHECK_EQUAL(end[-1 - other], other < sharers ? job.rank - place + other + 1 : 0);
        CHECK_OK(sherd_unmap_shared(engine, memory));
        CHECK_FAILS(sherd_unmap_shared(engine, memory), SHERD_ERR_ARGUMENT, "not from this engine");
        CHECK_FAILS(sherd_map_shared(engine, job.rank, &memory, &place, &sharers),
                    expected == 2 ? SHERD_ERR_MISMATCH : 0, "");
        CHECK_OK(sherd_free(engine));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(any_decomposition_trains_as_the_serial_reference),
        TEST_CASE(a_checkpoint_resumes_on_another_decomposition),
        TEST_CASE(exports_hold_the_whole_field),
        TEST_CASE(fields_are_read_and_written_by_global_offset),
        TEST_CASE(a_local_tensor_is_offloaded_and_never_sent),
        TEST_CASE(a_gradient_is_read_and_written_with_its_holders_sample_weight),
        TEST_CASE(only_a_config_that_says_so_clips_a_field),
        TEST_CASE(ranks_must_agree_on_clipping_a_field),
        TEST_CASE(a_callers_rule_sees_global_offsets_and_keeps_to_the_bounds),
        TEST_CASE(a_nan_names_its_rank),
        TEST_CASE(bad_declarations_are_refused),
        TEST_CASE(mapped_memory_is_one_copy_for_each_node),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "4", .cases = cases});
}
