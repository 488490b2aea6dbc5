/* What is gathered ahead, kept and dropped. Every acquire also compares the weights with the reference. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "lib/api/engine.h"
#include "test/offload/support.h"

enum { LAYERS = 6, SIZE = 4096, LAYER_BYTES = 4 * SIZE, LONGEST_SCRIPT = 64 };

#define THERE_AND_BACK "ABCDEFfedcba."
#define NO_REUSE       "stage3_max_reuse_distance: 0,"
#define NO_PREFETCH    "stage3_prefetch_bucket_size: 0,"
#define ONE_AHEAD      NO_REUSE "stage3_prefetch_bucket_size: 4096,"

static int most_gathered; /* units at once in the latest script's forward acquires */
static int gathers;       /* in that script */

static struct twin open_with(const char *tier, const char *zero_keys, void (*before_commit)(sherd_engine *))
{
    char config[512];
    struct job job = sharded_job(tier);
    struct model_spec model = equal_layers(LAYERS, SIZE);
    model.before_commit = before_commit;
    /* A node that has all the weights in memory gathers nothing. */
    snprintf(config, sizeof config, "zero_optimization: {%s}, sherd: {shared_memory: %d}", zero_keys,
             strcmp(tier, "nvme") == 0);
    return twin_open(&job, &model, sgd_recipe, 1, config);
}

static void use(struct twin *twin, int letter)
{
    if (islower(letter)) {
        twin_backward(twin, letter - 'a');
        return;
    }
    twin_acquire(twin, letter - 'A', SHERD_FORWARD);
    most_gathered = (int)sherd_max(most_gathered, (int)statistic(twin->engine, "buffer_bytes") / LAYER_BYTES);
    twin_release(twin, letter - 'A');
}

/* In a script "B" is the second unit's forward, "b" its backward, "1" a hint at it, and "." a step. The
   result has "+" for each acquire whose unit was there or on its way, and "-" for the others. */
static const char *play(struct twin *twin, const char *script)
{
    static char result[LONGEST_SCRIPT];
    char *next = result;
    double gathers_before = statistic(twin->engine, "gathers");
    most_gathered = 0;
    for (; *script; script++) {
        if (*script == '.') {
            twin_step(twin);
            CHECK_EQUAL(statistic(twin->engine, "buffer_bytes"), 0);
        } else if (isdigit(*script)) {
            REQUIRE_OK(sherd_prefetch(twin->engine, *script - '0'));
        } else {
            *next++ = twin->engine->all_gather.units[tolower(*script) - 'a'].current ? '+' : '-';
            use(twin, *script);
        }
    }
    *next = '\0';
    gathers = (int)(statistic(twin->engine, "gathers") - gathers_before);
    return result;
}

static void the_order_is_learnt_and_learnt_again(void)
{
    static const char *const tiers[] = {"none", "cpu", "nvme"};
    for (int i = 0; i < COUNT_OF(tiers); i++) {
        struct twin twin = open_with(tiers[i], "", NULL);
        CHECK_TEXT(play(&twin, THERE_AND_BACK), "------------");
        CHECK_TEXT(play(&twin, THERE_AND_BACK), "-+++++++++++");
        play(&twin, "FDBAabdf.");
        CHECK_TEXT(play(&twin, "FDBAabdf."), "-+++++++");
        CHECK_EQUAL(gathers, 4);

        /* A tied first unit comes again before backward, just as after an evaluation pass. */
        for (int step = 0; step < 2; step++)
            play(&twin, "FCFfcf.");
        CHECK_TEXT(play(&twin, "FCFfcf."), "-+++++");
        twin_close(&twin);
    }
}

static void announce_there_and_back(sherd_engine *engine)
{
    REQUIRE_OK(sherd_expect_order(engine, (int[]){0, 1, 2, 3, 4, 5, 5, 4, 3, 2, 1, 0}, 2 * LAYERS));
}

static void an_announced_order_serves_the_first_step(void)
{
    struct twin twin = open_with("nvme", "", announce_there_and_back);
    CHECK_TEXT(play(&twin, THERE_AND_BACK), "-+++++++++++");
    twin_close(&twin);
}

static void branches_leave_nothing_stale_or_held(void)
{
    for (struct job job = sharded_job("none"); next_placement(&job);) {
        struct model_spec model = equal_layers(3, SIZE);
        struct twin twin = twin_open(&job, &model, adamw_recipe, 1, "");
        play(&twin, "ABCcba.ACca.Aa.CBAabc.ABCcba.");
        twin_close(&twin);
    }
}

static void random_orders_hints_and_limits_cost_only_time(void)
{
    uint64_t random = 12;
    for (int trial = 0; trial < 12; trial++) {
        char keys[256], script[LONGEST_SCRIPT] = "";
        int limits[4];
        for (int i = 0; i < COUNT_OF(limits); i++)
            limits[i] = (int)(test_random(&random) % 5) * SIZE;
        snprintf(keys, sizeof keys,
                 "prefetch_bucket_size: %d, max_reuse_distance: %d, max_live_parameters: %d,"
                 "stage3_param_persistence_threshold: 5000, model_persistence_threshold: %d",
                 limits[0], limits[1], limits[2], limits[3] / 2);
        struct twin twin = open_with(trial % 2 ? "nvme" : "none", keys, NULL);
        for (int i = 0; i < LONGEST_SCRIPT - 2; i++)
            script[i] = "ABCDEFABCDEFabcdef012345..."[test_random(&random) % 27];
        script[LONGEST_SCRIPT - 2] = '.';
        double planned = statistic(twin.engine, "host_bytes");
        play(&twin, script);
        CHECK_EQUAL(statistic(twin.engine, "host_bytes"), planned);
        twin_close(&twin);
    }
}

static void an_evaluation_pass_does_not_spoil_the_order(void)
{
    struct twin twin = open_with("nvme", ONE_AHEAD, announce_there_and_back);
    CHECK_TEXT(play(&twin, "ABCDEF"), "-+++++");
    CHECK_TEXT(play(&twin, "ABCDEF"), "-+++++");
    CHECK_TEXT(play(&twin, THERE_AND_BACK), "-+++++++++++");
    CHECK_TEXT(play(&twin, THERE_AND_BACK), "-+++++++++++");
    CHECK_EQUAL(gathers, 2 * LAYERS);
    twin_close(&twin);
}

static void a_unit_that_is_kept_is_not_dropped_before_its_use(void)
{
    struct twin twin = open_with("nvme", "stage3_max_live_parameters: 8192", announce_there_and_back);
    CHECK_TEXT(play(&twin, THERE_AND_BACK), "-+++++++++++");
    CHECK_EQUAL(gathers, 2 * LAYERS - 2); /* E and F stay */
    twin_close(&twin);
}

static void a_gather_scope_neither_spoils_the_order_nor_keeps_memory(void)
{
    struct twin twin = open_with("nvme", "stage3_max_live_parameters: 8192", announce_there_and_back);
    double usual = statistic(twin.engine, "host_bytes");
    play(&twin, "ABC");
    REQUIRE_OK(sherd_begin_gather(twin.engine, SHERD_NO_EDITOR));
    CHECK(statistic(twin.engine, "host_bytes") > usual);
    CHECK_TEXT(play(&twin, "FA4EB"), "++++");
    REQUIRE_OK(sherd_end_gather(twin.engine));
    CHECK_EQUAL(statistic(twin.engine, "host_bytes"), usual);
    CHECK_TEXT(play(&twin, "DEFfedcba."), "-++++++++");
    CHECK_TEXT(play(&twin, THERE_AND_BACK), "-+++++++++++");
    twin_close(&twin);
}

static void a_hint_lasts_until_its_use_or_the_step(void)
{
    struct twin twin = open_with("nvme", NO_REUSE, NULL);
    CHECK_TEXT(play(&twin, "44ABEE2"), "--+-");
    CHECK_EQUAL(gathers, 5);
    play(&twin, "c.3.");
    CHECK_TEXT(play(&twin, "D"), "-");
    twin_close(&twin);
}

static void the_bucket_bounds_what_is_gathered_ahead(void)
{
    /* One unit may exceed a bucket that is not 0. */
    static const struct {
        int bucket, ahead;
    } trials[] = {{0, 0}, {1, 1}, {2 * SIZE - 1, 1}, {2 * SIZE, 2}, {4 * SIZE, 4}};
    for (int i = 0; i < COUNT_OF(trials); i++) {
        char keys[128];
        snprintf(keys, sizeof keys, NO_REUSE "stage3_prefetch_bucket_size: %d", trials[i].bucket);
        struct twin twin = open_with("none", keys, announce_there_and_back);
        play(&twin, "A");
        CHECK_EQUAL(gathers, 1 + trials[i].ahead);
        twin_close(&twin);
    }
}

static void large_units_are_gathered_two_ahead(void)
{
    struct job job = sharded_job("none");
    sherd_engine *engine = make_engine(&job, make_config(&job, MESSAGES_ONLY DEFAULT_BUFFERS));
    add_layers(engine, LAYERS, 1 << 20);
    announce_there_and_back(engine);
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_FORWARD));
    CHECK_EQUAL(statistic(engine, "gathers"), 3);
    REQUIRE_OK(sherd_release(engine, 0));
    CHECK_OK(sherd_free(engine));
}

static void max_live_parameters_bounds_prefetch_reuse_and_hints(void)
{
    for (int live = 0; live <= 4; live++) {
        char keys[128];
        snprintf(keys, sizeof keys, "stage3_max_live_parameters: %d", live * SIZE);
        struct twin twin = open_with("none", keys, announce_there_and_back);
        play(&twin, THERE_AND_BACK);
        CHECK_EQUAL(most_gathered, sherd_max(live, 1));
        play(&twin, "012345");
        CHECK_EQUAL(gathers, live);
        twin_close(&twin);
    }
}

static void a_unit_stays_if_it_is_used_again_within_the_reuse_distance(void)
{
    /* Between their two uses come 0 units for F, 2 for E and 4 for D. */
    static const struct {
        int distance;
        const char *expected;
    } trials[] = {{0, "------------"},
                  {1, "------+-----"},
                  {2 * SIZE, "------+-----"},
                  {2 * SIZE + 1, "------++----"},
                  {4 * SIZE + 1, "------+++---"}};
    for (int i = 0; i < COUNT_OF(trials); i++) {
        char keys[128];
        snprintf(keys, sizeof keys, NO_PREFETCH "stage3_max_reuse_distance: %d", trials[i].distance);
        struct twin twin = open_with("nvme", keys, announce_there_and_back);
        CHECK_TEXT(play(&twin, THERE_AND_BACK), trials[i].expected);
        twin_close(&twin);
    }
}

static void small_units_persist_and_are_gathered_once_a_step(void)
{
    static const struct {
        int unit_threshold, model_threshold;
        const char *expected;
    } trials[] = {{SIZE - 1, 100 * SIZE, "------------"},
                  {SIZE, 100 * SIZE, "------++++++"},
                  {SIZE, 2 * SIZE, "----------++"}};
    for (int i = 0; i < COUNT_OF(trials); i++) {
        char keys[256];
        snprintf(keys, sizeof keys,
                 NO_PREFETCH NO_REUSE
                 "stage3_param_persistence_threshold: %d, stage3_model_persistence_threshold: %d",
                 trials[i].unit_threshold, trials[i].model_threshold);
        struct twin twin = open_with("nvme", keys, NULL);
        play(&twin, THERE_AND_BACK);
        CHECK_TEXT(play(&twin, THERE_AND_BACK), trials[i].expected);
        twin_close(&twin);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_order_is_learnt_and_learnt_again),
        TEST_CASE(an_announced_order_serves_the_first_step),
        TEST_CASE(branches_leave_nothing_stale_or_held),
        TEST_CASE(random_orders_hints_and_limits_cost_only_time),
        TEST_CASE(an_evaluation_pass_does_not_spoil_the_order),
        TEST_CASE(a_unit_that_is_kept_is_not_dropped_before_its_use),
        TEST_CASE(a_gather_scope_neither_spoils_the_order_nor_keeps_memory),
        TEST_CASE(a_hint_lasts_until_its_use_or_the_step),
        TEST_CASE(the_bucket_bounds_what_is_gathered_ahead),
        TEST_CASE(large_units_are_gathered_two_ahead),
        TEST_CASE(max_live_parameters_bounds_prefetch_reuse_and_hints),
        TEST_CASE(a_unit_stays_if_it_is_used_again_within_the_reuse_distance),
        TEST_CASE(small_units_persist_and_are_gathered_once_a_step),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
