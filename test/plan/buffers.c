/* No count depends on 32 bits: messages go in bounded pieces, and a tensor may pass 2^31 elements. */
#include <stdlib.h>
#include <string.h>

#include "test/offload/support.h"

static int largest_message;

/* MPI's profiling interface lets a program replace any call. */
int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    largest_message = count > largest_message ? count : largest_message;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

static void tiny_buckets_bound_every_message(void)
{
    for (struct job job = sharded_job("none"); next_stage(&job);) {
        struct model_spec model = equal_layers(2, 50021);
        struct twin twin =
            twin_open(&job, &model, adamw_recipe, 2,
                      MESSAGES_ONLY "zero_optimization: {reduce_bucket_size: 1, allgather_bucket_size: 2}");
        largest_message = 0;
        twin_train(&twin, 4);
        twin_close(&twin);
        CHECK_EQUAL(largest_message, 1024 * sizeof(float)); /* one block is the least */
    }
}

static void default_buckets_keep_messages_far_below_the_limit_of_an_int(void)
{
    struct job job = sharded_job("none");
    sherd_engine *engine = make_engine(&job, make_config(&job, MESSAGES_ONLY DEFAULT_BUFFERS));
    add_layers(engine, 1, 3 << 20);
    REQUIRE_OK(sherd_commit(engine));
    largest_message = 0;
    step_through(engine, 1, 1);
    field_is(engine, 0, "weights", -1, 0);
    CHECK_EQUAL(largest_message, 4 << 20);
    CHECK_OK(sherd_free(engine));
}

static void the_last_of_over_two_billion_elements_is_updated(void)
{
    if (!getenv("SHERD_TEST_LARGE")) {
        test_skip("it takes 17 GiB of memory and 33 GiB of disk; set SHERD_TEST_LARGE=1");
        return;
    }
    const int64_t count = (INT64_C(1) << 31) + 5, marked[] = {0, INT32_MAX, count - 1};
    struct job job = sharded_job("nvme");
    job.type = SHERD_BF16;
    sherd_engine *engine =
        make_engine(&job, make_config(&job, WITH_ADAMW DEFAULT_BUFFERS
                                      "data_types: {grad_accum_dtype: 'bf16'}, sherd: {timeout: 600}"));
    add_layers(engine, 1, count);
    REQUIRE_OK(sherd_commit(engine));
    void *gradient;
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_BACKWARD));
    REQUIRE_OK(sherd_gradient(engine, 0, SHERD_BF16, &gradient));
    for (int i = 0; i < COUNT_OF(marked); i++)
        set_element(gradient, SHERD_BF16, marked[i], (i + 1) * (1 + 2 * job.rank));
    REQUIRE_OK(sherd_release(engine, 0));
    REQUIRE_OK(sherd_step(engine));

    const void *weights;
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, 0, SHERD_BF16, &weights));
    CHECK_EQUAL(element(weights, SHERD_BF16, count - 2), 0);
    for (int i = 0; i < COUNT_OF(marked); i++) {
        double moment;
        CHECK_EQUAL(element(weights, SHERD_BF16, marked[i]), -1);
        REQUIRE_OK(sherd_read(engine, 0, "exp_avg", marked[i], 1, SHERD_F64, &moment));
        CHECK_NEAR(moment, 0.1 * 2 * (i + 1), 1e-6);
    }
    REQUIRE_OK(sherd_release(engine, 0));
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(tiny_buckets_bound_every_message),
        TEST_CASE(default_buckets_keep_messages_far_below_the_limit_of_an_int),
        TEST_CASE(the_last_of_over_two_billion_elements_is_updated),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
