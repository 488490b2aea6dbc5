/* What the engine must overlap, judged in simulated time, which is the same in every run. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "base/clock.h"
#include "sherd.h"
#include "test/clock/clock.h"
#include "test/support/harness.h"

enum { UNITS = 8, UNIT_SIZE = 16 << 20 };

static sherd_engine *create(const char *offload)
{
    sherd_config *config;
    sherd_engine *engine;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_config_read_string(config, "sherd: {device: 'cuda'}, bf16: {enabled: true}, "
                                                "optimizer: {type: 'AdamW', params: {lr: 1e-3}}"));
    REQUIRE_OK(sherd_config_read_string(config, offload));
    REQUIRE_OK(sherd_create(MPI_COMM_SELF, config, &engine));
    sherd_config_free(config);
    for (int i = 0, unit, tensor; i < UNITS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        REQUIRE_OK(sherd_add_unit(engine, name, &unit));
        REQUIRE_OK(sherd_add_tensor(engine, unit, name, SHERD_WORKING, 1, &(int64_t){UNIT_SIZE}, 0, &tensor));
    }
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

/* Returns when the caller's stream has the unit. */
static double use(sherd_engine *engine, int unit, int how)
{
    REQUIRE_OK(sherd_acquire(engine, unit, how));
    cudaStreamSynchronize(NULL);
    double now = sherd_now();
    REQUIRE_OK(sherd_release(engine, unit));
    return now;
}

/* Units are updated in turn, so the second is due after a quarter of the update. */
static void check_forward_pass(const char *offload)
{
    test_context("%s", offload);
    sherd_engine *engine = create(offload);
    for (int unit = 0; unit < UNITS; unit++)
        use(engine, unit, SHERD_FORWARD);
    for (int unit = UNITS - 1; unit >= 0; unit--)
        use(engine, unit, SHERD_BACKWARD);
    REQUIRE_OK(sherd_step(engine));

    double started = sherd_now(), ready[UNITS], by_gpu;
    for (int unit = 0; unit < UNITS; unit++)
        ready[unit] = use(engine, unit, SHERD_FORWARD) - started;
    CHECK(ready[1] < ready[UNITS - 1] / 2);
    REQUIRE_OK(sherd_stat(engine, "gpu_update_blocks", &by_gpu));
    CHECK(by_gpu > 0);
    REQUIRE_OK(sherd_free(engine));
}

static void the_updates_copies_leave_room_for_the_weights(void)
{
    check_forward_pass("zero_optimization: {stage: 3, offload_optimizer: {device: 'cpu'}}");
    check_forward_pass(
        "zero_optimization: {stage: 3, offload_optimizer: {device: 'cpu'}, offload_param: {device: 'cpu'}}");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(the_updates_copies_leave_room_for_the_weights), {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "1", .cases = cases});
}
