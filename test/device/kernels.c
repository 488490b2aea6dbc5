/* CUDA's kernels against the CPU's, on values that training seldom meets: every exponent, Inf and NaN. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "kernels/launch.h"
#include "test/device/caller.h"
#include "test/device/cpu_launch.h"
#include "test/engine/rig.h"

enum { TARGET, SOURCE, MASTER, STATE, SQUARES = STATE + SHERD_RULE_STATES, CULPRIT, ARRAYS };
enum { STRIPS = 3, ROOM = 8 * SHERD_BLOCK, WIDEST = 8 };

static const int64_t counts[STRIPS] = {ROOM - 3, 1, SHERD_BLOCK};

struct arena {
    _Alignas(64) char arrays[STRIPS][ARRAYS][ROOM * WIDEST];
};

static struct arena before, on_cpu, on_gpu;

struct trial {
    struct sherd_launch launch; /* without strips */
    enum sherd_rule rule;
    int target, source; /* types */
    bool bf16_master, bf16_states, flushes;
};

static int type_of(const struct trial *trial, int array)
{
    if (array >= SQUARES)
        return array == SQUARES ? SHERD_F64 : SHERD_I32;
    if (array >= MASTER && (array == MASTER ? trial->bf16_master : trial->bf16_states))
        return SHERD_BF16;
    return array == TARGET ? trial->target : array == SOURCE ? trial->source : trial->launch.real;
}

/* Every fourth block has random bits; the others have finite sums, of ordinary or of tiny values. */
static void fill(char *array, int type, uint64_t *random)
{
    for (int64_t i = 0; i < ROOM; i++) {
        uint64_t bits = test_random(random);
        int kind = (int)(i / SHERD_BLOCK % 4), smallest = type == SHERD_F16   ? -14
                                                          : type == SHERD_F64 ? -1022
                                                                              : -126;
        if (kind == 3)
            memcpy(array + i * sherd_type_size(type), &bits, (size_t)sherd_type_size(type));
        else
            set_element(array, type, i,
                        ldexp((double)(bits >> 11) * 0x1p-53 - (kind ? 0.5 : 0), kind == 2 ? smallest : 0));
    }
}

static struct sherd_launch describe(const struct trial *trial, struct arena *arena)
{
    struct sherd_launch launch = trial->launch;
    bool has_master = launch.pass >= SHERD_PASS_UPDATE && trial->target != launch.real;
    for (; launch.strip_count < STRIPS; launch.strip_count++) {
        char(*arrays)[ROOM * WIDEST] = arena->arrays[launch.strip_count];
        launch.strips[launch.strip_count] =
            (struct sherd_strip){.first = (INT64_C(1) << 32) - 77,
                                 .count = counts[launch.strip_count],
                                 .target = {arrays[TARGET], trial->target},
                                 .source = {launch.strip_count == 2 && launch.pass != SHERD_PASS_CONVERT &&
                                                    launch.pass != SHERD_PASS_TALLY
                                                ? NULL
                                                : arrays[SOURCE],
                                            trial->source},
                                 .master = has_master ? arrays[MASTER] : NULL,
                                 .states = {arrays[STATE], arrays[STATE + 1], arrays[STATE + 2]},
                                 .master_type = type_of(trial, MASTER),
                                 .state_type = type_of(trial, STATE),
                                 .update = {trial->rule,
                                            3.7,
                                            0.01,
                                            1e-4,
                                            0.03,
                                            0.9,
                                            0.1,
                                            0.999,
                                            1e-3,
                                            1.3,
                                            1e-8,
                                            1e-9,
                                            0.5,
                                            0.9,
                                            .is_bounded = trial->rule % 2,
                                            .flushes_gradient = trial->flushes,
                                            .flushes_states = trial->flushes,
                                            .seed = 12345,
                                            .lower = -0.25,
                                            .upper = 0.5},
                                 .squares = (double *)(void *)arrays[SQUARES],
                                 .culprit = (int *)(void *)arrays[CULPRIT]};
    }
    return launch;
}

static void run_on_gpu(const struct trial *trial)
{
    const struct sherd_device_calls *calls = sherd_cuda_calls();
    void *arena = NULL, *event = NULL;
    REQUIRE(calls->allocate(&arena, sizeof before) == 0 && calls->create_event(&event) == 0);
    struct sherd_launch launch = describe(trial, arena);
    REQUIRE(calls->copy(NULL, arena, &before, sizeof before) == 0 && calls->launch(NULL, &launch) == 0);
    REQUIRE(calls->copy(NULL, &on_gpu, arena, sizeof before) == 0 && calls->record(NULL, event) == 0);
    for (bool done = false; !done;)
        REQUIRE(calls->has_occurred(event, &done) == 0);
    REQUIRE(calls->release(arena) == 0 && calls->destroy_event(event) == 0);
}

/* Apart from the padding, and from which NaN a NaN is. */
static int64_t differences(int strip, int array, int type)
{
    const char *expected = on_cpu.arrays[strip][array], *found = on_gpu.arrays[strip][array];
    int64_t size = sherd_type_size(type), count = 0;
    for (int64_t i = 0; i < ROOM; i++) {
        bool is_padding = array < SQUARES && i >= counts[strip] &&
                          i / SHERD_STRIP_PADDING == (counts[strip] - 1) / SHERD_STRIP_PADDING;
        count += memcmp(expected + i * size, found + i * size, (size_t)size) != 0 && !is_padding &&
                 !(isnan(element(expected, type, i)) && isnan(element(found, type, i)));
    }
    return count;
}

static void compare(struct trial trial)
{
    static uint64_t random;
    test_context("pass %d, rule %d, types %d and %d", trial.launch.pass, trial.rule, trial.target,
                 trial.source);
    memset(&before, 0, sizeof before);
    for (int strip = 0; strip < STRIPS; strip++)
        for (int array = trial.launch.pass == SHERD_PASS_TALLY ? SOURCE : TARGET; array < SQUARES; array++)
            fill(before.arrays[strip][array], type_of(&trial, array), &random);
    on_cpu = before;
    struct sherd_launch launch = describe(&trial, &on_cpu);
    launch_on_cpu(&launch);
    run_on_gpu(&trial);
    CHECK(memcmp(&before, &on_cpu, sizeof before) != 0);
    for (int strip = 0; strip < STRIPS; strip++)
        for (int array = 0; array < ARRAYS; array++)
            CHECK_EQUAL(differences(strip, array, type_of(&trial, array)), 0);
}

static void sums_and_conversions_between_all_types(void)
{
    for (int variant = 0; variant < 16; variant++) {
        struct trial trial = {.target = SHERD_F64 + variant / 4, .source = SHERD_F64 + variant % 4};
        int real = trial.target == SHERD_F64 || trial.source == SHERD_F64 ? SHERD_F64 : SHERD_F32;
        trial.launch =
            (struct sherd_launch){SHERD_PASS_ADD, real, 1.3, .fresh = variant % 3 == 0, .suspect = 7};
        compare(trial);
        trial.launch.pass = SHERD_PASS_CONVERT;
        compare(trial);
    }
}

static void every_rule_in_every_type(void)
{
    enum { FORMS = 7 }; /* the types, and then bf16 for the master, the states and both */
    for (int variant = 0; variant < FORMS * SHERD_RULES; variant++) {
        int form = variant % FORMS, type = form < 4 ? SHERD_F64 + form : SHERD_BF16;
        int real = type == SHERD_F64 ? type : SHERD_F32;
        struct trial trial = {{.pass = SHERD_PASS_UPDATE, .real = real},
                              (enum sherd_rule)(variant / FORMS),
                              type,
                              variant % 3 == 0   ? SHERD_BF16
                              : variant % 5 == 0 ? SHERD_F16
                                                 : real,
                              .bf16_master = form == 4 || form == 6,
                              .bf16_states = form >= 5,
                              .flushes = variant % 2 == 0};
        compare(trial);
        trial.launch.pass = SHERD_PASS_MEASURE;
        if (trial.rule == SHERD_RULE_LAMB)
            compare(trial);
    }
}

static void the_tally_of_every_exponent(void)
{
    compare((struct trial){
        {.pass = SHERD_PASS_TALLY, .real = SHERD_F64}, .target = SHERD_I64, .source = SHERD_F64});
}

static void every_distribution_in_every_type(void)
{
    for (int type = SHERD_F64; type <= SHERD_F16; type++)
        for (int kind = SHERD_NORMAL; kind <= SHERD_CONSTANT; kind++)
            compare((struct trial){{.pass = SHERD_PASS_FILL,
                                    .real = type == SHERD_F64 ? type : SHERD_F32,
                                    .distribution = {kind, 0.3, UINT64_C(0xfedcba9876543210)}},
                                   .target = type,
                                   .source = type});
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(sums_and_conversions_between_all_types),
                                             TEST_CASE(every_rule_in_every_type),
                                             TEST_CASE(the_tally_of_every_exponent),
                                             TEST_CASE(every_distribution_in_every_type),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
