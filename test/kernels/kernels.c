/* Every instruction set that this CPU runs, against closed forms and against plain C. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "kernels/kernels.h"
#include "kernels/random.h"
#include "test/support/harness.h"

enum { MAX_ISAS = 4, HALVES = 1 << 16 };

static int runnable(const struct sherd_kernels *found[MAX_ISAS])
{
    char names[64], *rest;
    int count = 0;
    sherd_kernels_list(names, sizeof names);
    for (char *name = strtok_r(names, " ", &rest); name; name = strtok_r(NULL, " ", &rest), count++) {
        REQUIRE_OK(sherd_kernels_select(name, &found[count]));
        CHECK(strcmp(found[count]->isa, name) == 0);
    }
    return count;
}

static bool cpu_has(const char *flag)
{
    char line[8192], word[32];
    bool found = false;
    snprintf(word, sizeof word, " %s ", flag);
    FILE *info = fopen("/proc/cpuinfo", "r");
    while (info && !found && fgets(line, sizeof line, info))
        found = strstr(line, word);
    if (info)
        fclose(info);
    return found;
}

static void the_widest_set_is_the_default(void)
{
    const struct sherd_kernels *chosen, *all[MAX_ISAS];
    REQUIRE_OK(sherd_kernels_select(NULL, &chosen));
    CHECK(chosen == all[runnable(all) - 1]);
#if defined(__aarch64__)
    const char *expected = "neon";
    (void)cpu_has;
#else
    const char *expected = cpu_has("avx512bw") ? "avx512" : cpu_has("avx2") ? "avx2" : "c";
#endif
    test_context("chose %s, expected %s", chosen->isa, expected);
    CHECK(strcmp(chosen->isa, expected) == 0);
    CHECK_FAILS(sherd_kernels_select("mmx", &chosen), SHERD_ERR_UNSUPPORTED, "\"mmx\"");
}

/* The value of a non-negative 16-bit pattern, by the definition; the first exponent past the last gives
 * 2^max. */
static double half_value(int bits, int fraction_bits)
{
    int bias = (1 << (14 - fraction_bits)) - 1, exponent = bits >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1);
    return ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                 (exponent ? exponent : 1) - bias - fraction_bits);
}

static void check_half_type(const struct sherd_kernels *kernels, int type, int fraction_bits)
{
    static uint16_t patterns[HALVES];
    static float wide[HALVES];
    int infinity = 0x7fff >> fraction_bits << fraction_bits;
    for (int i = 0; i < HALVES; i++)
        patterns[i] = (uint16_t)i;
    kernels->to_f32(wide, patterns, type, HALVES);
    for (int i = 0; i < infinity; i++) {
        /* Around each midpoint between neighbours: below, on it (to even), and above. */
        float middle = (float)((half_value(i, fraction_bits) + half_value(i + 1, fraction_bits)) / 2);
        float probes[32] = {wide[i], nextafterf(middle, 0), middle, nextafterf(middle, INFINITY), -middle};
        uint16_t rounded[32];
        kernels->from_f32(rounded, type, probes, 32);
        int even = i + i % 2;
        CHECK(wide[i] == half_value(i, fraction_bits) && wide[i + 0x8000] == -wide[i]);
        CHECK(rounded[0] == i && rounded[1] == i && rounded[2] == even && rounded[3] == i + 1 &&
              rounded[4] == even + 0x8000);
    }
    CHECK(wide[infinity] == INFINITY && isnan(wide[infinity + 1]) && isnan(wide[0xffff]));
    kernels->from_f32(patterns, type, (float[]){-INFINITY, NAN, -NAN, 3.4028235e38F}, 4);
    CHECK(patterns[0] == 0x8000 + infinity && patterns[1] == 0x7fff && patterns[2] == 0x7fff &&
          patterns[3] == infinity);
}

static void halves_widen_exactly_and_round_to_even(void)
{
    const struct sherd_kernels *all[MAX_ISAS];
    for (int i = runnable(all) - 1; i >= 0; i--) {
        test_context("%s", all[i]->isa);
        check_half_type(all[i], SHERD_BF16, 7);
        check_half_type(all[i], SHERD_F16, 10);
    }
}

static void stochastic_rounding_has_the_value_as_its_mean(void)
{
    static float values[HALVES];
    static uint16_t rounded[HALVES];
    const struct sherd_kernels *kernels;
    REQUIRE_OK(sherd_kernels_select(NULL, &kernels));
    for (int part = 0; part < 64; part++) {
        double odds = part / 64.;
        int ups = 0, downs = 0;
        for (int i = 0; i < HALVES; i++)
            values[i] = (float)-(1 + odds * 0x1p-7);
        kernels->to_bf16_at_random(rounded, values, (uint32_t)part * HALVES, part % 9, HALVES);
        for (int i = 0; i < HALVES; i++) {
            downs += rounded[i] == 0xbf80;
            ups += rounded[i] == 0xbf81;
        }
        CHECK_EQUAL(ups + downs, HALVES);
        CHECK_NEAR(ups, odds * HALVES, 4 * sqrt(HALVES * odds * (1 - odds)));
    }
    kernels->to_bf16_at_random(rounded, (float[]){-INFINITY, NAN, -NAN, 0}, 1, 0, 4);
    CHECK(rounded[0] == 0xff80 && rounded[1] == 0x7fff && rounded[2] == 0x7fff && rounded[3] == 0);
}

/* The inputs and outputs of every loop; whole, so that a write past the count shows. */
struct workspace {
    struct sherd_block_buffer weights, gradient, states[3], extra;
    _Alignas(64) uint16_t working[SHERD_BLOCK];
    double squares[4];
};

/* With a 16-bit `working` type, the weights are a master. They and the states are `kept` in any type. */
static void run_everything(const struct sherd_kernels *kernels, int working, int kept, int64_t count,
                           struct workspace *w)
{
    int type = working == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    const struct sherd_arithmetic *arithmetic = sherd_arithmetic(kernels, type);
    struct sherd_block_buffer *arrays[] = {&w->weights, &w->gradient, &w->states[0], &w->states[1],
                                           &w->states[2]};
    memset(w, 0, sizeof *w);
    for (int i = 0; i < SHERD_COUNT_OF(arrays); i++) {
        (i % 2 ? kernels->uniform : kernels->normal)(w->extra.f64, (uint64_t)i, 5, count, 1);
        for (int64_t k = 0; i > 2 && k < count; k++)
            w->extra.f64[k] = fabs(w->extra.f64[k]);
        sherd_convert(kernels, arrays[i], i == 1 ? type : kept, &w->extra, SHERD_F64, count);
    }
    w->squares[0] = sherd_block_add(kernels, &w->gradient, type, false, &w->weights, kept, 0.3, count);
    w->squares[1] = arithmetic->squares(&w->gradient, count);
    arithmetic->divide(&w->gradient, &w->gradient, 0.7, count);

    struct sherd_update update = {.divisor = 3,
                                  .coupled_decay = 0.01,
                                  .shrink = 0.001,
                                  .step = 0.1,
                                  .keep1 = 0.9,
                                  .gain1 = 0.1,
                                  .keep2 = 0.99,
                                  .gain2 = 0.01,
                                  .root_scale = 1.1,
                                  .eps = 1e-8,
                                  .inner_eps = 1e-6,
                                  .gradient_share = 1,
                                  .moment_share = 0.9};
    struct sherd_strip strip = {.first = 1000003,
                                .count = count,
                                .target = {working == type ? (void *)&w->weights : w->working, working},
                                .source = {&w->gradient, type},
                                .master = working == type ? NULL : &w->weights,
                                .states = {NULL, &w->states[1], &w->states[2]},
                                .master_type = kept,
                                .state_type = kept,
                                .update = update,
                                .squares = w->squares + 2};
    for (strip.update.rule = SHERD_RULE_ADAM; (int)strip.update.rule < SHERD_RULES; strip.update.rule++) {
        strip.states[0] = &w->states[strip.update.rule == SHERD_RULE_ADAGRAD];
        strip.update.seed++;
        strip.update.bypasses_cache = count % 2;
        arithmetic->update(&strip);
    }
    arithmetic->measure(&strip);
    kernels->to_bf16_at_random(&w->extra, w->gradient.f32, 7, 8, count);
}

static void all_sets_give_the_bits_of_plain_c(void)
{
    static struct workspace expected, actual;
    const struct sherd_kernels *all[MAX_ISAS];
    int count = runnable(all);
    if (count < 2) {
        test_skip("this CPU runs only the plain C kernels");
        return;
    }
    static const int types[][2] = {{SHERD_F64, SHERD_F64},
                                   {SHERD_F32, SHERD_F32},
                                   {SHERD_BF16, SHERD_F32},
                                   {SHERD_F16, SHERD_F32},
                                   {SHERD_BF16, SHERD_BF16}};
    for (int form = 0; form < SHERD_COUNT_OF(types); form++) {
        int type = types[form][0], kept = types[form][1];
        for (int64_t length = 1; length <= SHERD_BLOCK; length += length < 65 ? 1 : 137) {
            run_everything(all[0], type, kept, length, &expected);
            CHECK(isfinite(sherd_block_squares(all[0], &expected.weights, kept, length)));
            for (int i = 1; i < count; i++) {
                test_context("%s, form %d, length %d", all[i]->isa, form, (int)length);
                run_everything(all[i], type, kept, length, &actual);
                CHECK(memcmp((char *)&actual, (char *)&expected, sizeof actual) == 0);
            }
        }
    }
}

static void a_block_sum_reports_the_squares_of_what_it_stored(void)
{
    const struct sherd_kernels *kernels;
    REQUIRE_OK(sherd_kernels_select(NULL, &kernels));
    float sum[100], term[100];
    for (int i = 0; i < 100; i++) {
        sum[i] = NAN;
        term[i] = (float)(i + 1);
    }
    CHECK_EQUAL(sherd_block_add(kernels, sum, SHERD_F32, true, term, SHERD_F32, 1, 100),
                100. * 101 * 201 / 6);
    CHECK_EQUAL(sherd_block_add(kernels, sum, SHERD_F32, false, term, SHERD_F32, 2, 100),
                9 * 100. * 101 * 201 / 6);
    uint16_t half; /* 257 is not a bf16, and rounds to 256 */
    CHECK_EQUAL(sherd_block_add(kernels, &half, SHERD_BF16, true, term, SHERD_F32, 257, 1), 256 * 256);
}

static void our_log_and_sine_match_libm(void)
{
    for (int i = 1; i < 20000; i++) {
        double x = exp(-i * 23e-4 / 2), angle = M_PI * (i / 20000. - 0.5);
        CHECK_NEAR(portable_log(x), log(x), 1e-12);
        CHECK_NEAR(portable_sin(angle), sin(angle), 1e-11);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(the_widest_set_is_the_default),
                                             TEST_CASE(halves_widen_exactly_and_round_to_even),
                                             TEST_CASE(stochastic_rounding_has_the_value_as_its_mean),
                                             TEST_CASE(all_sets_give_the_bits_of_plain_c),
                                             TEST_CASE(a_block_sum_reports_the_squares_of_what_it_stored),
                                             TEST_CASE(our_log_and_sine_match_libm),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
