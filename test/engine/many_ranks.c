/* What reads, writes and loads cost one rank among many: its messages, and the files that it opens. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/request_queue.h"
#include "test/checkpoint/folders.h"
#include "test/runtime/ramp.h"

enum { BLOCK = 1024, MOST_SHARDS = 1024 };

static struct {
    int messages;             /* with values, sent or received */
    int largest_agreement;    /* bytes */
    int opens, shards_opened; /* the latter counts each once */
    bool is_opened[MOST_SHARDS];
} cost;

static int failing_open; /* of a shard, from 1 */

int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    cost.messages += tag == SHERD_TAG_DIRECT;
    if (tag == SHERD_TAG_COMBINE && count > cost.largest_agreement)
        cost.largest_agreement = count;
    return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    cost.messages += tag == SHERD_TAG_DIRECT;
    return PMPI_Irecv(data, count, type, peer, tag, comm, request);
}

/* The linker's --wrap option fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier)
int __real_open(const char *path, int flags, ...);

int __wrap_open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, int) : 0;
    va_end(arguments);
    if (strstr(path, "/sherd-") && strstr(path, ".safetensors")) {
        long number = strtol(strrchr(path, '-') + 1, NULL, 10) % MOST_SHARDS;
        cost.opens++;
        cost.shards_opened += !cost.is_opened[number];
        cost.is_opened[number] = true;
        if (cost.opens == failing_open) {
            errno = EIO;
            return -1;
        }
    }
    return __real_open(path, flags, mode);
}
// NOLINTEND(bugprone-reserved-identifier)

static void start_counting(void)
{
    memset(&cost, 0, sizeof cost);
}

#define CHECK_AT_MOST(count, most) CHECK_NEAR(count, 0, most)

/* Of a binomial tree over the ranks. */
static int depth(const struct job *job)
{
    return (int)ceil(log2(job->ranks));
}

static bool skips_unless_even(void)
{
    bool is_odd = whole_job(0).ranks % 2;
    if (is_odd)
        test_skip("it needs an even number of ranks");
    return is_odd;
}

static struct job job_of_first(int ranks, int stage)
{
    struct job job = whole_job(stage);
    MPI_Comm_split(MPI_COMM_WORLD, job.rank < ranks ? 0 : MPI_UNDEFINED, 0, &job.comm);
    job.ranks = ranks;
    return job;
}

/* A chunk has room for any of the units here. */
static sherd_engine *start_engine(const struct job *job, int shard_ranks)
{
    sherd_config *config =
        make_config(job, "optimizer: {params: {momentum: 0.5}}, sherd: {threads: 1, shared_memory: false},"
                         "zero_optimization: {sub_group_size: 1e9, reduce_bucket_size: 1e9}");
    if (shard_ranks > 0)
        REQUIRE_OK(
            sherd_config_set(config, "zero_optimization.mics_shard_size", named("%d", shard_ranks).text));
    return make_engine(job, config);
}

static const struct {
    int stage, shard_ranks;
} partitions[] = {{3, 0}, {3, 2}, {0, 0}};

/* ---- Reads and writes ---- */

static double *make_ramp(int64_t count, double offset)
{
    double *values = make_zeros(count);
    for (int64_t i = 0; i < count; i++)
        values[i] = offset + (double)i;
    return values;
}

static bool is_ramp(const double *values, int64_t count, double offset)
{
    int64_t right = 0;
    while (right < count && values[right] == offset + (double)right)
        right++;
    return right == count;
}

static void a_range_that_all_name_travels_along_trees(void)
{
    if (skips_unless_even())
        return;
    for (int i = 0; i < COUNT_OF(partitions); i++) {
        struct job job = whole_job(partitions[i].stage);
        int64_t count = (int64_t)job.ranks * BLOCK - 100;
        sherd_engine *engine = start_engine(&job, partitions[i].shard_ranks);
        add_vector(engine, "A", SHERD_F32, count + 100, 0);
        REQUIRE_OK(sherd_commit(engine));
        for (int writer = 0; writer < job.ranks; writer += job.ranks - 1) {
            double *values = make_ramp(count, job.rank);
            start_counting();
            CHECK_OK(sherd_write(engine, A, "weights", 7, job.rank < writer ? 0 : count, SHERD_F64, values));
            CHECK_AT_MOST(cost.messages, depth(&job) + 2);
            for (int readers = 1; readers <= job.ranks; readers += job.ranks - 1) {
                int64_t wanted = job.ranks - job.rank <= readers ? count : 0;
                memset(values, 0, (size_t)count * sizeof *values);
                start_counting();
                CHECK_OK(sherd_read(engine, A, "weights", 7, wanted, SHERD_F64, values));
                CHECK_AT_MOST(cost.messages, 2 * depth(&job));
                CHECK(is_ramp(values, wanted, writer));
            }
            free(values);
        }
        CHECK_OK(sherd_free(engine));
    }
}

static void usual_accesses_share_no_table_of_the_ranks(void)
{
    struct job job = whole_job(3);
    int64_t total = (int64_t)job.ranks * BLOCK, first, count;
    sherd_engine *engine = start_engine(&job, 0);
    add_vector(engine, "A", SHERD_F32, total, 0);
    REQUIRE_OK(sherd_add_unit(engine, "B", NULL));
    REQUIRE_OK(sherd_add_local_tensor(engine, B, "B", SHERD_F32, 1, &total, (int64_t)job.rank * BLOCK, BLOCK,
                                      0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_owned_range(engine, A, &first, &count));
    double *values = make_ramp(total, 0);
    start_counting();
    CHECK_OK(sherd_write(engine, A, "weights", first, count, SHERD_F64, values + first));
    CHECK_OK(sherd_write_local(engine, B, "weights", SHERD_F64, values));
    CHECK_OK(sherd_read_local(engine, B, "weights", SHERD_F64, values));
    CHECK_EQUAL(cost.messages, 0);
    CHECK_OK(sherd_read(engine, A, "weights", 0, total, SHERD_F64, values));
    CHECK(is_ramp(values, total, 0));
    CHECK_AT_MOST(cost.largest_agreement, 64);
    free(values);
    CHECK_OK(sherd_free(engine));
}

/* ---- Loads ---- */

enum { UNITS = 8, PER_UNIT = 5, TENSORS = UNITS * PER_UNIT, PIECES = 3, ROWS = 3000, SPLIT = 1 };

/* Tensors of a few blocks or less, and one that is split. They are in bf16, so they have masters. They are
   dealt out to the units if `is_regrouped`, and otherwise each unit has a run of them. */
static sherd_engine *make_many_tensors(const struct job *job, int shard_ranks, bool is_regrouped)
{
    sherd_engine *engine = start_engine(job, shard_ranks);
    for (int unit = 0; unit < UNITS; unit++)
        REQUIRE_OK(sherd_add_unit(engine, named("%d", unit).text, NULL));
    for (int i = 0; i < TENSORS; i++) {
        int unit = is_regrouped && i != SPLIT ? i % 3 : i / PER_UNIT;
        int64_t shape[] = {i == SPLIT ? ROWS : 1 + i * 211 % 500, i == SPLIT ? 20 : 1 + i % 2 * 30};
        REQUIRE_OK(sherd_add_tensor(engine, unit, named("%d", i).text, SHERD_BF16, 2, shape, 0, NULL));
    }
    REQUIRE_OK(sherd_split_tensor(engine, SPLIT, PIECES, (int[]){0, 3, 5}, (int64_t[]){0, 1000, 2000}));
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

static void save_ramps(const struct job *job, const char *dir)
{
    sherd_engine *engine = make_many_tensors(job, 0, false);
    for (int i = 0; i < TENSORS; i++) {
        int64_t first, count;
        double *values = make_ramp(tensor_size(engine, i), i);
        REQUIRE_OK(i == SPLIT ? 0 : sherd_owned_range(engine, i, &first, &count));
        first = i == SPLIT ? 0 : first;
        count = i == SPLIT ? tensor_size(engine, i) : count;
        REQUIRE_OK(sherd_write(engine, i, i % 2 ? "weights" : "momentum_buffer", first, count, SHERD_F64,
                               values + first));
        free(values);
    }
    REQUIRE_OK(sherd_save(engine, dir, NULL, 0));
    REQUIRE_OK(sherd_free(engine));
}

/* `share` is how many of the saving ranks' shards a loading rank's slices can reach into. The rank may also
   look at the next. */
static void check_load(const struct job *job, int shard_ranks, const char *dir, int share, bool is_regrouped)
{
    sherd_engine *engine = make_many_tensors(job, shard_ranks, is_regrouped);
    start_counting();
    CHECK_OK(sherd_load(engine, dir, NULL, 0));
    CHECK_AT_MOST(cost.shards_opened, PIECES * (share + 1));
    CHECK_AT_MOST(cost.opens, PIECES * share * 6);
    for (int i = SPLIT; i < TENSORS; i += is_regrouped ? 3 : 9) {
        double *values = read_field(engine, i, i % 2 ? "weights" : "momentum_buffer");
        CHECK(is_ramp(values, tensor_size(engine, i), i));
        free(values);
    }
    CHECK_OK(sherd_free(engine));
}

static void a_load_opens_only_a_ranks_share_of_the_shards(void)
{
    if (skips_unless_even())
        return;
    struct job all = whole_job(3), half = job_of_first(all.ranks / 2, 3);
    struct path by_all = scratch_path("all"), by_half = scratch_path("half");
    save_ramps(&all, by_all.text);
    for (int i = 0; i < COUNT_OF(partitions); i++) {
        struct job job = whole_job(partitions[i].stage);
        check_load(&job, partitions[i].shard_ranks, by_all.text, 1, false);
    }
    if (half.comm != MPI_COMM_NULL) {
        check_load(&half, 0, by_all.text, 2, false);
        save_ramps(&half, by_half.text);
        MPI_Comm_free(&half.comm);
    }
    check_load(&all, 0, by_half.text, 1, false);
}

static void so_does_a_load_into_other_units(void)
{
    if (skips_unless_even())
        return;
    struct job all = whole_job(3), half = job_of_first(all.ranks / 2, 3);
    struct path by_all = scratch_path("other-all"), by_half = scratch_path("other-half");
    save_ramps(&all, by_all.text);
    check_load(&all, 0, by_all.text, 1, true);
    if (half.comm != MPI_COMM_NULL) {
        check_load(&half, 0, by_all.text, 2, true);
        save_ramps(&half, by_half.text);
        MPI_Comm_free(&half.comm);
    }
    check_load(&all, 2, by_half.text, 1, true);
}

/* All but the later pieces lie in the first shards, one for each rank. */
static void a_load_without_the_split_spreads_the_large_shards(void)
{
    struct job job = whole_job(3);
    struct path dir = scratch_path("split");
    save_ramps(&job, dir.text);
    sherd_engine *engine = start_engine(&job, 0);
    REQUIRE_OK(sherd_add_unit(engine, "whole", NULL));
    REQUIRE_OK(
        sherd_add_tensor(engine, 0, named("%d", SPLIT).text, SHERD_BF16, 2, (int64_t[]){ROWS, 20}, 0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    start_counting();
    CHECK_OK(sherd_load(engine, dir.text, NULL, SHERD_LOAD_WEIGHTS_ONLY));
    int large = 0;
    for (int shard = 0; shard < job.ranks; shard++)
        large += cost.is_opened[shard];
    CHECK_AT_MOST(large, 2);
    double *values = read_field(engine, 0, "weights");
    CHECK(is_ramp(values, tensor_size(engine, 0), SPLIT));
    free(values);
    CHECK_OK(sherd_free(engine));
}

/* The last of a rank's opens are for others, who are waiting for its replies. */
static void any_open_that_fails_fails_that_load_on_all_ranks(void)
{
    struct job job = job_of_first(2, 3);
    if (job.comm == MPI_COMM_NULL)
        return;
    struct path dir = scratch_path("failing");
    save_ramps(&job, dir.text);
    for (int number = 1, struck = true; struck; number++) {
        sherd_engine *engine = make_many_tensors(&job, 0, true);
        start_counting();
        failing_open = job.rank == 0 ? number : 0;
        int status = sherd_load(engine, dir.text, NULL, 0);
        failing_open = 0;
        struck = cost.opens >= number;
        MPI_Bcast(&struck, 1, MPI_INT, 0, job.comm);
        if (struck)
            CHECK_FAILS(status, SHERD_ERR_IO, "rank 0: cannot open");
        else
            CHECK(status == 0 && number > PIECES);
        sherd_free(engine);
    }
    MPI_Comm_free(&job.comm);
}

/* Field 0 is split alike in both engines. Of field 1, the loader's rank 0 has all but one element a rank. */
static sherd_engine *make_fields(const struct job *job, bool is_lopsided)
{
    sherd_engine *engine = start_engine(job, 0);
    int64_t total = (int64_t)job->ranks * BLOCK;
    REQUIRE_OK(sherd_add_unit(engine, "mesh", NULL));
    for (int i = 0; i < 2; i++) {
        int64_t first = (int64_t)(job->ranks - 1 - job->rank) * BLOCK, count = BLOCK;
        if (i == 1 && is_lopsided) {
            first = job->rank > 0 ? total - job->rank : 0;
            count = job->rank > 0 ? 1 : total - job->ranks + 1;
        }
        REQUIRE_OK(sherd_add_local_tensor(engine, 0, named("%d", i).text, SHERD_F32, 1, &total, first, count,
                                          0, NULL));
    }
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

static void so_does_a_load_into_other_local_ranges(void)
{
    struct job job = whole_job(3);
    int64_t total = (int64_t)job.ranks * BLOCK;
    sherd_engine *saver = make_fields(&job, false), *loader = make_fields(&job, true);
    double *ramp = make_ramp(total + 1, 0);
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(sherd_write(saver, i, "momentum_buffer", 0, total, SHERD_F64, ramp + i));
    REQUIRE_OK(sherd_save(saver, scratch_path("fields").text, NULL, 0));
    start_counting();
    CHECK_OK(sherd_load(loader, scratch_path("fields").text, NULL, 0));
    CHECK_AT_MOST(cost.shards_opened, 2);
    for (int i = 0; i < 2; i++) {
        double *values = read_field(loader, i, "momentum_buffer");
        CHECK(is_ramp(values, total, i));
        free(values);
    }
    free(ramp);
    CHECK_OK(sherd_free(saver));
    CHECK_OK(sherd_free(loader));
}

/* ---- Memory ---- */

static double bytes_for_fields(int ranks, int fields)
{
    struct job job = job_alone(SHERD_F32);
    sherd_config *config = make_config(&job, "{}");
    sherd_engine *engine;
    REQUIRE_OK(sherd_create_dry(config, 0, ranks, ranks, &engine));
    sherd_config_free(config);
    REQUIRE_OK(sherd_add_unit(engine, "mesh", NULL));
    for (int i = 0; i < fields; i++)
        REQUIRE_OK(sherd_add_local_box(engine, 0, named("%d", i).text, SHERD_F32, 2, (int64_t[]){2, ranks},
                                       (int64_t[]){0, 0}, (int64_t[]){2, 1}, 0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    double bytes = statistic(engine, "planned_host_bytes");
    CHECK_OK(sherd_free(engine));
    return bytes;
}

static void a_further_local_tensor_costs_nothing_for_each_rank(void)
{
    enum { RANKS = 8192, FIELDS = 100 };
    double growth = bytes_for_fields(RANKS, 1 + FIELDS) - bytes_for_fields(RANKS, 1);
    CHECK_AT_MOST(growth / FIELDS / RANKS, 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(a_range_that_all_name_travels_along_trees),
                                             TEST_CASE(usual_accesses_share_no_table_of_the_ranks),
                                             TEST_CASE(a_load_opens_only_a_ranks_share_of_the_shards),
                                             TEST_CASE(so_does_a_load_into_other_units),
                                             TEST_CASE(a_load_without_the_split_spreads_the_large_shards),
                                             TEST_CASE(any_open_that_fails_fails_that_load_on_all_ranks),
                                             TEST_CASE(so_does_a_load_into_other_local_ranges),
                                             TEST_CASE(a_further_local_tensor_costs_nothing_for_each_rank),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "12", .cases = cases});
}
