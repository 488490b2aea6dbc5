/* Gathers and reductions go on while the caller computes: in sherd_progress, or on the progress thread. */
#include <time.h>

#include "test/runtime/ramp.h"

enum { UNITS = 4, COUNT = 300007, PATIENCE_SECONDS = 20 };

static bool threads_may_call_mpi(void)
{
    int level;
    MPI_Query_thread(&level);
    return level >= MPI_THREAD_MULTIPLE;
}

/* Rank 0 hands in before rank 1 can receive, and its gradient takes more messages than are posted at once. */
static void expect_progress(const char *config, bool calls)
{
    struct job job = whole_job(2);
    struct ramp ramp = ramp_open(&job, make_config(&job, "%s", config), 1, (int64_t)UNITS * COUNT);
    ramp_weigh(&ramp);
    ramp_acquire(&ramp, 0, SHERD_BACKWARD);
    if (job.rank == 1)
        MPI_Barrier(MPI_COMM_WORLD);
    REQUIRE_OK(sherd_release(ramp.engine, 0));
    if (job.rank == 0)
        MPI_Barrier(MPI_COMM_WORLD);
    int64_t first, count;
    REQUIRE_OK(sherd_owned_range(ramp.engine, 0, &first, &count));
    double owed = 4. * (double)(ramp.count - count);
    for (double until = MPI_Wtime() + PATIENCE_SECONDS;
         statistic(ramp.engine, "bytes_sent") < owed && MPI_Wtime() < until;) {
        nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
        REQUIRE_OK(calls ? sherd_progress(ramp.engine) : 0);
    }
    CHECK(statistic(ramp.engine, "bytes_sent") >= owed);
    REQUIRE_OK(sherd_step(ramp.engine));
    ramp_close(&ramp);
}

static void progress_calls_move_a_reduction_along(void)
{
    expect_progress("sherd: {shared_memory: false}", true);
}

static void the_thread_does_so_unasked(void)
{
    if (threads_may_call_mpi())
        expect_progress("sherd: {shared_memory: false, progress_thread: true}", false);
    else
        test_skip("this MPI has no MPI_THREAD_MULTIPLE");
}

static void training_with_the_thread_gives_the_right_weights(void)
{
    for (int shared = 0; shared <= 1; shared++)
        for (struct job job = job_on(2); next_placement(&job);) {
            sherd_config *config = make_config(
                &job, "sherd: {progress_thread: true, shared_memory: %d}, gradient_accumulation_steps: 2",
                shared);
            struct ramp ramp = ramp_open(&job, config, UNITS, COUNT / 20);
            CHECK_EQUAL(logged("needs MPI_Init_thread with MPI_THREAD_MULTIPLE"),
                        !threads_may_call_mpi() && job.rank == 0);
            ramp_train(&ramp, 3);
            ramp_close(&ramp);
        }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(progress_calls_move_a_reduction_along),
                                             TEST_CASE(the_thread_does_so_unasked),
                                             TEST_CASE(training_with_the_thread_gives_the_right_weights),
                                             {0}};
    return test_main(argc, argv,
                     &(struct test_program){.ranks = "2", .threads_call_mpi = true, .cases = cases});
}
