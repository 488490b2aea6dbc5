/* The engine's threads, and those that the kernel starts for its I/O, under the bindings that launchers give.
 */
#include <errno.h>
#include <glob.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/offload/support.h"

enum { MOST_THREADS = 4096 };

struct threads {
    int count;
    pid_t ids[MOST_THREADS];
};

static void list_threads(struct threads *threads)
{
    glob_t tasks;
    REQUIRE(glob("/proc/self/task/*", 0, NULL, &tasks) == 0 && tasks.gl_pathc <= MOST_THREADS);
    for (threads->count = 0; threads->count < (int)tasks.gl_pathc; threads->count++)
        threads->ids[threads->count] =
            (pid_t)strtol(strrchr(tasks.gl_pathv[threads->count], '/') + 1, NULL, 10);
    globfree(&tasks);
}

/* Returns how many threads are new. */
static int check_new_threads(const struct threads *old, const cpu_set_t *given)
{
    static struct threads now;
    int count = 0;
    list_threads(&now);
    for (int i = 0; i < now.count; i++) {
        bool is_new = true;
        for (int k = 0; k < old->count; k++)
            is_new &= now.ids[i] != old->ids[k];
        cpu_set_t cpus;
        if (!is_new || sched_getaffinity(now.ids[i], sizeof cpus, &cpus) != 0)
            continue;
        CPU_OR(&cpus, &cpus, given);
        CHECK(CPU_EQUAL(&cpus, given));
        count++;
    }
    return count;
}

static void train_within(const cpu_set_t *given, int threads)
{
    static struct threads old;
    struct job job = sharded_job("nvme");
    cpu_set_t afterwards;
    list_threads(&old);
    for (int i = 0; i < old.count; i++) /* a launcher binds the whole process */
        REQUIRE(sched_setaffinity(old.ids[i], sizeof *given, given) == 0 || errno == ESRCH);
    sherd_config *config = make_config(&job, WITH_ADAMW DEFAULT_BUFFERS "sherd: {threads: %d}", threads);
    /* The kernel leaves requests to a tmpfs to threads of its own, and those to a drive only sometimes. */
    if (access("/dev/shm", W_OK) == 0)
        REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_param.nvme_path", "/dev/shm"));
    sherd_engine *engine = make_engine(&job, config);
    add_layers(engine, 4, 300000);
    REQUIRE_OK(sherd_commit(engine));
    for (int step = 0; step < 3; step++)
        step_through(engine, 4, 1);
    settle(engine);
    CHECK(check_new_threads(&old, given) > 0);
    CHECK(sched_getaffinity(0, sizeof afterwards, &afterwards) == 0 && CPU_EQUAL(&afterwards, given));

    double used = statistic(engine, "threads"), cores = statistic(engine, "node_cores");
    CHECK(threads ? used == threads : used <= CPU_COUNT(given));
    CHECK(job_total(&job, threads ? 1 : used) <= (cores > job.ranks ? cores : job.ranks));
    CHECK_EQUAL(logged(used == 1 ? "of 1 thread " : " threads "), job.rank == 0);
    CHECK_OK(sherd_free(engine));
}

static cpu_set_t launched;

static void threads_stay_on_the_one_cpu_they_were_given(void)
{
    cpu_set_t one;
    size_t cpu = 0;
    for (int skipped = sharded_job("none").rank % CPU_COUNT(&launched);
         !CPU_ISSET(cpu, &launched) || skipped-- > 0;)
        cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    train_within(&one, 0);
    train_within(&one, 3);
}

static void threads_stay_in_the_launchers_set(void)
{
    train_within(&launched, 0);
}

static void ranks_that_share_all_cpus_do_not_oversubscribe_them(void)
{
    cpu_set_t all;
    MPI_Allreduce(&launched, &all, sizeof all, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
    train_within(&all, 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(threads_stay_on_the_one_cpu_they_were_given),
                                             TEST_CASE(threads_stay_in_the_launchers_set),
                                             TEST_CASE(ranks_that_share_all_cpus_do_not_oversubscribe_them),
                                             {0}};
    if (sched_getaffinity(0, sizeof launched, &launched) != 0)
        return EXIT_FAILURE;
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
