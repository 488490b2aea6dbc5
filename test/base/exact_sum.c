#include <float.h>
#include <math.h>

#include "base/exact_sum.h"
#include "test/support/harness.h"

static double sum_of(const double *terms, int count)
{
    struct sherd_exact_sum sum = {0};
    for (int i = 0; i < count; i++)
        sherd_exact_add(&sum, terms[i]);
    return sherd_exact_value(&sum);
}

#define SUM(...) sum_of((double[]){__VA_ARGS__}, sizeof(double[]){__VA_ARGS__} / sizeof(double))

static double random_double(uint64_t *state, int lowest_exponent, int exponents)
{
    double mantissa = (double)(test_random(state) >> 11) * (test_random(state) & 1 ? 1 : -1);
    return ldexp(mantissa, lowest_exponent + (int)(test_random(state) % (uint64_t)exponents));
}

/* IEEE addition is the exact sum rounded once, which is the contract. */
static void two_terms_round_like_the_hardware(void)
{
    uint64_t state = 1;
    for (int i = 0; i < 100000; i++) {
        int exponent = -1130 + (int)(test_random(&state) % 2030);
        double a = random_double(&state, exponent, 70), b = random_double(&state, exponent, 70);
        CHECK_EQUAL(SUM(a, b), a + b);
    }
}

static void nothing_is_lost_to_cancellation(void)
{
    CHECK_EQUAL(SUM(1e308, 1, -1e308), 1);
    CHECK_EQUAL(SUM(DBL_MAX, DBL_MAX, DBL_TRUE_MIN, -DBL_MAX, -DBL_MAX), DBL_TRUE_MIN);
    CHECK_EQUAL(SUM(0x1p53, 1), 0x1p53);
    CHECK_EQUAL(SUM(0x1p53, 1, 0x1p-900), 0x1p53 + 2);
    CHECK_EQUAL(SUM(-0x1p53, -1, -0x1p-900), -0x1p53 - 2);
    CHECK_EQUAL(sum_of(&(double){1}, 0), 0);
}

static void grouping_does_not_matter(void)
{
    uint64_t state = 2;
    struct sherd_exact_sum whole = {0}, parts[7] = {0};
    for (int i = 0; i < 10000; i++) {
        double term = random_double(&state, -100, 100);
        sherd_exact_add(&whole, term);
        sherd_exact_add(&parts[test_random(&state) % 7], term);
    }
    for (int i = 1; i < 7; i++)
        sherd_exact_merge(&parts[0], &parts[i]);
    CHECK(sherd_exact_value(&whole) != 0);
    CHECK_EQUAL(sherd_exact_value(&parts[0]), sherd_exact_value(&whole));
}

static void infinities_and_nan_come_through(void)
{
    CHECK_EQUAL(SUM(1, INFINITY), INFINITY);
    CHECK_EQUAL(SUM(DBL_MAX, DBL_MAX), INFINITY);
    CHECK(isnan(SUM(INFINITY, 1, -INFINITY)));
    CHECK(isnan(SUM(1, NAN)));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(two_terms_round_like_the_hardware),
                                             TEST_CASE(nothing_is_lost_to_cancellation),
                                             TEST_CASE(grouping_does_not_matter),
                                             TEST_CASE(infinities_and_nan_come_through),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
