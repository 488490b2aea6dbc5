/* Swap files: odd sizes, the fallbacks, too few buffers, and a folder that several jobs share. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "test/engine/digest.h"
#include "test/failure/faults.h"
#include "test/offload/support.h"

enum { NO_RING = 1, NO_DIRECT_IO = 2, WAYS = 4 };

static void choose_way(int way)
{
    faults = (struct faults){.ring_error = way & NO_RING ? EPERM : 0, .no_direct_io = way & NO_DIRECT_IO};
}

static bool is_in_memory(const char *folder)
{
    struct statfs file_system;
    return statfs(folder, &file_system) == 0 && file_system.f_type == TMPFS_MAGIC;
}

static bool has_direct_io(const char *folder)
{
    int fd = open(folder, O_TMPFILE | O_RDWR | O_DIRECT, 0600);
    return fd >= 0 && close(fd) == 0 && !is_in_memory(folder);
}

/* Distinct, and exact in fp32. */
static double mark(int tensor, int field, int64_t index)
{
    return (double)(index + 1) + 10000 * (tensor + 4 * field);
}

static void odd_shards_round_trip_exactly(void)
{
    static const int64_t sizes[] = {1, 511, 513, 4097};
    static const char *const fields[] = {"weights", "exp_avg", "exp_avg_sq"};
    static double values[4097];
    for (int way = 0; way < WAYS; way++) {
        struct job job = job_alone(way % 2 ? SHERD_BF16 : SHERD_F32);
        job.stage = 3;
        job.optimizer_tier = job.weight_tier = "nvme";
        choose_way(way);
        sherd_engine *engine = make_engine(&job, make_config(&job, WITH_ADAMW DEFAULT_BUFFERS));
        for (int tensor = 0; tensor < COUNT_OF(sizes); tensor++)
            add_vector(engine, &"abcd"[tensor], SHERD_WORKING, sizes[tensor], 0);
        REQUIRE_OK(sherd_commit(engine));
        if (way & NO_DIRECT_IO || has_direct_io(test_scratch_dir()))
            CHECK_EQUAL(files_open_in(getpid(), test_scratch_dir()).direct, way & NO_DIRECT_IO ? 0 : 2);
        else
            test_skip("the scratch folder has no direct I/O, so only buffered I/O ran");

        for (int k = 0; k < COUNT_OF(sizes) * COUNT_OF(fields); k++) {
            int tensor = k / COUNT_OF(fields), field = k % COUNT_OF(fields);
            for (int64_t i = 0; i < sizes[tensor]; i++)
                values[i] = mark(tensor, field, i);
            REQUIRE_OK(sherd_write(engine, tensor, fields[field], 0, sizes[tensor], SHERD_F64, values));
        }
        for (int k = 0; k < COUNT_OF(sizes) * COUNT_OF(fields); k++) {
            int tensor = k / COUNT_OF(fields), field = k % COUNT_OF(fields), wrong = 0;
            REQUIRE_OK(sherd_read(engine, tensor, fields[field], 0, sizes[tensor], SHERD_F64, values));
            for (int64_t i = 0; i < sizes[tensor]; i++)
                wrong += values[i] != mark(tensor, field, i);
            CHECK_EQUAL(wrong, 0);
        }
        CHECK_OK(sherd_free(engine));
    }
    choose_way(0);
}

static void every_fallback_gives_the_same_bits_and_one_notice(void)
{
    struct workload workload = {ADAMW, .micro_batches = 4, .largest = 4097};
    struct job job = sharded_job("none");
    uint64_t in_memory = train_and_digest(&job, workload, "", NULL);
    job = sharded_job("nvme");
    for (int way = 1; way < WAYS; way++) {
        choose_way(way);
        CHECK(train_and_digest(&job, workload, "", NULL) == in_memory);
        CHECK_EQUAL(logged(way & NO_RING ? "pread and pwrite" : "no direct I/O"), job.rank == 0);
        CHECK_EQUAL(logged(", so "), job.rank == 0);
    }
    choose_way(0);
}

static void a_folder_in_memory_is_noticed(void)
{
    if (!is_in_memory("/dev/shm") || access("/dev/shm", W_OK) != 0) {
        test_skip("/dev/shm is no tmpfs that can be written");
        return;
    }
    struct job job = sharded_job("nvme");
    sherd_engine *engine = make_pair(&job, "zero_optimization: {offload_optimizer: {nvme_path: '/dev/shm'}}");
    CHECK_EQUAL(logged("\"/dev/shm\" has no direct I/O"), job.rank == 0);
    CHECK_OK(sherd_free(engine));
}

static void a_unit_ten_times_the_only_buffer_streams_through_it(void)
{
    enum { BUFFER_SIZE = 2048 };
    struct job job = sharded_job("nvme");
    struct model_spec model = equal_layers(2, 10 * BUFFER_SIZE + 1);
    struct twin twin =
        twin_open(&job, &model, adamw_recipe, 2,
                  "zero_optimization: {sub_group_size: 1e9, offload_optimizer: {buffer_count: 1},"
                  "  offload_param: {buffer_count: 1, buffer_size: 2048}}");
    /* The update stages four arrays; gathers and reductions one each. */
    CHECK_EQUAL(statistic(twin.engine, "planned_pinned_bytes"), (4 + 1 + 1) * 4 * BUFFER_SIZE);
    twin_train(&twin, 4);
    twin_close(&twin);
}

static void engines_and_jobs_with_5000_units_share_one_folder(void)
{
    /* Each process is rank 0 of a job of its own, with two engines. */
    enum { UNITS = 5000, ENGINES = 2 };
    int process = sharded_job("none").rank;
    struct job job = job_alone(SHERD_F32);
    job.stage = 3;
    job.weight_tier = "nvme";
    sherd_engine *engines[ENGINES];
    faults = (struct faults){.no_direct_io = true}; /* the drive's latency would take many seconds */
    for (int i = 0; i < ENGINES; i++) {
        engines[i] =
            make_engine(&job, make_config(&job, "zero_optimization: {offload_param: {nvme_path: '%s'}}",
                                          scratch_path("shared")));
        add_layers(engines[i], UNITS, 3);
        REQUIRE_OK(sherd_commit(engines[i]));
    }
    for (int i = 0; i < ENGINES; i++) {
        for (int unit = 0; unit < UNITS; unit++)
            hand_in(engines[i], unit, unit + UNITS * (i + ENGINES * process));
        REQUIRE_OK(sherd_step(engines[i]));
    }
    MPI_Barrier(MPI_COMM_WORLD);

    struct open_files files = files_open_in(getpid(), scratch_path("shared"));
    CHECK(files.count == ENGINES && files.exposed == 0);
    for (int i = 0; i < ENGINES; i++) {
        for (int unit = 0; unit < UNITS; unit++)
            field_is(engines[i], unit, "weights", -(unit + UNITS * (i + ENGINES * process)), 0);
        CHECK_OK(sherd_free(engines[i]));
    }
    CHECK_EQUAL(files_open_in(getpid(), scratch_path("shared")).count, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(process > 0 || rmdir(scratch_path("shared")) == 0);
    choose_way(0);
}

static void all_space_is_reserved_at_commit(void)
{
    struct job job = sharded_job("nvme");
    sherd_engine *engine = make_engine(&job, make_config(&job, WITH_ADAMW));
    add_layers(engine, 3, 100000);
    REQUIRE_OK(sherd_commit(engine));
    struct open_files files = files_open_in(getpid(), test_scratch_dir());
    CHECK_EQUAL(files.bytes, statistic(engine, "planned_nvme_bytes"));
    CHECK(files.allocated_bytes >= files.bytes && job_total(&job, files.bytes) >= 16 * 3 * 100000);
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(odd_shards_round_trip_exactly),
                                             TEST_CASE(every_fallback_gives_the_same_bits_and_one_notice),
                                             TEST_CASE(a_folder_in_memory_is_noticed),
                                             TEST_CASE(a_unit_ten_times_the_only_buffer_streams_through_it),
                                             TEST_CASE(engines_and_jobs_with_5000_units_share_one_folder),
                                             TEST_CASE(all_space_is_reserved_at_commit),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
