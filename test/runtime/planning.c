/* Plans that exceed the cgroup, the node, the drive or ulimit are refused, on every rank. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "offload/cgroup.h"
#include "test/offload/support.h"
#include "test/runtime/machine.h"

/* With AdamW, 64 MiB on each of two ranks. */
enum { LAYERS = 32, SIZE = 1 << 18 };

#define MEBIBYTES_100 "104857600\n"
#define UNLIMITED_V1  "9223372036854771712\n"

static void use_own_root(const char *name)
{
    static char root[64];
    snprintf(root, sizeof root, "%s %d", name, sharded_job("none").rank);
    machine = (struct machine){.root = root};
}

static void check_limit(int64_t bytes, const char *scope)
{
    struct sherd_memory_limit limit = sherd_cgroup_memory_limit("");
    CHECK(limit.bytes == bytes);
    CHECK_TEXT(*scope ? strrchr(limit.scope, '/') : limit.scope, scope);
}

static void the_tightest_ancestor_counts_in_version_2(void)
{
    use_own_root("unified");
    check_limit(INT64_MAX, "");
    machine_write("/proc/self/cgroup", "0::/slurm/job:7/task\n");
    machine_write("/sys/fs/cgroup/slurm/job:7/task/memory.max", "max\n");
    check_limit(INT64_MAX, "");
    machine_write("/sys/fs/cgroup/slurm/memory.max", "9000000000\n");
    machine_write("/sys/fs/cgroup/slurm/job:7/memory.max", "5000000000\n");
    machine_write("/sys/fs/cgroup/slurm/job:8/memory.max", "1000\n");
    check_limit(5000000000, "/job:7");
    /* An equal limit further up has more processes to share it. */
    machine_write("/sys/fs/cgroup/slurm/job:7/task/memory.max", "5000000000\n");
    check_limit(5000000000, "/job:7");
    machine_write("/sys/fs/cgroup/slurm/job:7/task/memory.max", "4096\n");
    check_limit(4096, "/task");
}

static void version_1_and_containers_are_understood(void)
{
    use_own_root("legacy");
    machine_write("/proc/self/cgroup", "nonsense\n\n5:cpu:/other\n4:hugetlb,memory:/job\n0::/\n");
    machine_write("/sys/fs/cgroup/memory/memory.limit_in_bytes", UNLIMITED_V1);
    machine_write("/sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1000\n");
    machine_write("/sys/fs/cgroup/memory/job/memory.limit_in_bytes", MEBIBYTES_100);
    check_limit(100 << 20, "/job");

    /* A container sees its own cgroup at the top, though /proc may give the host's name for it. */
    use_own_root("container");
    machine_write("/proc/self/cgroup", "4:memory:/docker/0123abc\n");
    machine_write("/sys/fs/cgroup/memory/memory.limit_in_bytes", MEBIBYTES_100);
    check_limit(100 << 20, "/memory");
}

static void check_commit(const struct job *job, int64_t size, const char *config, int status,
                         const char *words)
{
    sherd_engine *engine = make_engine(job, make_config(job, WITH_ADAMW "%s", config));
    add_layers(engine, LAYERS, size);
    CHECK_FAILS(sherd_commit(engine), status, words);
    if (status)
        CHECK_EQUAL(statistic(engine, "host_bytes_peak"), 0);
    CHECK_OK(sherd_free(engine));
}

static void ranks_in_one_cgroup_share_its_limit(void)
{
    struct job job = sharded_job("none");
    machine = (struct machine){.root = "one cgroup"};
    if (job.rank == 0) {
        machine_write("/proc/self/cgroup", "0::/job\n");
        machine_write("/sys/fs/cgroup/job/memory.max", MEBIBYTES_100);
    }
    MPI_Barrier(job.comm);
    check_commit(
        &job, SIZE, "", SHERD_ERR_MEMORY,
        "for 2 ranks, but their cgroup allows 100.0 MiB; it would fit with zero_optimization.stage=3");
    CHECK_HOLDS(sherd_last_error(), "offload_optimizer.device=nvme");
    job.optimizer_tier = "nvme";
    check_commit(&job, SIZE, "", 0, "");
}

static void ranks_in_cgroups_of_their_own_do_not(void)
{
    struct job job = sharded_job("none");
    use_own_root("task");
    machine_write("/proc/self/cgroup", "0::/task\n");
    machine_write("/sys/fs/cgroup/task/memory.max", MEBIBYTES_100);
    check_commit(&job, SIZE, "", 0, "");
    if (job.rank == 1)
        machine_write("/sys/fs/cgroup/task/memory.max", "52428800\n");
    check_commit(&job, SIZE, "", SHERD_ERR_MEMORY, "for 1 rank, but their cgroup allows 50.0 MiB");
    CHECK_HOLDS(sherd_last_error(), "rank 1: ");
}

static void a_model_larger_than_the_node_is_refused(void)
{
    struct job job = sharded_job("none");
    use_own_root("no cgroup");
    check_commit(&job, sherd_node_memory() / LAYERS / 8, "", SHERD_ERR_MEMORY, "but the node has");
}

static void ranks_on_one_drive_share_its_space(void)
{
    struct job job = sharded_job("nvme");
    char two_drives[3 * PATH_SIZE];
    machine = (struct machine){.free_bytes = 100 << 20};
    check_commit(&job, SIZE, DEFAULT_BUFFERS, SHERD_ERR_IO, "for 2 ranks, but 100.0 MiB are free");
    CHECK_HOLDS(sherd_last_error(), "the plan needs 128.0 MiB in nvme_path");
    CHECK_HOLDS(sherd_last_error(), test_scratch_dir());

    snprintf(two_drives, sizeof two_drives,
             "zero_optimization: {sub_group_size: 1e9, offload_optimizer: {nvme_path: '%s/@0:%d'},"
             "                    offload_param: {nvme_path: '%s/@0:%d'}}",
             test_scratch_dir(), job.rank, test_scratch_dir(), job.rank);
    check_commit(&job, SIZE, two_drives, 0, "");
}

static void a_file_size_limit_is_an_error_and_no_signal(void)
{
    struct job job = sharded_job("nvme");
    struct rlimit usual;
    machine = (struct machine){0};
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, usual.rlim_max}) == 0);
    check_commit(&job, SIZE, "", SHERD_ERR_IO, "ulimit -f allows 1048576");
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(the_tightest_ancestor_counts_in_version_2),
                                             TEST_CASE(version_1_and_containers_are_understood),
                                             TEST_CASE(ranks_in_one_cgroup_share_its_limit),
                                             TEST_CASE(ranks_in_cgroups_of_their_own_do_not),
                                             TEST_CASE(a_model_larger_than_the_node_is_refused),
                                             TEST_CASE(ranks_on_one_drive_share_its_space),
                                             TEST_CASE(a_file_size_limit_is_an_error_and_no_signal),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
