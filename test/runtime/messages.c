/* What is really sent, counted in MPI's profiling interface. */
#include <string.h>

#include "mpi/group.h"
#include "test/runtime/ramp.h"

enum { RANKS = 8, UNITS = 4, COUNT = 64 * 1024, MODEL_BYTES = 4 * UNITS * COUNT };
enum { CHUNK = 64 * 1024 };

/* Weights and gradients, without the sample weights that go ahead of the latter. */
static struct {
    double bytes[RANKS];
    int messages, whole_chunks;
} sent;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    if (tag >= SHERD_FIRST_FREE_TAG) {
        sent.bytes[peer] += count == sizeof(double) ? 0 : count;
        sent.messages++;
        sent.whole_chunks += count == 4 * CHUNK;
    }
    return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

static double bytes_sent(void)
{
    double bytes = 0;
    for (int peer = 0; peer < RANKS; peer++)
        bytes += sent.bytes[peer];
    return bytes;
}

static double bytes_sent_outside(int block)
{
    double bytes = 0;
    for (int peer = 0; peer < RANKS; peer++)
        bytes += peer / block != whole_job(0).rank / block ? sent.bytes[peer] : 0;
    return bytes;
}

/* Counts one step after the first, with messages as large as they get. */
static void count_step(const struct job *job, int units, int64_t count, const char *text)
{
    sherd_config *config =
        make_config(job, "zero_optimization: {sub_group_size: 1e9, reduce_bucket_size: 1e9, "
                         "allgather_bucket_size: 1e9, stage3_max_reuse_distance: 0}");
    REQUIRE_OK(sherd_config_read_string(config, text));
    test_context("stage %d on %d ranks; %s", job->stage, job->ranks, text);
    struct ramp ramp = ramp_open(job, config, units, count);
    ramp_train(&ramp, 1);
    memset(&sent, 0, sizeof sent);
    ramp_train(&ramp, 1);
    CHECK_NEAR(statistic(ramp.engine, "planned_bytes_sent"), bytes_sent(), 0);
    CHECK_OK(sherd_free(ramp.engine));
}

static void messages_alone_carry_what_the_zero_paper_says(void)
{
    for (int stage = 0; stage <= 3; stage++) {
        struct job job = whole_job(stage);
        count_step(&job, UNITS, COUNT, "sherd: {shared_memory: false}");
        CHECK_EQUAL(bytes_sent(), (stage < 3 ? 2. : 3.) * MODEL_BYTES * (RANKS - 1) / RANKS);
    }
}

static void one_node_sends_nothing(void)
{
    for (int stage = 0; stage <= 3; stage++) {
        struct job job = whole_job(stage);
        count_step(&job, UNITS, COUNT, "{}");
        CHECK_EQUAL(sent.messages, 0);
    }
}

/* Of two nodes each owns half the model, and its four ranks send that once per gather or reduction. */
static void each_byte_crosses_to_a_node_once(void)
{
    for (int stage = 0; stage <= 3; stage++) {
        struct job job = whole_job(stage);
        count_step(&job, UNITS, COUNT, "sherd: {ranks_per_node: 4}");
        CHECK_EQUAL(bytes_sent_outside(4), (stage < 3 ? 2. : 3.) * MODEL_BYTES / 2 / 4);
        CHECK_EQUAL(bytes_sent(), bytes_sent_outside(4));
    }
}

static void more_ranks_on_a_node_mean_no_more_messages(void)
{
    int with_two_ranks = 0;
    struct job job = job_on(2);
    job.stage = 3;
    if (job.comm != MPI_COMM_NULL)
        count_step(&job, UNITS, INT64_C(2) * COUNT, "sherd: {ranks_per_node: 1}");
    with_two_ranks = sent.messages;
    MPI_Bcast(&with_two_ranks, 1, MPI_INT, 0, MPI_COMM_WORLD);
    job = whole_job(3);
    count_step(&job, UNITS, INT64_C(2) * COUNT, "sherd: {ranks_per_node: 4}");
    CHECK(sent.messages > 0 && sent.messages <= with_two_ranks);
}

static void hybrid_sharding_leaves_its_group_once_a_step(void)
{
    struct job job = whole_job(3);
    count_step(&job, UNITS, COUNT,
               "gradient_accumulation_steps: 3, zero_optimization: {mics_shard_size: 4}, sherd: "
               "{shared_memory: false}");
    /* Two replicas sum a quarter of the model between them: half of it each way, there and back. */
    CHECK_EQUAL(bytes_sent_outside(4), MODEL_BYTES / 4.0);
}

static void a_secondary_partition_gathers_between_groups_once(void)
{
    struct job job = whole_job(3);
    count_step(&job, UNITS, COUNT,
               "zero_optimization: {zero_hpz_partition_size: 4}, sherd: {shared_memory: false}");
    CHECK_EQUAL(bytes_sent_outside(4), 2. * MODEL_BYTES / RANKS * 4);
    count_step(&job, UNITS, COUNT,
               "zero_optimization: {zero_hpz_partition_size: 4}, sherd: {ranks_per_node: 4}");
    CHECK_EQUAL(bytes_sent_outside(4), 2. * MODEL_BYTES / RANKS);
}

/* Each peer gets a sample weight, one whole chunk and the rest of its slice, and then this rank's weights. */
static void a_slice_has_only_one_short_piece_wherever_it_starts(void)
{
    struct job job = whole_job(2);
    count_step(&job, 1, (int64_t)RANKS * (2 * CHUNK - 9 * 1024), "sherd: {shared_memory: false}");
    CHECK_EQUAL(sent.whole_chunks, RANKS - 1);
    CHECK_EQUAL(sent.messages, 4 * (RANKS - 1));
}

static void small_units_share_messages(void)
{
    enum { MANY = 96 };
    static const char *const configs[] = {
        "sherd: {shared_memory: false}, zero_optimization: {stage3_param_persistence_threshold: 1e5}",
        "sherd: {ranks_per_node: 1}, zero_optimization: {stage3_param_persistence_threshold: 1e5}, "
        "gradient_accumulation_steps: 2",
        "sherd: {ranks_per_node: 3}, zero_optimization: {stage3_param_persistence_threshold: 1e5}"};
    for (int i = 0; i < COUNT_OF(configs); i++)
        for (struct job job = job_on(i < 2 ? 2 : 6); next_stage(&job);) {
            count_step(&job, MANY, (int64_t)1024 * job.ranks, configs[i]);
            CHECK(sent.messages > 0 && sent.messages < MANY / 4);
        }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(messages_alone_carry_what_the_zero_paper_says),
                                             TEST_CASE(one_node_sends_nothing),
                                             TEST_CASE(each_byte_crosses_to_a_node_once),
                                             TEST_CASE(more_ranks_on_a_node_mean_no_more_messages),
                                             TEST_CASE(hybrid_sharding_leaves_its_group_once_a_step),
                                             TEST_CASE(a_secondary_partition_gathers_between_groups_once),
                                             TEST_CASE(a_slice_has_only_one_short_piece_wherever_it_starts),
                                             TEST_CASE(small_units_share_messages),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "8", .cases = cases});
}
