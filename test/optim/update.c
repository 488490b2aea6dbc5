/* The update without an engine, in memory and behind the caller on a drive, against closed forms. */
#include "lib/optim/update.h"

#include <math.h>

#include "test/runtime/modules.h"

#define ON_DRIVE "stage: 3, offload_optimizer: {device: 'nvme'}, offload_param: {device: 'nvme'}"

static struct sherd_updater updater;
static struct sherd_training_state state;

static int advance(void *module)
{
    return sherd_update_advance(module);
}

/* Weights and sums both start as the pattern. */
static struct modules *create(const char *zero, const char *optimizer)
{
    test_context("%s, %s", zero, optimizer);
    struct modules *modules = modules_create(0, zero, optimizer);
    REQUIRE_OK(sherd_training_state_allocate(&state, &modules->model));
    REQUIRE_OK(sherd_update_init(&updater, &modules->storage));
    modules->advance = advance;
    modules->module = &updater;
    for (int unit = 0; unit < UNITS; unit++) {
        modules_visit(modules, unit, SHERD_ARRAY_WEIGHTS, store_pattern, NULL);
        modules_visit(modules, unit, SHERD_ARRAY_SUM, store_pattern, NULL);
    }
    return modules;
}

static void destroy(struct modules *modules)
{
    sherd_update_destroy(&updater);
    sherd_training_state_destroy(&state);
    modules_free(modules);
}

/* Unit 1 has had no gradient. */
static void start(double divisor)
{
    static const int order[UNITS] = {4, 0, 1, 2, 3};
    static const bool has_sum[UNITS] = {true, false, true, true, true};
    static const double term_weights[UNITS];
    REQUIRE_OK(sherd_update_start(&updater, &state,
                                  &(struct sherd_update_request){order, has_sum, divisor, 1, term_weights}));
}

struct line {
    double slope, shift, worst;
};

static void compare(int unit, int64_t element, float *value, void *context)
{
    struct line *line = context;
    double error =
        fabs(*value - (line->slope * pattern(unit, element) + line->shift)) / pattern(unit, element);
    line->worst = error <= line->worst ? line->worst : error;
}

static bool follows(struct modules *modules, int unit, int array, double slope, double shift)
{
    struct line line = {slope, shift, 0};
    modules_visit(modules, unit, array, compare, &line);
    return line.worst < 1e-6;
}

static void momentum_carries_over_and_frozen_tensors_stay(void)
{
    for (int tier = 0; tier < 2; tier++) {
        struct modules *modules = create(tier ? ON_DRIVE : "stage: 3",
                                         "optimizer: {type: 'SGD', params: {lr: 0.5, momentum: 0.5}}");
        state.trainable[3] = false;
        start(4);
        start(2);
        REQUIRE_OK(sherd_storage_quiesce(&modules->storage));
        CHECK(updater.queue.unit_count == UNITS - 1 && state.updates[0] == 2 && state.updates[3] == 0);
        CHECK(follows(modules, 0, SHERD_ARRAY_STATE, 0.125 + 0.5, 0));
        for (int unit = 0; unit < UNITS; unit++)
            CHECK(follows(modules, unit, SHERD_ARRAY_WEIGHTS, unit % 2 ? 1 : 1 - 0.5 * (0.25 + 0.625), 0));
        destroy(modules);
    }
}

/* Without bias correction, and with betas of 0, the direction is 1 everywhere. So the ratio is the weights'
 * RMS. */
static void two_passes_measure_each_tensor_over_all_ranks(void)
{
    struct modules *modules = create(ON_DRIVE, "optimizer: {type: 'Lamb', params: {lr: 0.001, betas: [0, 0], "
                                               "eps: 0, bias_correction: false, max_coeff: 1e6}}");
    state.trainable[1] = false;
    start(1);
    REQUIRE_OK(sherd_storage_quiesce(&modules->storage));
    for (int unit = 0; unit < UNITS; unit += 2) {
        double squares = 0;
        for (int64_t i = 0; i < unit_elements[unit]; i++)
            squares += pattern(unit, i) * pattern(unit, i);
        CHECK(follows(modules, unit, SHERD_ARRAY_WEIGHTS, 1,
                      -0.001 * sqrt(squares / (double)unit_elements[unit])));
    }
    destroy(modules);
}

static int await_unit(struct modules *modules, int unit)
{
    SHERD_WAIT_UNTIL(modules->context.group, sherd_storage_is_current(&modules->storage, unit));
    return 0;
}

static void it_stops_before_a_unit_that_is_being_saved(void)
{
    struct modules *modules = create(ON_DRIVE, "optimizer: {type: 'SGD', params: {lr: 0.5}}");
    modules->storage.guards[0].being_saved = true;
    start(1);
    REQUIRE_OK(await_unit(modules, 4));
    CHECK(modules->storage.is_updating && !sherd_storage_is_current(&modules->storage, 0));
    modules->storage.guards[0].being_saved = false;
    REQUIRE_OK(sherd_storage_quiesce(&modules->storage));
    CHECK(follows(modules, 0, SHERD_ARRAY_WEIGHTS, 0.5, 0));
    destroy(modules);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(momentum_carries_over_and_frozen_tensors_stay),
                                             TEST_CASE(two_passes_measure_each_tensor_over_all_ranks),
                                             TEST_CASE(it_stops_before_a_unit_that_is_being_saved),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
