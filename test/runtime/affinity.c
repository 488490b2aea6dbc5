/* Drives, memory and threads on invented nodes with two sockets, for four ranks. */
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "offload/drive.h"
#include "test/offload/support.h"
#include "test/runtime/machine.h"

enum { RANKS = 4 };

#define PCI(root, bus) "/sys/devices/pci0000:" root "/0000:" root ":01.0/0000:" bus ":00.0"
#define VIRTUAL        "/sys/devices/virtual"
#define SUBSYSTEM      VIRTUAL "/nvme-subsystem/nvme-subsys3"
#define DISK_0         PCI("10", "11") "/nvme/nvme0/nvme0n1"
#define DISK_1         PCI("10", "12") "/nvme/nvme1/nvme1n1"
#define DISK_2         PCI("80", "81") "/nvme/nvme2/nvme2n1"

/* Devices 259:0 and 259:1 are on the first socket, 259:2 and 259:3 on the second. */
static void build_sysfs(void)
{
    static const char *const links[][2] = {
        {"/sys/dev/block/259:0", DISK_0},
        {"/sys/dev/block/259:1", DISK_1 "/nvme1n1p1"},
        {"/sys/dev/block/259:2", DISK_2},
        /* A partition of a multipath namespace. */
        {"/sys/dev/block/259:3", SUBSYSTEM "/nvme3n1/nvme3n1p2"},
        {SUBSYSTEM "/nvme3n1/device", SUBSYSTEM},
        {SUBSYSTEM "/nvme3", PCI("80", "82") "/nvme/nvme3"},
        {PCI("80", "82") "/nvme/nvme3/device", PCI("80", "82")},
        /* RAID within the first socket, LVM on that, and RAID across the sockets. */
        {"/sys/dev/block/9:0", VIRTUAL "/block/md0"},
        {VIRTUAL "/block/md0/slaves/nvme0n1", DISK_0},
        {VIRTUAL "/block/md0/slaves/nvme1n1p1", DISK_1 "/nvme1n1p1"},
        {"/sys/dev/block/253:0", VIRTUAL "/block/dm-0"},
        {VIRTUAL "/block/dm-0/slaves/md0p1", VIRTUAL "/block/md0/md0p1"},
        {"/sys/dev/block/9:1", VIRTUAL "/block/md1"},
        {VIRTUAL "/block/md1/slaves/nvme0n1", DISK_0},
        {VIRTUAL "/block/md1/slaves/nvme2n1", DISK_2},
        /* No drive at all, and one that hwloc does not know. */
        {"/sys/dev/block/7:0", VIRTUAL "/block/loop0"},
        {"/sys/dev/block/8:0", PCI("f0", "f1") "/ata1/block/sda"}};
    for (int i = 0; i < COUNT_OF(links); i++)
        machine_link(links[i][0], links[i][1]);
}

static void invent(const char *topology, const char *cpus)
{
    static char root[32];
    bool built = *root;
    snprintf(root, sizeof root, "root %d", job_on(RANKS).rank);
    machine = (struct machine){.root = root, .cpus = cpus};
    machine_use_topology(topology);
    if (!built)
        build_sysfs();
}

static void drives_are_found_through_partitions_raid_and_multipath(void)
{
    static const struct {
        unsigned major, minor;
        int socket;
    } devices[] = {{259, 0, 0}, {259, 1, 0}, {259, 2, 1}, {259, 3, 1}, {9, 0, 0},
                   {253, 0, 0}, {9, 1, -1},  {7, 0, -1},  {8, 0, -1},  {0, 42, -1}};
    int socket = job_on(RANKS).rank / 2;
    struct sherd_topology topology;
    invent("two_sockets.xml", socket ? "5" : "0-1");
    REQUIRE_OK(sherd_topology_load(&topology, true));
    for (int i = 0; i < COUNT_OF(devices); i++) {
        test_context("device %u:%u", devices[i].major, devices[i].minor);
        CHECK_EQUAL(sherd_drive_nearness(&topology, "/sys", makedev(devices[i].major, devices[i].minor)),
                    devices[i].socket < 0         ? SHERD_NEARNESS_UNKNOWN
                    : devices[i].socket == socket ? SHERD_NEAR
                                                  : SHERD_FAR);
    }
    test_context("a GPU on the second socket");
    CHECK_EQUAL(sherd_topology_nearness(&topology, "0000:91:00.0"), socket ? SHERD_NEAR : SHERD_FAR);
    sherd_topology_destroy(&topology);
}

/* Each word of `devices`, such as "259:0", becomes a folder in the list. */
static sherd_config *config_with_drives(const struct job *job, const char *devices)
{
    char list[PATH_SIZE] = "";
    for (size_t length; (length = strcspn(devices, " ")); devices += length + (devices[length] == ' '))
        snprintf(list + strlen(list), sizeof list - strlen(list), "'%s/@%.*s',", test_scratch_dir(),
                 (int)length, devices);
    return make_config(
        job, "zero_optimization: {offload_optimizer: {nvme_path: [%s]}, offload_param: {nvme_path: [%s]}}",
        list, list);
}

static const char *fact(sherd_engine *engine, const char *name)
{
    static char text[PATH_SIZE];
    REQUIRE_OK(sherd_describe(engine, name, text, sizeof text));
    return text;
}

#define ALL_DRIVES "259:0 259:2 259:1 259:3"

static void each_rank_takes_its_nearest_drive_memory_and_cores(void)
{
    static const struct {
        const char *topology, *drives;
        struct {
            const char *cpus, *drive, *memory;
            int threads;
        } ranks[RANKS];
    } trials[] = {
        /* Bound to two cores each, to sockets in turn, to one socket, and not at all. */
        {"two_sockets.xml",
         ALL_DRIVES,
         {{"0-1", "259:0", "0", 2},
          {"2-3", "259:1", "0", 2},
          {"4-5", "259:2", "1", 2},
          {"6-7", "259:3", "1", 2}}},
        {"two_sockets.xml",
         ALL_DRIVES,
         {{"4-7", "259:2", "1", 2},
          {"0-3", "259:0", "0", 2},
          {"4-7", "259:3", "1", 2},
          {"0-3", "259:1", "0", 2}}},
        {"two_sockets.xml",
         ALL_DRIVES,
         {{"4-7", "259:2", "1", 1},
          {"4-7", "259:3", "1", 1},
          {"4-7", "259:2", "1", 1},
          {"4-7", "259:3", "1", 1}}},
        {"two_sockets.xml",
         ALL_DRIVES,
         {{"0-7", "259:0", "", 2},
          {"0-7", "259:2", "", 2},
          {"0-7", "259:1", "", 2},
          {"0-7", "259:3", "", 2}}},
        /* With no near drive, far ones are shared out too. */
        {"two_sockets.xml",
         "259:0 259:1",
         {{"0", "259:0", "0", 1}, {"1", "259:1", "0", 1}, {"4", "259:0", "1", 1}, {"5", "259:1", "1", 1}}},
        /* A NUMA node without drives stays on its socket. */
        {"four_numa_nodes.xml",
         "259:2 259:0",
         {{"0-1", "259:0", "0", 2},
          {"2-3", "259:0", "1", 2},
          {"4-5", "259:2", "2", 2},
          {"6-7", "259:2", "3", 2}}},
        {"four_numa_nodes.xml",
         ALL_DRIVES,
         {{"0-1", "259:0", "0", 2},
          {"2-3", "259:1", "1", 2},
          {"4-5", "259:2", "2", 2},
          {"6-7", "259:3", "3", 2}}}};
    struct job job = sharded_job("nvme");
    for (int i = 0; i < COUNT_OF(trials); i++) {
        invent(trials[i].topology, trials[i].ranks[job.rank].cpus);
        sherd_engine *engine = make_engine(&job, config_with_drives(&job, trials[i].drives));
        test_context("trial %d", i);
        add_layers(engine, 2, 5000);
        REQUIRE_OK(sherd_commit(engine));
        CHECK_HOLDS(fact(engine, "nvme_path"), trials[i].ranks[job.rank].drive);
        CHECK_EQUAL(files_open_in(getpid(), fact(engine, "nvme_path")).count, 2);
        CHECK_TEXT(machine.bound_memory, trials[i].ranks[job.rank].memory);
        CHECK_EQUAL(statistic(engine, "threads"), trials[i].ranks[job.rank].threads);
        CHECK_OK(sherd_free(engine));
    }
}

static void cores_that_no_rank_may_use_are_counted(void)
{
    static const char *const bindings[][RANKS] = {{"0", "1", "4", "5"},
                                                  {"0-3", "0-3", "0-3", "0-3"},
                                                  {"0-3", "4-7", "0-3", "4-7"},
                                                  {"3", "3", "3", "3"}};
    static const int bound_cores[] = {4, 4, 8, 1};
    struct job job = sharded_job("none");
    for (int i = 0; i < COUNT_OF(bindings); i++) {
        invent("two_sockets.xml", bindings[i][job.rank]);
        sherd_engine *engine = make_engine(&job, make_bare_config());
        CHECK_TEXT(fact(engine, "machine"), "2 packages, 2 NUMA nodes, 8 cores");
        CHECK_TEXT(fact(engine, "cpus"), bindings[i][job.rank]);
        CHECK_EQUAL(statistic(engine, "node_bound_cores"), bound_cores[i]);
        CHECK_OK(sherd_free(engine));
    }
}

static void ranks_may_be_given_different_paths_and_lists(void)
{
    static const char *const lists[RANKS] = {"0:1", "0:2 0:3", "0:4", "0:2 0:3"};
    static const char *const chosen[RANKS] = {"@0:1", "@0:2", "@0:4", "@0:3"};
    struct job job = sharded_job("nvme");
    invent(NULL, NULL);
    sherd_config *config = config_with_drives(&job, lists[job.rank]);
    if (job.rank == 0)
        REQUIRE_OK(
            sherd_config_set(config, "zero_optimization.offload_param.nvme_path", scratch_path("weights")));
    sherd_engine *engine = make_engine(&job, config);
    add_layers(engine, 2, 9000);
    REQUIRE_OK(sherd_commit(engine));
    CHECK_EQUAL(files_open_in(getpid(), scratch_path(chosen[job.rank])).count, job.rank == 0 ? 1 : 2);
    CHECK_EQUAL(files_open_in(getpid(), scratch_path("weights")).count, job.rank == 0);
    step_through(engine, 2, job.rank);
    field_is(engine, 1, "weights", -1.5, 0);
    CHECK_OK(sherd_free(engine));
}

static void one_ranks_bad_path_is_named_on_all(void)
{
    struct job job = sharded_job("nvme");
    invent(NULL, NULL);
    sherd_engine *engine = make_engine(
        &job, make_config(&job, "zero_optimization: {offload_param: {nvme_path: ['%s', '/dev/null/swap']}}",
                          test_scratch_dir()));
    add_layers(engine, 2, 9000);
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_IO, "rank 1: ");
    CHECK_HOLDS(sherd_last_error(), "\"/dev/null/swap\"");
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(drives_are_found_through_partitions_raid_and_multipath),
        TEST_CASE(each_rank_takes_its_nearest_drive_memory_and_cores),
        TEST_CASE(cores_that_no_rank_may_use_are_counted),
        TEST_CASE(ranks_may_be_given_different_paths_and_lists),
        TEST_CASE(one_ranks_bad_path_is_named_on_all),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "4", .cases = cases});
}
