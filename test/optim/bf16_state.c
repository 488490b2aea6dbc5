/* Master weights and optimizer state in bf16, against closed forms and against the same training in fp32. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/engine/rig.h"

enum { COUNT = 9001, RANKS = 3 };

/* What is in bf16. */
enum form { NEITHER, MASTER, STATES, BOTH, FORMS };

enum shape { WHOLE, SPLIT, LOCAL };

struct optimizer {
    const char *config, *fields[5];
};

#define ADAM_FIELDS "weights", "exp_avg", "exp_avg_sq"

enum { ADAMW, MOMENTUM, LAMB, AMSGRAD, SGD, ADAGRAD, LION };

static const struct optimizer optimizers[] = {
    [ADAMW] = {"type: 'AdamW', params: {lr: 0.003, weight_decay: 0.1}", {ADAM_FIELDS}},
    [MOMENTUM] = {"params: {lr: 0.03, momentum: 0.9}", {"weights", "momentum_buffer"}},
    [LAMB] = {"type: 'Lamb', params: {lr: 0.003}", {ADAM_FIELDS}},
    [AMSGRAD] = {"type: 'Adam', params: {lr: 0.003, torch_adam: true, amsgrad: true}",
                 {ADAM_FIELDS, "max_exp_avg_sq"}},
    [SGD] = {"params: {lr: 0.03}", {"weights"}},
    [ADAGRAD] = {"type: 'Adagrad', params: {initial_accumulator_value: 0.25}", {"weights", "sum"}},
    [LION] = {"type: 'Lion', params: {lr: 0.003}", {"weights", "exp_avg"}}};

/* The engine has one tensor, and is not yet committed. */
static sherd_engine *declare(const struct job *job, enum form form, const char *optimizer, enum shape shape)
{
    sherd_engine *engine = make_engine(
        job, make_config(
                 job, "optimizer: {%s}, bf16: {bf16_master_weights_and_grads: %s, bf16_optimizer_states: %s}",
                 optimizer, form & MASTER ? "true" : "false", form & STATES ? "true" : "false"));
    int64_t count = COUNT, first = count * job->rank / job->ranks, end = count * (job->rank + 1) / job->ranks;
    REQUIRE_OK(sherd_add_unit(engine, "first", NULL));
    if (shape == LOCAL)
        REQUIRE_OK(
            sherd_add_local_tensor(engine, 0, "w", SHERD_WORKING, 1, &count, first, end - first, 0, NULL));
    else
        REQUIRE_OK(sherd_add_tensor(engine, 0, "w", SHERD_WORKING, 1, &count, 0, NULL));
    if (shape == SPLIT) {
        REQUIRE_OK(sherd_add_unit(engine, "second", NULL));
        REQUIRE_OK(sherd_split_tensor(engine, 0, 2, (int[]){0, 1}, (int64_t[]){0, 3333}));
    }
    return engine;
}

/* The first weights are bf16 numbers in every form. */
static sherd_engine *commit(sherd_engine *engine)
{
    static float weights[COUNT];
    for (int i = 0; i < COUNT; i++)
        weights[i] = (float)rounded_to(SHERD_BF16, sin(i));
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_write(engine, 0, "weights", 0, COUNT, SHERD_F32, weights));
    return engine;
}

static sherd_engine *create(const struct job *job, enum form form, int optimizer, enum shape shape)
{
    return commit(declare(job, form, optimizers[optimizer].config, shape));
}

/* Every rank hands in the same gradient, so their mean is exact. */
static sherd_engine *train(sherd_engine *engine, int steps)
{
    int pieces, unit;
    REQUIRE_OK(sherd_piece_count(engine, 0, &pieces));
    for (; steps > 0; steps--) {
        double step = statistic(engine, "updates");
        for (int piece = 0; piece < pieces; piece++) {
            int64_t first, count;
            void *gradient;
            REQUIRE_OK(sherd_piece_info(engine, 0, piece, &unit, &first, &count));
            REQUIRE_OK(sherd_acquire(engine, unit, SHERD_BACKWARD));
            REQUIRE_OK(sherd_piece_gradient(engine, 0, piece, SHERD_BF16, &gradient));
            for (int64_t i = 0; i < count; i++)
                set_element(gradient, SHERD_BF16, i, cos(0.7 * (double)(first + i) + step));
            REQUIRE_OK(sherd_release(engine, unit));
        }
        REQUIRE_OK(sherd_step(engine));
    }
    return engine;
}

static bool is_in_bf16(enum form form, int field)
{
    return form & (field == 0 ? MASTER : STATES);
}

/* `found` has the fields of `expected`, rounded to nearest where `rounded` has them in bf16. */
static void check_fields(sherd_engine *found, sherd_engine *expected, int optimizer, enum form rounded)
{
    const char *const *fields = optimizers[optimizer].fields;
    for (int field = 0; fields[field]; field++) {
        double *ours = read_field(found, 0, fields[field]), *theirs = read_field(expected, 0, fields[field]);
        int type = is_in_bf16(rounded, field) ? SHERD_BF16 : SHERD_F32;
        for (int i = 0; i < COUNT && CHECK_EQUAL(ours[i], rounded_to(type, theirs[i])); i++) {
        }
        free(ours);
        free(theirs);
    }
}

static void check_working_weights(sherd_engine *engine)
{
    const void *working;
    double *master = read_field(engine, 0, "weights");
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, 0, SHERD_BF16, &working));
    for (int i = 0;
         i < COUNT && CHECK_EQUAL(element(working, SHERD_BF16, i), rounded_to(SHERD_BF16, master[i])); i++) {
    }
    REQUIRE_OK(sherd_release(engine, 0));
    free(master);
}

/* ---- Bytes ---- */

static double bytes_per_parameter(const struct job *job, enum form form, int type)
{
    enum { LARGE = 1 << 20 };
    sherd_engine *engine =
        make_engine(job, make_config(job,
                                     "optimizer: {type: 'Adam'}, zero_optimization: {sub_group_size: 1e9},"
                                     "bf16: {bf16_master_weights_and_grads: %s, bf16_optimizer_states: %s}",
                                     form & MASTER ? "true" : "false", form & STATES ? "true" : "false"));
    add_vector(engine, "w", type, LARGE, 0);
    REQUIRE_OK(sherd_commit(engine));
    double bytes = statistic(engine, "optimizer_bytes");
    CHECK_OK(sherd_free(engine));
    return bytes / LARGE;
}

static void the_plan_keeps_half_the_optimizers_bytes(void)
{
    static const double expected[FORMS] = {[NEITHER] = 12, [MASTER] = 10, [STATES] = 8, [BOTH] = 6};
    struct job job = job_in(SHERD_BF16, 1);
    for (struct job placed = job; next_placement(&placed);)
        for (int form = 0; form < FORMS; form += placed.visited == 1 ? 1 : BOTH)
            CHECK_NEAR(bytes_per_parameter(&placed, (enum form)form, SHERD_WORKING), expected[form],
                       strcmp(placed.optimizer_tier, "nvme") == 0 ? 0.2 : 0); /* files have whole pages */
    if (job.comm == MPI_COMM_NULL)
        return;
    CHECK_EQUAL(bytes_per_parameter(&job, BOTH, SHERD_F32), 8);
    job.type = SHERD_F16;
    CHECK_EQUAL(bytes_per_parameter(&job, BOTH, SHERD_WORKING), 12);
    CHECK_EQUAL(logged("has no effect without bf16.enabled"), 2);
}

/* ---- Rounding ---- */

/* Below 1, bf16 numbers are 2^-8 apart. If each update rounds on its own, the number of such steps that a
   weight takes is binomial; rounding to nearest would take none. */
static void updates_far_below_the_last_bit_add_up(void)
{
    enum { UPDATES = 256 };
    const double odds = 1. / 128, variance = UPDATES * odds * (1 - odds);
    struct job job = job_in(SHERD_BF16, 1);
    if (job.comm == MPI_COMM_NULL)
        return;
    sherd_engine *engine = make_pair(
        &job, "bf16: {bf16_master_weights_and_grads: true}, zero_optimization: {sub_group_size: 1e9}");
    for (int tensor = A; tensor <= B; tensor++)
        REQUIRE_OK(sherd_init_random(engine, tensor, SHERD_CONSTANT, tensor == A ? 1 : -1, 0));
    for (int update = 0; update < UPDATES; update++) {
        hand_in(engine, B, -odds * 0x1p-8);
        step_with(engine, odds * 0x1p-8);
    }
    double *a = read_field(engine, A, "weights"), *b = read_field(engine, B, "weights");
    double errors[2] = {0}, squares = 0, with_neighbour = 0, with_other_tensor = 0;
    for (int i = 0; i < VECTOR_SIZE; i++) {
        a[i] = (1 - a[i]) * 0x1p8 - UPDATES * odds;
        b[i] = (1 + b[i]) * 0x1p8 - UPDATES * odds;
        errors[A] += a[i];
        errors[B] += b[i];
        squares += a[i] * a[i];
        with_neighbour += i > 0 ? a[i] * a[i - 1] : 0;
        with_other_tensor += a[i] * b[i];
    }
    double four_sigma = 4 / sqrt(VECTOR_SIZE), total_variance = VECTOR_SIZE * variance;
    CHECK_NEAR(errors[A] / VECTOR_SIZE, 0, four_sigma * sqrt(variance));
    CHECK_NEAR(errors[B] / VECTOR_SIZE, 0, four_sigma * sqrt(variance));
    CHECK_NEAR(squares / total_variance, 1, 2 * four_sigma);
    CHECK_NEAR(with_neighbour / total_variance, 0, four_sigma);
    CHECK_NEAR(with_other_tensor / total_variance, 0, four_sigma);
    free(a);
    free(b);
    CHECK_OK(sherd_free(engine));
}

/* Sets each value's rounding error, in units of its last bit, and checks that it went to a neighbour. */
static void find_errors(double *errors, sherd_engine *found, sherd_engine *exact, const char *field,
                        double slack)
{
    double *rounded = read_field(found, 0, field), *values = read_field(exact, 0, field), mean = 0, worst = 0;
    for (int i = 0; i < COUNT; i++) {
        double last_bit = fmax(ldexp(1, values[i] == 0 ? -126 : ilogb(values[i]) - 7), slack);
        errors[i] = (fabs(rounded[i]) - fabs(values[i])) / last_bit;
        worst = fabs(errors[i]) <= worst ? worst : fabs(errors[i]);
        mean += errors[i] / COUNT;
    }
    CHECK(worst < (slack > 0 ? 2 : 1));
    CHECK_NEAR(mean, 0, 2 / sqrt(COUNT));
    free(rounded);
    free(values);
}

static void an_update_rounds_the_result_of_fp32_to_a_neighbour(void)
{
    static double errors[4][COUNT];
    struct job job = job_in(SHERD_BF16, 1);
    for (int optimizer = 0; job.comm != MPI_COMM_NULL && optimizer < COUNT_OF(optimizers); optimizer++) {
        sherd_engine *exact = train(create(&job, NEITHER, optimizer, WHOLE), 1);
        for (int form = MASTER; form < FORMS; form++) {
            sherd_engine *engine = train(create(&job, (enum form)form, optimizer, WHOLE), 1);
            for (int field = 0; optimizers[optimizer].fields[field]; field++) {
                /* Lamb's second pass moves the weights by moments that have been rounded. */
                double slack = optimizer == LAMB && field == 0 && form & STATES ? 1e-4 : 0;
                find_errors(errors[field], engine, exact, optimizers[optimizer].fields[field], slack);
                double squares = 0, with_last_field = 0;
                for (int i = 0; i < COUNT; i++) {
                    squares += errors[field][i] * errors[field][i];
                    with_last_field += field > 0 ? errors[field][i] * errors[field - 1][i] : 0;
                }
                CHECK(squares == 0 || is_in_bf16((enum form)form, field) || slack > 0);
                CHECK_NEAR(with_last_field / COUNT, 0, 1 / sqrt(COUNT));
            }
            check_working_weights(engine);
            CHECK_OK(sherd_free(engine));
        }
        CHECK_OK(sherd_free(exact));
    }
}

static void bounds_hold_in_bf16(void)
{
    struct job job = job_in(SHERD_BF16, RANKS);
    sherd_engine *engine = declare(&job, BOTH, optimizers[ADAMW].config, WHOLE);
    CHECK_FAILS(sherd_set_bounds(engine, 0, 1.001, 1.002), SHERD_ERR_ARGUMENT, "in bf16");
    CHECK_OK(sherd_set_bounds(engine, 0, -INFINITY, -0.0));
    REQUIRE_OK(sherd_set_bounds(engine, 0, -0.3, 0.1));
    double *weights = read_field(train(commit(engine), 1), 0, "weights"), least = 0, most = 0;
    for (int i = 0; i < COUNT; i++) {
        least = fmin(least, weights[i]);
        most = fmax(most, weights[i]);
    }
    CHECK_EQUAL(least, -153 * 0x1p-9);
    CHECK_EQUAL(most, 204 * 0x1p-11);
    free(weights);
    CHECK_OK(sherd_free(engine));
}

/* ---- The same bits ---- */

static void placement_ranks_and_pieces_change_no_bit(void)
{
    struct job alone = job_alone(SHERD_BF16);
    for (int ranks = 2; ranks <= RANKS; ranks++) {
        for (struct job job = job_in(SHERD_BF16, ranks); next_placement(&job);) {
            enum shape shape = (enum shape)((job.visited + ranks) % 3);
            enum form form = job.visited % 4 ? BOTH : (enum form)(ranks - 1);
            /* Where a tensor is cut changes the last bits of Lamb's norms. */
            int optimizer = shape == WHOLE ? LAMB : ADAMW;
            sherd_engine *expected = train(create(&alone, form, optimizer, WHOLE), 2);
            sherd_engine *engine = train(create(&job, form, optimizer, shape), 2);
            check_fields(engine, expected, optimizer, NEITHER);
            CHECK_OK(sherd_free(engine));
            CHECK_OK(sherd_free(expected));
        }
    }
}

static int momentum_rule(void *context, int tensor, int64_t first, int64_t count, int type, void *weights,
                         const void *gradient, void *const *states, double rate, double decay, int64_t update)
{
    (void)context, (void)tensor, (void)first, (void)decay, (void)update;
    float *w = weights, *moment = states[0];
    for (int64_t i = 0; i < count; i++) {
        moment[i] = 0.9F * moment[i] + ((const float *)gradient)[i];
        w[i] -= (float)rate * moment[i];
    }
    return type != SHERD_F32 || states[1] != NULL;
}

static void the_callers_rule_computes_in_fp32_and_is_rounded_alike(void)
{
    struct job job = job_in(SHERD_BF16, RANKS);
    job.stage = 2;
    for (int form = MASTER; form < FORMS; form++) {
        sherd_engine *engines[2];
        for (int i = 0; i < 2; i++) {
            engines[i] = declare(&job, (enum form)form, optimizers[MOMENTUM].config, WHOLE);
            REQUIRE_OK(sherd_set_bounds(engines[i], 0, -0.9, 0.9));
        }
        REQUIRE_OK(sherd_set_update_rule(engines[0], momentum_rule, NULL));
        REQUIRE_OK(sherd_add_state(engines[0], "momentum_buffer", NULL));
        for (int i = 0; i < 2; i++)
            train(commit(engines[i]), 3);
        check_fields(engines[0], engines[1], MOMENTUM, NEITHER);
        check_working_weights(engines[0]);
        for (int i = 0; i < 2; i++)
            CHECK_OK(sherd_free(engines[i]));
    }
}

/* ---- Fields and files ---- */

static void writes_and_edits_reach_the_fields(void)
{
    static float thirds[COUNT];
    struct job job = job_in(SHERD_BF16, RANKS);
    job.stage = 3;
    job.optimizer_tier = "nvme";
    sherd_engine *engine = create(&job, BOTH, ADAMW, WHOLE);
    for (int i = 0; i < COUNT; i++)
        thirds[i] = 1.F / 3;
    for (const char *const *field = optimizers[ADAMW].fields; *field; field++) {
        REQUIRE_OK(sherd_write(engine, 0, *field, 0, COUNT, SHERD_F32, thirds));
        field_is(engine, 0, *field, 171 * 0x1p-9, 0);
    }
    void *edited;
    REQUIRE_OK(sherd_begin_gather(engine, 0));
    if (job.rank == 0) {
        REQUIRE_OK(sherd_edit_weights(engine, 0, SHERD_BF16, &edited));
        for (int i = 0; i < COUNT; i += 3)
            set_element(edited, SHERD_BF16, i, -2);
    }
    REQUIRE_OK(sherd_end_gather(engine));
    double *weights = read_field(engine, 0, "weights");
    for (int i = 0; i < COUNT && CHECK_EQUAL(weights[i], i % 3 ? 171 * 0x1p-9 : -2); i++) {
    }
    free(weights);
    check_working_weights(engine);
    CHECK_OK(sherd_free(engine));
}

static void checkpoints_load_in_every_form_and_resume_to_the_same_bits(void)
{
    char folder[PATH_SIZE];
    snprintf(folder, sizeof folder, "%s/saves", test_scratch_dir());
    struct job saver = job_in(SHERD_BF16, RANKS), loader = saver;
    saver.stage = 3;
    saver.optimizer_tier = "nvme";
    loader.stage = 1;
    for (int saved = 0; saved < FORMS; saved++) {
        sherd_engine *original = train(create(&saver, (enum form)saved, ADAMW, SPLIT), 2), *resumed = NULL;
        REQUIRE_OK(sherd_save(original, folder, "form", 0));
        for (int form = 0; form < FORMS; form++) {
            sherd_engine *engine = create(&loader, (enum form)form, ADAMW, WHOLE);
            REQUIRE_OK(sherd_load(engine, folder, NULL, 0));
            check_fields(engine, original, ADAMW, (enum form)form);
            check_working_weights(engine);
            if (form == saved)
                resumed = engine;
            else
                CHECK_OK(sherd_free(engine));
        }
        train(resumed, 2);
        check_fields(resumed, train(original, 2), ADAMW, NEITHER);
        CHECK_OK(sherd_free(resumed));
        CHECK_OK(sherd_free(original));
    }
}

static void exports_come_back_in_either_form(void)
{
    char folder[PATH_SIZE];
    snprintf(folder, sizeof folder, "%s/export", test_scratch_dir());
    struct job job = job_in(SHERD_BF16, RANKS);
    job.stage = 2;
    for (int form = NEITHER; form < FORMS; form += BOTH) {
        sherd_engine *original = train(create(&job, (enum form)form, SGD, WHOLE), 1);
        sherd_engine *other = create(&job, (enum form)(BOTH - form), SGD, WHOLE);
        REQUIRE_OK(sherd_export_weights(original, folder, SHERD_F32, 0));
        REQUIRE_OK(sherd_import_weights(other, folder, ""));
        check_fields(other, original, SGD, (enum form)(BOTH - form));
        check_working_weights(other);
        CHECK_OK(sherd_free(other));
        CHECK_OK(sherd_free(original));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_plan_keeps_half_the_optimizers_bytes),
        TEST_CASE(updates_far_below_the_last_bit_add_up),
        TEST_CASE(an_update_rounds_the_result_of_fp32_to_a_neighbour),
        TEST_CASE(bounds_hold_in_bf16),
        TEST_CASE(placement_ranks_and_pieces_change_no_bit),
        TEST_CASE(the_callers_rule_computes_in_fp32_and_is_rounded_alike),
        TEST_CASE(writes_and_edits_reach_the_fields),
        TEST_CASE(checkpoints_load_in_every_form_and_resume_to_the_same_bits),
        TEST_CASE(exports_come_back_in_either_form),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
