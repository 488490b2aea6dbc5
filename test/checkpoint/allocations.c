/* Each allocation of a save, a load and an export fails in turn, on one rank. */
#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"
#include "test/failure/faults.h"

static sherd_engine *make_small(const struct job *job)
{
    sherd_engine *engine = make_pair(job, "");
    REQUIRE_OK(sherd_keep_checkpoints(engine, 1));
    step_with(engine, 1);
    return engine;
}

static int save_load_and_export(sherd_engine *engine, const char *dir)
{
    int status = sherd_save(engine, dir, "new", 0);
    if (!status)
        status = sherd_load(engine, dir, NULL, 0);
    return status ? status : sherd_export_weights(engine, scratch_path("exported").text, SHERD_BF16, 1);
}

static void the_latest_checkpoint_outlives_any_failed_allocation(void)
{
    struct job job = job_on(2);
    struct path dir = scratch_path("saves");
    job.stage = 1;
    sherd_engine *keeper = make_small(&job);
    for (int rank = 0; rank < 2; rank++) {
        int failed = true, errors = 0;
        for (long allocation = 1; failed; allocation++) {
            sherd_engine *engine = make_small(&job);
            test_context("allocation %ld of rank %d", allocation, rank);
            int has_old = exists("saves/old");
            MPI_Bcast(&has_old, 1, MPI_INT, 0, job.comm); /* rank 0 may create it before rank 1 looks */
            if (!has_old)
                REQUIRE_OK(sherd_save(keeper, dir.text, "old", 0));
            faults.allocations = 0;
            faults.failing_allocation = job.rank == rank ? allocation : 0;
            int status = save_load_and_export(engine, dir.text);
            failed = faults.allocations >= allocation;
            faults.failing_allocation = 0;
            MPI_Bcast(&failed, 1, MPI_INT, rank, job.comm);
            if (status)
                CHECK_FAILS(status, failed ? SHERD_ERR_MEMORY : 0, "");
            errors += status != 0;
            sherd_free(engine);
            CHECK_OK(sherd_load(keeper, dir.text, NULL, 0));
            field_is(keeper, A, "weights", -1, 0);
        }
        CHECK(errors > 30);
    }
    REQUIRE_OK(sherd_free(keeper));
}

static int use_cells(sherd_engine *engine, const char *dir)
{
    double values[2] = {0};
    int status = sherd_commit(engine);
    status = status ? status : sherd_init_random(engine, 0, SHERD_NORMAL, 1, 0);
    status = status ? status : sherd_write(engine, 0, "weights", 1, 2, SHERD_F64, values);
    status = status ? status : sherd_save(engine, dir, "new", 0);
    return status ? status : sherd_load(engine, dir, NULL, 0);
}

/* Fails each of rank 1's allocations in `use`, each time with a new engine. */
static void fail_each_allocation(const struct job *job, sherd_engine *(*make)(const struct job *),
                                 int (*use)(sherd_engine *, const char *), const char *dir)
{
    int failed = true, errors = 0;
    for (long allocation = 1; failed; allocation++) {
        sherd_engine *engine = make(job);
        test_context("allocation %ld", allocation);
        faults.allocations = 0;
        faults.failing_allocation = job->rank == 1 ? allocation : 0;
        int status = use(engine, dir);
        failed = faults.allocations >= allocation;
        faults.failing_allocation = 0;
        MPI_Bcast(&failed, 1, MPI_INT, 1, job->comm);
        if (status)
            CHECK_FAILS(status, failed ? SHERD_ERR_MEMORY : 0, "");
        errors += status != 0;
        sherd_free(engine);
    }
    CHECK(errors > 30);
}

static sherd_engine *make_mesh(const struct job *job)
{
    sherd_engine *engine = make_engine(job, make_config(job, " "));
    REQUIRE_OK(sherd_add_unit(engine, "mesh", NULL));
    REQUIRE_OK(sherd_add_local_cells(engine, 0, "mesh", SHERD_F32, 1, &(int64_t){4}, 2,
                                     (int64_t[]){job->rank + 2, job->rank}, 0, NULL));
    return engine;
}

static void no_rank_is_left_waiting_for_cells(void)
{
    struct job job = job_on(2);
    fail_each_allocation(&job, make_mesh, use_cells, scratch_path("cells").text);
}

/* Each rank needs a part of the other's shard if the two engines differ. */
static sherd_engine *make_divided(const struct job *job, bool is_regrouped)
{
    enum { COUNT = 2048 };
    sherd_engine *engine = make_engine(job, make_config(job, " "));
    int64_t count = COUNT, first = (job->rank ^ is_regrouped) * count / 2;
    for (int unit = 0; unit < 3; unit++)
        REQUIRE_OK(sherd_add_unit(engine, named("%d", unit).text, NULL));
    REQUIRE_OK(sherd_add_tensor(engine, 0, "a", SHERD_F32, 1, &count, 0, NULL));
    REQUIRE_OK(sherd_add_tensor(engine, !is_regrouped, "b", SHERD_F32, 1, &count, 0, NULL));
    REQUIRE_OK(sherd_add_local_tensor(engine, 2, "c", SHERD_F32, 1, &count, first, count / 2, 0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

static sherd_engine *make_regrouped(const struct job *job)
{
    return make_divided(job, true);
}

static int load_latest(sherd_engine *engine, const char *dir)
{
    return sherd_load(engine, dir, NULL, 0);
}

static void no_rank_is_left_waiting_for_another_ranks_shard(void)
{
    struct job job = job_on(2);
    struct path dir = scratch_path("divided");
    job.stage = 3;
    sherd_engine *engine = make_divided(&job, false);
    REQUIRE_OK(sherd_save(engine, dir.text, NULL, 0));
    REQUIRE_OK(sherd_free(engine));
    fail_each_allocation(&job, make_regrouped, load_latest, dir.text);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_latest_checkpoint_outlives_any_failed_allocation),
        TEST_CASE(no_rank_is_left_waiting_for_cells),
        TEST_CASE(no_rank_is_left_waiting_for_another_ranks_shard),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
