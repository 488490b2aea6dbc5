/* Thirty-two ranks, as even and uneven nodes. */
#include <stdio.h>

#include "test/engine/digest.h"
#include "test/runtime/ramp.h"

static const struct {
    int stage, ranks_per_node;
    const char *zero;
} layouts[] = {{3, 8, ""},
               {2, 8, ""},
               {0, 8, ""},
               {3, 13, ""},
               {1, 31, ""},
               {3, 32, ""},
               {3, 8, "mics_shard_size: 16"},
               {3, 8, "zero_hpz_partition_size: 8"},
               {3, 5, "mics_shard_size: 16, zero_hpz_partition_size: 8"}};

static void describe(int layout, bool reproducible, char *text, size_t size)
{
    snprintf(text, size, "sherd: {ranks_per_node: %d, reproducible: %d}, zero_optimization: {%s}",
             layouts[layout].ranks_per_node, reproducible, layouts[layout].zero);
}

static void the_weights_follow_the_closed_form(void)
{
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        char text[256];
        describe(i, false, text, sizeof text);
        struct job job = whole_job(layouts[i].stage);
        struct ramp ramp =
            ramp_open(&job, make_config(&job, "gradient_accumulation_steps: 2, %s", text), 2, 70001);
        ramp_train(&ramp, 2);
        ramp_close(&ramp);
    }
}

static void reproducible_gives_the_bits_of_one_rank(void)
{
    struct workload workload = {ADAMW, .micro_batches = 32, .largest = 40009};
    struct job alone = job_alone(SHERD_F32);
    uint64_t expected =
        whole_job(0).rank == 0 ? train_and_digest(&alone, workload, "sherd: {reproducible: true}", NULL) : 0;
    MPI_Bcast(&expected, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        char text[256];
        describe(i, true, text, sizeof text);
        struct job job = whole_job(layouts[i].stage);
        CHECK(train_and_digest(&job, workload, text, NULL) == expected);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(the_weights_follow_the_closed_form),
                                             TEST_CASE(reproducible_gives_the_bits_of_one_rank),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "32", .cases = cases});
}
