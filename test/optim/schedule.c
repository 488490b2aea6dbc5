/* Schedules and the loss scaler, against DeepSpeed's numbers from make_fixtures.py and at their edges. */
#include <float.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arith.h"
#include "lib/optim/loss_scaler.h"
#include "lib/optim/schedule.h"
#include "test/config/support.h"

static double number_at(const json_t *list, size_t index)
{
    return json_number_value(json_array_get(list, index));
}

/* Checks each fixture that has `member`. */
static void for_each_fixture(const char *member, void (*check)(const struct sherd_settings *, const json_t *))
{
    char path[SHERD_PATH_SIZE];
    snprintf(path, sizeof path, "%s/test/config/fixtures.json", test_source_dir());
    json_t *root = json_load_file(path, 0, NULL);
    const json_t *cases = json_object_get(root, "cases");
    int count = 0;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *fixture = json_array_get(cases, i);
        if (!json_object_get(fixture, member))
            continue;
        char *config = json_dumps(json_object_get(fixture, "config"), 0);
        struct sherd_settings settings = settings_from(config);
        check(&settings, fixture);
        free(config);
        count++;
    }
    CHECK(count > 0);
    json_decref(root);
}

static void check_schedule(const struct sherd_settings *settings, const json_t *fixture)
{
    const json_t *group_rates = json_object_get(fixture, "group_rates");
    const json_t *updates = json_object_get(fixture, "rates");
    CHECK_OK(sherd_schedule_check_groups(settings, (int)json_array_size(group_rates)));
    for (size_t update = 0; update < json_array_size(updates); update++) {
        for (size_t group = 0; group < json_array_size(group_rates); group++) {
            const json_t *expected = json_array_get(json_array_get(updates, update), group);
            struct sherd_rates rates =
                sherd_schedule_rates(settings, (int)group, number_at(group_rates, group), (int64_t)update);
            CHECK_NEAR(rates.lr, number_at(expected, 0), 1e-14 * number_at(expected, 0));
            CHECK_NEAR(rates.beta1, number_at(expected, 1), 1e-15);
            CHECK_EQUAL(rates.beta2, number_at(expected, 2));
        }
    }
}

static void schedules_equal_deepspeed(void)
{
    for_each_fixture("rates", check_schedule);
}

static void no_scheduler_keeps_the_rates(void)
{
    struct sherd_settings settings = settings_from("optimizer: {params: {betas: [0.5, 0.75]}}");
    struct sherd_rates rates = sherd_schedule_rates(&settings, 100, 0.25, 7);
    CHECK(rates.lr == 0.25 && rates.beta1 == 0.5 && rates.beta2 == 0.75);
    settings = settings_from("optimizer: {type: 'SGD'}\n"
                             "scheduler: {type: 'OneCycle', params: {cycle_min_lr: 0, cycle_max_lr: 1}}");
    CHECK_EQUAL(sherd_schedule_rates(&settings, 0, 1, 7).beta1, 0);
}

static void schedules_stay_finite_at_their_edges(void)
{
    static const char *const schedulers[][2] = {
        {"WarmupLR", "warmup_num_steps: 0"},
        {"WarmupDecayLR", "warmup_num_steps: 1, total_num_steps: 1"},
        {"WarmupDecayLR", "warmup_num_steps: 1e30, total_num_steps: 0"},
        {"WarmupCosineLR", "warmup_num_steps: 5, total_num_steps: 5"},
        {"WarmupCosineLR", "warmup_num_steps: 0, total_num_steps: 0, warmup_type: 'linear'"},
        {"OneCycle", "cycle_min_lr: 0, cycle_max_lr: 1, cycle_first_step_size: 1, cycle_second_step_size: 0"},
        {"OneCycle", "cycle_min_lr: 1, cycle_max_lr: 1, cycle_first_step_size: 2, decay_step_size: 1, "
                     "decay_mom_rate: 0.5"},
    };
    static const int64_t updates[] = {0, 1, 2, 3, 4, 5, 6, 7, 1000000, INT64_MAX};
    for (int i = 0; i < SHERD_COUNT_OF(schedulers); i++) {
        char text[512];
        snprintf(text, sizeof text, "scheduler: {type: '%s', params: {%s}}", schedulers[i][0],
                 schedulers[i][1]);
        struct sherd_settings settings = settings_from(text);
        for (int k = 0; k < SHERD_COUNT_OF(updates); k++) {
            struct sherd_rates rates = sherd_schedule_rates(&settings, 0, 1, updates[k]);
            CHECK(rates.lr >= 0 && rates.lr <= 1);
            CHECK(rates.beta1 >= 0 && (float)rates.beta1 < 1);
        }
    }
}

static void lists_of_bounds_must_match_the_groups(void)
{
    struct sherd_settings settings =
        settings_from("scheduler: {type: 'WarmupLR', params: {warmup_max_lr: [1]}}");
    CHECK_OK(sherd_schedule_check_groups(&settings, 1));
    CHECK_FAILS(sherd_schedule_check_groups(&settings, 2), SHERD_ERR_CONFIG, "warmup_max_lr lists 1");
}

/* A null scale marks where DeepSpeed gave up. */
static void check_scaler(const struct sherd_settings *settings, const json_t *fixture)
{
    const char *steps = json_string_value(json_object_get(fixture, "steps"));
    const json_t *scales = json_object_get(fixture, "scales");
    struct sherd_loss_scaler scaler;
    sherd_loss_scaler_init(&scaler, settings);
    for (size_t i = 0; i < json_array_size(scales); i++) {
        bool overflow = steps[i] == 'x';
        bool gave_up = json_is_null(json_array_get(scales, i));
        bool hopeless = gave_up || (overflow && settings->loss_scale.hysteresis == 0);
        CHECK_EQUAL(sherd_loss_scaler_update(&scaler, overflow), !hopeless);
        CHECK_EQUAL(scaler.scale, gave_up ? settings->loss_scale.minimum : number_at(scales, i));
    }
}

static void the_loss_scale_equals_deepspeed(void)
{
    for_each_fixture("scales", check_scaler);
}

static struct sherd_loss_scaler scaler_from(const char *text)
{
    struct sherd_settings settings = settings_from(text);
    struct sherd_loss_scaler scaler;
    sherd_loss_scaler_init(&scaler, &settings);
    return scaler;
}

static void a_fixed_scale_never_moves(void)
{
    struct sherd_loss_scaler scaler =
        scaler_from("fp16: {enabled: true, loss_scale: 128, loss_scale_window: 1}");
    for (int i = 0; i < 8; i++)
        CHECK_EQUAL(sherd_loss_scaler_update(&scaler, i >= 4), i < 4);
    CHECK(scaler.scale == 128 && !scaler.dynamic);
    scaler = scaler_from("bf16: {enabled: true}, fp16: {loss_scale: 128}");
    CHECK(scaler.scale == 1 && !scaler.dynamic);
}

static void a_dynamic_scale_stays_within_fp32(void)
{
    struct sherd_loss_scaler scaler =
        scaler_from("fp16: {enabled: 1, loss_scale_window: 1, min_loss_scale: 0}");
    for (int i = 0; i < 2000; i++)
        sherd_loss_scaler_update(&scaler, false);
    CHECK_EQUAL(scaler.scale, 0x1p127);
    int overflows = 0;
    while (overflows < 2000 && sherd_loss_scaler_update(&scaler, true))
        overflows++;
    CHECK(overflows < 2000 && scaler.scale == FLT_MIN);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(schedules_equal_deepspeed),
        TEST_CASE(no_scheduler_keeps_the_rates),
        TEST_CASE(schedules_stay_finite_at_their_edges),
        TEST_CASE(lists_of_bounds_must_match_the_groups),
        TEST_CASE(the_loss_scale_equals_deepspeed),
        TEST_CASE(a_fixed_scale_never_moves),
        TEST_CASE(a_dynamic_scale_stays_within_fp32),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
