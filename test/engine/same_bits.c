/* Where state lives, how it is cut up and which code runs must not change one bit.

   MPI starts only once in a process, so the program asks for two launches. The first uses MPI_Init_thread and
   leaves its digests in the scratch folder; the second, finding them there, uses MPI_Init. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/engine/digest.h"

/* Threads share a loop only if it is long, and buckets must be large to leave it whole. */
enum { RANKS = 2, ENOUGH_FOR_THREADS = 80021 };
#define LARGE_BUCKETS "zero_optimization: {sub_group_size: 1e9, reduce_bucket_size: 5e8}, "

static char digests_path[PATH_SIZE];
static bool plain_mpi_init;

static void offload_changes_no_bit(void)
{
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        struct workload workload = {type % 2 ? ADAMW : LAMB, .micro_batches = 3 * RANKS, .largest = 7919};
        uint64_t in_memory = 0;
        for (struct job job = job_in(type, RANKS); next_placement(&job);) {
            uint64_t digest = train_and_digest(&job, workload, "", NULL);
            if (strcmp(job.optimizer_tier, "none") == 0 && strcmp(job.weight_tier, "none") == 0)
                in_memory = digest;
            else
                CHECK(digest == in_memory);
        }
    }
}

static void buckets_overlap_and_delays_change_no_bit(void)
{
    static const int buckets[] = {1, 7, 3000, 500000000};
    struct workload workload = {ADAMW, .micro_batches = 2 * RANKS, .largest = 7919};
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        workload.dawdles = false;
        uint64_t expected =
            train_and_digest(&job, workload, "zero_optimization: {overlap_comm: false}", NULL);
        workload.dawdles = true;
        for (int i = 0; i < COUNT_OF(buckets); i++) {
            char config[256];
            snprintf(config, sizeof config,
                     "zero_optimization: {overlap_comm: true, reduce_bucket_size: %d, sub_group_size: %d,"
                     "  allgather_bucket_size: %d, stage3_prefetch_bucket_size: %d}",
                     buckets[i], buckets[i], 2 * buckets[i], buckets[i]);
            CHECK(train_and_digest(&job, workload, config, NULL) == expected);
        }
    }
}

static void check_that_the_chosen_isa_ran(sherd_engine *engine)
{
    char isa[256];
    const char *chosen = getenv("SHERD_ISA");
    CHECK_OK(sherd_describe(engine, "isa", isa, sizeof isa));
    CHECK(chosen && strcmp(isa, chosen) == 0);
}

static void every_instruction_set_gives_the_same_bits(void)
{
    for (int variant = 0; variant < 4 * OPTIMIZERS; variant++) {
        struct job job = job_alone(SHERD_F64 + variant % 4);
        struct workload workload = {(enum optimizer)(variant / 4), .micro_batches = 2, .largest = 1,
                                    .tails = true};
        char isas[256];
        CHECK_OK(sherd_describe(NULL, "isas", isas, sizeof isas));
        setenv("SHERD_ISA", "c", 1);
        uint64_t plain = train_and_digest(&job, workload, "", check_that_the_chosen_isa_ran);
        for (char *rest, *isa = strtok_r(isas, " ", &rest); isa; isa = strtok_r(NULL, " ", &rest)) {
            setenv("SHERD_ISA", isa, 1);
            CHECK(train_and_digest(&job, workload, "", check_that_the_chosen_isa_ran) == plain);
        }
    }
    unsetenv("SHERD_ISA");
}

static void check_the_threads(sherd_engine *engine)
{
    CHECK_EQUAL(statistic(engine, "threads"), plain_mpi_init ? 1 : 2);
    CHECK_EQUAL(logged("MPI_Init_thread"), plain_mpi_init && statistic(engine, "rank") == 0);
}

static void threads_and_the_way_mpi_starts_change_no_bit(void)
{
    FILE *file = NULL;
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        job.type = SHERD_F64 + job.visited % 4;
        struct workload workload = {job.visited % 3 ? ADAMW : LAMB, .micro_batches = 2 * RANKS,
                                    .largest = ENOUGH_FOR_THREADS};
        uint64_t digest =
            train_and_digest(&job, workload, LARGE_BUCKETS "sherd: {threads: 2}", check_the_threads);
        if (!plain_mpi_init)
            CHECK(train_and_digest(&job, workload, LARGE_BUCKETS "sherd: {threads: 1}", NULL) == digest);
        if (job.rank > 0)
            continue;
        file = file ? file : fopen(digests_path, plain_mpi_init ? "rb" : "wb");
        REQUIRE(file != NULL);
        uint64_t threaded;
        if (plain_mpi_init)
            CHECK(fread(&threaded, sizeof threaded, 1, file) == 1 && digest == threaded);
        else
            CHECK(fwrite(&digest, sizeof digest, 1, file) == 1);
    }
    if (file)
        CHECK(fclose(file) == 0);
    if (file && plain_mpi_init)
        CHECK(remove(digests_path) == 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(offload_changes_no_bit),
        TEST_CASE(buckets_overlap_and_delays_change_no_bit),
        TEST_CASE(every_instruction_set_gives_the_same_bits),
        TEST_CASE(threads_and_the_way_mpi_starts_change_no_bit),
        {0},
    };
    snprintf(digests_path, sizeof digests_path, "%s/threaded.digests", test_scratch_dir());
    plain_mpi_init = access(digests_path, F_OK) == 0;
    return test_main(
        argc, argv, &(struct test_program){.ranks = "2 2", .plain_mpi_init = plain_mpi_init, .cases = cases});
}
