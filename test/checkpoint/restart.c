/* 20 steps against 10, a save, a new process and 10 more. The program is launched twice: the first launch
   makes both runs as far as it can, and leaves the digest of the unbroken one for the second. */
#include "base/hash.h"
#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

enum { HALF = 10 };

/* Of every step, since a loss scale that grows at the wrong time may end up right. */
static uint64_t digest_half(sherd_engine *engine)
{
    uint64_t digest = 0;
    for (int step = 0; step < HALF; step++) {
        train(engine, 1);
        digest = sherd_hash_real(digest, statistic(engine, "loss_scale"));
    }
    return sherd_hash_int(digest, (int64_t)digest_state(engine));
}

static uint64_t unbroken_run(const struct job *job, const char *config)
{
    sherd_engine *engine = make_subject(job, config, 1);
    train(engine, HALF);
    uint64_t digest = digest_half(engine);
    CHECK_EQUAL(statistic(engine, "skipped"), 1);
    REQUIRE_OK(sherd_free(engine));
    return digest;
}

static void first_half(const struct job *job, const char *config, const char *dir)
{
    uint64_t expected = unbroken_run(job, config);
    sherd_engine *engine = make_subject(job, config, 1);
    train(engine, HALF);
    REQUIRE_OK(sherd_set_user_data(engine, "expected", &expected, sizeof expected));
    CHECK_OK(sherd_save(engine, dir, NULL, 0));
    REQUIRE_OK(sherd_free(engine));
}

static void second_half(const struct job *job, const char *config, const char *dir)
{
    uint64_t expected = 0;
    int64_t size;
    sherd_engine *engine = make_subject(job, config, 2);
    REQUIRE_OK(sherd_load(engine, dir, NULL, 0));
    REQUIRE_OK(sherd_user_data(engine, "expected", &expected, sizeof expected, &size));
    CHECK(digest_half(engine) == expected);
    REQUIRE_OK(sherd_free(engine));
}

static void run_half(const struct job *saver, const struct job *loader, const char *config, const char *name)
{
    bool saved = exists(name);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!saved)
        first_half(saver, config, scratch_path(name).text);
    else if (loader->comm != MPI_COMM_NULL)
        second_half(loader, config, scratch_path(name).text);
}

static void a_restart_changes_no_bit_in_any_precision(void)
{
    for (int type = SHERD_F64; type <= SHERD_F16; type++)
        for (struct job job = job_in(type, 3); next_stage(&job);)
            run_half(&job, &job, "", named("same-%d-%d", type, job.stage).text);
}

static void three_ranks_at_stage_3_on_nvme_resume_as_two_at_stage_1(void)
{
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        struct job saver = job_in(type, 3), loader = job_in(type, 2);
        saver.stage = 3;
        saver.optimizer_tier = saver.weight_tier = "nvme";
        loader.stage = 1;
        run_half(&saver, &loader, "sherd: {reproducible: true}", named("moved-%d", type).text);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_restart_changes_no_bit_in_any_precision),
        TEST_CASE(three_ranks_at_stage_3_on_nvme_resume_as_two_at_stage_1),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3 3", .cases = cases});
}
