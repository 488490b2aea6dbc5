/* What runs beside what, and how the aio keys shape the requests, as seen by a slow drive. */
#include <stdio.h>

#include "test/engine/digest.h"
#include "test/engine/slow_drive.h"
#include "test/offload/support.h"

/* Each of two ranks has four tiles of a layer, and a tile of one array is four pages. */
enum { LAYERS = 4, TILE = 4096, TILES = 4, SIZE = 2 * TILES * TILE, TILE_BYTES = 4 * TILE };

static sherd_engine *create(const char *overrides)
{
    struct job job = sharded_job("nvme");
    job.weight_tier = "none";
    slow_drive = (struct slow_drive){0};
    sherd_config *config = make_config(
        &job, WITH_ADAMW "zero_optimization: {sub_group_size: %d}, aio: {block_size: %d}", TILE, TILE_BYTES);
    test_context("%s", overrides);
    REQUIRE_OK(sherd_config_read_string(config, overrides));
    sherd_engine *engine = make_engine(&job, config);
    add_layers(engine, LAYERS, SIZE);
    return engine;
}

static int tiles_updated, tiles_overlapped;

static int watch_the_drive(void *context, int tensor, int64_t first, int64_t count, int type, void *weights,
                           const void *gradient, void *const *states, double rate, double decay,
                           int64_t update)
{
    (void)context, (void)tensor, (void)count, (void)type, (void)weights, (void)gradient, (void)states;
    (void)rate, (void)decay, (void)update;
    if (first % TILE == 0) {
        tiles_updated++;
        tiles_overlapped += slow_drive.in_flight[0] > 0 && slow_drive.in_flight[1] > 0;
    }
    return 0;
}

static void reads_the_update_and_writes_overlap(void)
{
    for (int buffers = 1; buffers <= 4; buffers += 3) {
        char config[128];
        snprintf(config, sizeof config, "zero_optimization: {offload_optimizer: {buffer_count: %d}}",
                 buffers);
        sherd_engine *engine = create(config);
        REQUIRE_OK(sherd_set_update_rule(engine, watch_the_drive, NULL));
        REQUIRE_OK(sherd_add_state(engine, "state", NULL));
        REQUIRE_OK(sherd_commit(engine));
        tiles_updated = tiles_overlapped = 0;
        step_through(engine, LAYERS, 1);
        CHECK_EQUAL(tiles_updated, LAYERS * TILES);
        CHECK(buffers == 1 ? tiles_overlapped == 0 : tiles_overlapped >= tiles_updated / 2);
        CHECK_OK(sherd_free(engine));
    }
}

/* A call that waited for more of the drive than it needs would never return. */
static void the_update_runs_behind_the_caller_in_order_of_use(void)
{
    enum { REQUESTS_PER_TILE = 4, READ_AHEAD = 2 * 4 }; /* two moments, read and written; four buffers */
    sherd_engine *engine = create("{}");
    REQUIRE_OK(sherd_commit(engine));
    slow_drive.rationed = true;
    for (int layer = LAYERS - 1; layer >= 0; layer--)
        hand_in(engine, layer, 1);
    REQUIRE_OK(sherd_step(engine));
    CHECK_EQUAL(statistic(engine, "bytes_read"), 0);

    const void *weights;
    double waited = statistic(engine, "wait_seconds");
    slow_drive.ration = TILES * REQUESTS_PER_TILE + READ_AHEAD;
    REQUIRE_OK(sherd_acquire(engine, LAYERS - 1, SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, LAYERS - 1, SHERD_F32, &weights));
    CHECK_NEAR(element(weights, SHERD_F32, SIZE - 1), -1, 1e-6);
    CHECK(statistic(engine, "bytes_written") < statistic(engine, "planned_bytes_written") / 2);
    slow_drive.rationed = false;
    REQUIRE_OK(sherd_release(engine, LAYERS - 1));
    settle(engine);
    CHECK_EQUAL(statistic(engine, "bytes_written"), statistic(engine, "planned_bytes_written"));
    CHECK(statistic(engine, "wait_seconds") > waited);
    CHECK_OK(sherd_free(engine));
}

static void the_order_of_completions_changes_no_bit(void)
{
    struct workload workload = {ADAMW, .micro_batches = 4, .largest = 20011};
    struct job in_memory = sharded_job("none"), on_nvme = sharded_job("nvme");
    slow_drive = (struct slow_drive){.shuffles = true};
    CHECK(train_and_digest(&on_nvme, workload, "zero_optimization: {sub_group_size: 3072}", NULL) ==
          train_and_digest(&in_memory, workload, "", NULL));
    CHECK(slow_drive.requests > 100);
}

/* Returns the pinned bytes. */
static double step_under(const char *config)
{
    sherd_engine *engine = create(config);
    REQUIRE_OK(sherd_commit(engine));
    step_through(engine, LAYERS, 1);
    field_is(engine, 0, "weights", -1, 1e-6);
    double pinned = statistic(engine, "pinned_bytes");
    CHECK_OK(sherd_free(engine));
    return pinned;
}

static void the_aio_keys_shape_the_requests(void)
{
    step_under("{}");
    CHECK_EQUAL(slow_drive.largest_request, TILE_BYTES);
    CHECK(slow_drive.deepest_queue >= 8 && slow_drive.largest_batch > 1 && slow_drive.overtaking_batches > 0);

    static const int block_sizes[][2] = {{1, 4096}, {8192, 8192}, {13000, 12288}};
    for (int i = 0; i < COUNT_OF(block_sizes); i++) {
        char config[64];
        snprintf(config, sizeof config, "aio: {block_size: %d}", block_sizes[i][0]);
        step_under(config);
        CHECK_EQUAL(slow_drive.largest_request, block_sizes[i][1]);
    }
    step_under("aio: {queue_depth: 3}");
    CHECK_EQUAL(slow_drive.deepest_queue, 3);
    step_under("aio: {single_submit: true}");
    CHECK(slow_drive.largest_batch == 1 && slow_drive.deepest_queue > 1);
    step_under("aio: {overlap_events: false}");
    CHECK(slow_drive.overtaking_batches == 0 && slow_drive.deepest_queue > 1);
}

static void pinned_staging_is_registered(void)
{
    if (step_under("{}") > 0)
        CHECK_EQUAL(slow_drive.registered_requests, slow_drive.requests);
    else
        test_skip("no memory can be pinned here");
    step_under("zero_optimization: {offload_optimizer: {pin_memory: false}}");
    CHECK_EQUAL(slow_drive.registered_requests, 0);
}

static void the_fallback_has_as_many_threads_as_asked(void)
{
    static const char *const configs[] = {"aio: {intra_op_parallelism: 2}", "aio: {thread_count: 7}"};
    sherd_engine
        *engines[2]; /* both stay, since a thread that has been joined may be counted a while longer */
    for (int i = 0; i < 2; i++) {
        engines[i] = create(configs[i]);
        slow_drive.forbidden = true;
        double before = process_number("Threads");
        REQUIRE_OK(sherd_commit(engines[i]));
        CHECK_EQUAL(process_number("Threads") - before, 1 + (i ? 7 : 2)); /* one updates */
    }
    for (int i = 0; i < 2; i++)
        CHECK_OK(sherd_free(engines[i]));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(the_fallback_has_as_many_threads_as_asked),
                                             TEST_CASE(reads_the_update_and_writes_overlap),
                                             TEST_CASE(the_update_runs_behind_the_caller_in_order_of_use),
                                             TEST_CASE(the_order_of_completions_changes_no_bit),
                                             TEST_CASE(the_aio_keys_shape_the_requests),
                                             TEST_CASE(pinned_staging_is_registered),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
