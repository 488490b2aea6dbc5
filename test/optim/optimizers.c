/* The built-in optimizers against PyTorch's and DeepSpeed's numbers; rates, groups and a caller's rule. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/engine/twin.h"

enum { RANKS = 3 };

/* ---- The fixture; make_optimizer_fixture.py has the same inputs ---- */

enum { TENSORS = 4, LARGEST = 3301, UPDATES = 6, STRIDE = 300, SAMPLES = 15, RECORDS = 16 };

static const int64_t counts[TENSORS] = {LARGEST, 7, 1, 5};
static const double magnitudes[TENSORS] = {1, 64, 1.0 / 1024, 0};

struct record {
    char config[512];
    int bits;
    double weights[SAMPLES];
};

static bool read_record(FILE *file, struct record *record)
{
    char line[1024], *next;
    if (!fgets(line, sizeof line, file))
        return false;
    REQUIRE(fgets(record->config, sizeof record->config, file) && fgets(line, sizeof line, file));
    record->config[strcspn(record->config, "\n")] = '\0';
    record->bits = (int)strtol(line, &next, 10);
    for (int i = 0; i < SAMPLES; i++)
        record->weights[i] = strtod(next, &next);
    REQUIRE(*next == '\n');
    return true;
}

static sherd_engine *start_from_the_fixtures_weights(const struct job *job, const char *config)
{
    sherd_engine *engine = make_engine(job, make_config(job, "%s", config));
    REQUIRE_OK(sherd_add_unit(engine, "all", NULL));
    for (int t = 0; t < TENSORS; t++)
        REQUIRE_OK(sherd_add_tensor(engine, 0, &"abcd"[t], SHERD_WORKING, 1, &counts[t], 0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    for (int t = 0; t < TENSORS; t++) {
        double weights[LARGEST];
        for (int i = 0; i < counts[t]; i++)
            weights[i] = ((i * 37 + t * 11) % 101 - 50) / 64.0 * magnitudes[t];
        REQUIRE_OK(sherd_write(engine, t, "weights", 0, counts[t], SHERD_F64, weights));
    }
    return engine;
}

/* The gradients are exact in every precision. */
static void apply_the_fixtures_gradients(sherd_engine *engine, int update)
{
    double scale, gradient[LARGEST];
    REQUIRE_OK(sherd_loss_scale(engine, &scale));
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_BACKWARD));
    for (int t = 0; t < TENSORS; t++) {
        for (int i = 0; i < counts[t]; i++)
            gradient[i] = ((i * 53 + update * 29 + t * 7) % 97 - 48.5) / (32 << update) * scale;
        REQUIRE_OK(sherd_add_gradient(engine, t, SHERD_F64, gradient));
    }
    REQUIRE_OK(sherd_release(engine, 0));
    REQUIRE_OK(sherd_step(engine));
}

static void check_record(const struct job *job, const struct record *record)
{
    sherd_engine *engine = start_from_the_fixtures_weights(job, record->config);
    for (int update = 0; update < UPDATES; update++)
        apply_the_fixtures_gradients(engine, update);
    /* DeepSpeed's kernels work out 1 - beta2^t in fp32, which costs them digits. */
    double tolerance = record->bits == 32 ? 4e-6 : job->type == SHERD_F64 ? 1e-14 : 1e-6;
    const double *expected = record->weights;
    for (int t = 0; t < TENSORS; t++) {
        double *weights = read_field(engine, t, "weights");
        for (int i = 0; i < counts[t]; i += STRIDE, expected++)
            CHECK_NEAR(weights[i], *expected, tolerance * (0.5 + fabs(*expected)));
        free(weights);
    }
    CHECK_OK(sherd_free(engine));
}

/* The precision rotates, so that every optimizer meets every precision and every placement. */
static void every_optimizer_equals_pytorch_or_deepspeed(void)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/test/optim/optimizer_fixture.txt", test_source_dir());
    FILE *file = fopen(path, "r");
    REQUIRE(file != NULL);
    int records = 0;
    for (struct record record; read_record(file, &record); records++) {
        for (struct job job = job_on(2 + records % 2); next_placement(&job);) {
            job.type = SHERD_F64 + (job.visited + records) % 4;
            check_record(&job, &record);
        }
    }
    CHECK_EQUAL(records, RECORDS);
    fclose(file);
}

static void subnormal_moments_become_zero(void)
{
    static float tiny[VECTOR_SIZE];
    for (int i = 0; i < VECTOR_SIZE; i++)
        tiny[i] = 0x1p-140F;
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "optimizer: {type: 'AdamW'}");
    REQUIRE_OK(sherd_write(engine, A, "exp_avg", 0, VECTOR_SIZE, SHERD_F32, tiny));
    REQUIRE_OK(sherd_write(engine, A, "exp_avg_sq", 0, VECTOR_SIZE, SHERD_F32, tiny));
    step_with(engine, 1e-20);
    CHECK(field_is(engine, A, "exp_avg", 0, 0) && field_is(engine, A, "exp_avg_sq", 0, 0));
    CHECK_OK(sherd_free(engine));
}

/* ---- Rates ---- */

/* DeepSpeed's WarmupLR gives these rates to the first updates. */
/* They use no eps, so one in the config must not lead to a flush. */
static void sgd_and_lion_follow_the_smallest_gradient(void)
{
    static const char *const configs[] = {"optimizer: {params: {lr: 1e20}}",
                                          "optimizer: {type: 'Lion', params: {eps: 1e-8}}"};
    struct job job = job_alone(SHERD_F32);
    for (int i = 0; i < COUNT_OF(configs); i++) {
        sherd_engine *engine = make_pair(&job, configs[i]);
        step_with(engine, 1e-20);
        CHECK(field_is(engine, A, "weights", -1, 1e-6));
        CHECK_OK(sherd_free(engine));
    }
}

static const char warm_up[] = "scheduler: {type: 'WarmupLR', params: {warmup_min_lr: 0, warmup_max_lr: 1,"
                              "            warmup_num_steps: 4, warmup_type: 'linear'}}";
static const double warm_up_rates[] = {0, 0, 0.25, 0.5, 0.75, 1, 1};

static void the_schedule_advances_with_applied_updates_only(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, warm_up);
        double expected = 0, rate;
        for (int update = 0; update < COUNT_OF(warm_up_rates); update++) {
            step_with(engine, NAN);
            CHECK_OK(sherd_set_boundary(engine, SHERD_BOUNDARY_HELD));
            step_with(engine, 1);
            CHECK_OK(sherd_learning_rate(engine, 0, &rate));
            CHECK_EQUAL(rate, warm_up_rates[update]);
            CHECK_OK(sherd_set_boundary(engine, SHERD_BOUNDARY_FORCED));
            step_with(engine, 1);
            expected -= warm_up_rates[update];
            CHECK_EQUAL(statistic(engine, "lr"), warm_up_rates[update]);
            CHECK(field_is(engine, A, "weights", expected, 0));
        }
        CHECK_OK(sherd_free(engine));
    }
}

/* The rate changes right after sherd_step, while an offloaded update may still be running. */
static void a_callers_rate_replaces_the_schedule(void)
{
    for (struct job job = job_on(2); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, warm_up);
        for (int rate = 1; rate <= 4; rate *= 2) {
            CHECK_OK(sherd_set_learning_rate(engine, 0, rate));
            step_with(engine, 1);
        }
        CHECK_OK(sherd_set_learning_rate(engine, 0, 1000));
        CHECK(field_is(engine, A, "weights", -7, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void each_group_has_its_own_rate_and_decay(void)
{
    enum { EXEMPT = B + 1 };
    for (struct job job = job_on(2); next_placement(&job);) {
        sherd_engine *engine =
            make_engine(&job, make_config(&job, "optimizer: {params: {lr: 0.5, weight_decay: 0.25}}"));
        int group;
        add_vector(engine, "A", SHERD_WORKING, VECTOR_SIZE, 0);
        add_vector(engine, "B", SHERD_WORKING, VECTOR_SIZE, 0);
        add_vector(engine, "exempt", SHERD_WORKING, 5, SHERD_NO_DECAY);
        REQUIRE_OK(sherd_add_group(engine, 0.125, 2, &group));
        CHECK_OK(sherd_set_group(engine, B, group));
        CHECK_OK(sherd_set_group(engine, EXEMPT, group));
        REQUIRE_OK(sherd_commit(engine));
        for (int tensor = A; tensor <= EXEMPT; tensor++) {
            CHECK_OK(sherd_init_random(engine, tensor, SHERD_CONSTANT, 4, 0));
            hand_in(engine, tensor, 1);
        }
        CHECK_OK(sherd_step(engine));
        CHECK(field_is(engine, A, "weights", 4 - 0.5 * (1 + 0.25 * 4), 0));
        CHECK(field_is(engine, B, "weights", 4 - 0.125 * (1 + 2 * 4), 0));
        CHECK(field_is(engine, EXEMPT, "weights", 4 - 0.125, 0));

        CHECK_OK(sherd_set_learning_rate(engine, group, 0));
        CHECK_OK(sherd_step(engine));
        CHECK(field_is(engine, A, "weights", 3 - 0.5 * 0.25 * 3, 0));
        CHECK(field_is(engine, B, "weights", 4 - 0.125 * (1 + 2 * 4), 0));
        CHECK_OK(sherd_free(engine));
    }
}

/* ---- A caller's rule ---- */

/* AdamW, and a third state that records which element the rule was told it had. */
static int callers_adamw(void *context, int tensor, int64_t first, int64_t count, int type, void *weights,
                         const void *gradient, void *const *states, double learning_rate, double weight_decay,
                         int64_t update)
{
    const struct recipe *r = context;
    double share1 = 1 - pow(r->momentum, (double)update), share2 = 1 - pow(r->beta2, (double)update);
    for (int64_t i = 0; i < count; i++) {
        double g = element(gradient, type, i), p = element(weights, type, i);
        double m = r->momentum * element(states[0], type, i) + (1 - r->momentum) * g;
        double v = r->beta2 * element(states[1], type, i) + (1 - r->beta2) * g * g;
        double direction = m / share1 / (sqrt(v / share2) + r->eps) + weight_decay * p;
        set_element(weights, type, i, p - learning_rate * direction);
        set_element(states[0], type, i, m);
        set_element(states[1], type, i, v);
        set_element(states[2], type, i, (double)(tensor + first + i));
    }
    return 0;
}

static void use_callers_adamw(sherd_engine *engine)
{
    REQUIRE_OK(sherd_set_update_rule(engine, callers_adamw, (void *)&adamw_recipe));
    REQUIRE_OK(sherd_add_state(engine, "mean", NULL));
    REQUIRE_OK(sherd_add_state(engine, "variance", NULL));
    REQUIRE_OK(sherd_add_state(engine, "position", NULL));
}

static void a_callers_rule_keeps_its_states_on_every_tier(void)
{
    enum { TENSOR = 2 };
    struct model_spec model = layered_model;
    struct recipe clipped = adamw_recipe;
    model.before_commit = use_callers_adamw;
    clipped.clipping = 5;
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        job.type = SHERD_F64 + job.visited % 4;
        struct twin twin = twin_open(&job, &model, clipped, 1, "");
        for (int step = 0; step < 3; step++) {
            twin_recomputing_pass(&twin);
            twin_step(&twin);
        }
        double *mean = read_field(twin.engine, TENSOR, "mean");
        double *position = read_field(twin.engine, TENSOR, "position");
        for (int i = 0; i < twin.tensors[TENSOR].count; i++)
            if (!CHECK_NEAR(mean[i], twin.tensors[TENSOR].first_moment[i], 1e-7) ||
                !CHECK_EQUAL(position[i], TENSOR + i))
                break;
        free(mean);
        free(position);
        twin_close(&twin);
    }
}

static void a_callers_rule_follows_the_configs_schedule(void)
{
    struct job job = job_in(SHERD_F64, RANKS);
    sherd_engine *engine = make_engine(&job, make_config(&job, "%s", warm_up));
    add_vector(engine, "A", SHERD_WORKING, VECTOR_SIZE, 0);
    use_callers_adamw(engine);
    REQUIRE_OK(sherd_commit(engine));
    double expected = 0;
    for (int update = 0; update < COUNT_OF(warm_up_rates); update++) {
        step_with(engine, 1);
        expected -= warm_up_rates[update] / (1 + adamw_recipe.eps);
        CHECK(field_is(engine, A, "weights", expected, 1e-12));
    }
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_optimizer_equals_pytorch_or_deepspeed),
        TEST_CASE(subnormal_moments_become_zero),
        TEST_CASE(sgd_and_lion_follow_the_smallest_gradient),
        TEST_CASE(the_schedule_advances_with_applied_updates_only),
        TEST_CASE(a_callers_rate_replaces_the_schedule),
        TEST_CASE(each_group_has_its_own_rate_and_decay),
        TEST_CASE(a_callers_rule_keeps_its_states_on_every_tier),
        TEST_CASE(a_callers_rule_follows_the_configs_schedule),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
