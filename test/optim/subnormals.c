/* Vanishing gradients and decaying moments keep the update clear of subnormal numbers, which are slow. */
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "kernels/kernels.h"
#include "lib/optim/optimizers.h"
#include "test/support/harness.h"

/* Element i has gradients of about 2^-i, down to zero. After the first updates nothing has any. */
enum { COUNT = 300, FED_UPDATES = 40, UPDATES = 1200, ORDINARY = 40 };

struct run {
    float weights[COUNT], states[SHERD_RULE_STATES][COUNT];
    float fed_weights[COUNT], fed_states[SHERD_RULE_STATES][COUNT]; /* after the last gradient */
    bool underflowed;
};

static struct sherd_optimizer_settings settings_for(const char *name, double eps)
{
    struct sherd_optimizer_settings settings = {0};
    bool amsgrad = strcmp(name, "AMSGrad") == 0;
    while (strcmp(sherd_optimizer_kinds[settings.kind].name, amsgrad ? "Adam" : name) != 0)
        settings.kind++;
    settings.parameters[SHERD_PARAMETER_EPS] = eps;
    settings.parameters[SHERD_PARAMETER_AMSGRAD] = amsgrad;
    settings.parameters[SHERD_PARAMETER_BIAS_CORRECTION] = 1;
    return settings;
}

static void train(struct run *run, const struct sherd_kernels *kernels,
                  struct sherd_optimizer_settings settings, bool may_flush)
{
    float sums[COUNT];
    double squares[2];
    *run = (struct run){0};
    for (int i = 0; i < COUNT; i++) {
        run->weights[i] = i % 2 ? 0.5F : 0;
        sums[i] = (float)ldexp(3 * sin(i + 1), -i);
    }
    struct sherd_strip strip = {.count = COUNT,
                                .target = {run->weights, SHERD_F32},
                                .states = {run->states[0], run->states[1], run->states[2]},
                                .state_type = SHERD_F32,
                                .squares = squares};
    feclearexcept(FE_UNDERFLOW);
    for (int number = 1; number <= UPDATES; number++) {
        strip.source = (struct sherd_operand){number <= FED_UPDATES ? sums : NULL, SHERD_F32};
        strip.update = sherd_optimizer_update(
            &settings, (struct sherd_rates){.lr = 1e-3, .beta1 = 0.9, .beta2 = 0.95}, 0, number);
        strip.update.divisor = 3;
        strip.update.flushes_gradient &= may_flush;
        strip.update.flushes_states &= may_flush;
        if (strip.update.rule == SHERD_RULE_LAMB)
            kernels->f32->measure(&strip);
        kernels->f32->update(&strip);
        if (number == FED_UPDATES) {
            memcpy(run->fed_weights, run->weights, sizeof run->weights);
            memcpy(run->fed_states, run->states, sizeof run->states);
        }
    }
    run->underflowed = fetestexcept(FE_UNDERFLOW);
}

static const char *const names[] = {"AdamW", "AMSGrad", "Adagrad", "Lamb", NULL};

static void nothing_underflows_with_any_instruction_set(void)
{
    static struct run run;
    char isas[64], *rest;
    sherd_kernels_list(isas, sizeof isas);
    for (char *isa = strtok_r(isas, " ", &rest); isa; isa = strtok_r(NULL, " ", &rest)) {
        const struct sherd_kernels *kernels;
        REQUIRE_OK(sherd_kernels_select(isa, &kernels));
        for (const char *const *name = names; *name; name++) {
            test_context("%s, %s", isa, *name);
            train(&run, kernels, settings_for(*name, 1e-10), true);
            CHECK(!run.underflowed);
        }
    }
}

/* A gradient of 2^-56 moves a weight by 2^-56 / eps times the rate. */
static void flushing_changes_no_ordinary_value_and_hardly_any_weight(void)
{
    static struct run flushed, exact;
    const struct sherd_kernels *kernels;
    REQUIRE_OK(sherd_kernels_select(NULL, &kernels));
    for (const char *const *name = names; *name; name++) {
        test_context("%s", *name);
        train(&flushed, kernels, settings_for(*name, 1e-8), true);
        train(&exact, kernels, settings_for(*name, 1e-8), false);
        CHECK(exact.underflowed);
        for (int i = 0; i < ORDINARY; i++) {
            CHECK_EQUAL(flushed.fed_weights[i], exact.fed_weights[i]);
            CHECK_EQUAL(flushed.weights[i], exact.weights[i]);
            for (int state = 0; state < SHERD_RULE_STATES; state++)
                CHECK_EQUAL(flushed.fed_states[state][i], exact.fed_states[state][i]);
        }
        for (int i = ORDINARY; i < COUNT; i++)
            CHECK_NEAR(flushed.weights[i], exact.weights[i], 2 * FED_UPDATES * 1e-3 * 0x1p-56 / 1e-8);
    }
}

static void nothing_is_flushed_under_a_small_eps_or_without_one(void)
{
    static struct run run, exact;
    const struct sherd_kernels *kernels;
    REQUIRE_OK(sherd_kernels_select(NULL, &kernels));
    const struct sherd_optimizer_settings settings[] = {settings_for("AdamW", 9e-11),
                                                        settings_for("Lion", 0)};
    for (int k = 0; k < 2; k++) {
        train(&run, kernels, settings[k], true);
        train(&exact, kernels, settings[k], false);
        CHECK(run.weights[100] != 0);
        for (int i = 0; i < COUNT; i++)
            CHECK(run.weights[i] == exact.weights[i] && run.states[0][i] == exact.states[0][i]);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(nothing_underflows_with_any_instruction_set),
        TEST_CASE(flushing_changes_no_ordinary_value_and_hardly_any_weight),
        TEST_CASE(nothing_is_flushed_under_a_small_eps_or_without_one),
        {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
