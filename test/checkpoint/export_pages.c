/* Which rank writes which page of an export, on a mock of NFS: it lacks fallocate, and each rank is a node.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

enum { MOST_FILES = 8, MOST_PAGES = 1024, SMALL = 150, LARGE = 2 };

static bool is_watching, fails_writes;
static long page;
static int writers[MOST_FILES][MOST_PAGES], writes, writes_past_the_end;

static int note_write(int fd, off_t at, size_t size)
{
    char link[64], path[PATH_SIZE] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const char *name = readlink(link, path, sizeof path - 1) > 0 ? strstr(path, ".sherd-export-") : NULL;
    struct stat facts;
    if (!name || fstat(fd, &facts) != 0)
        return 0;
    long file = strtol(name + strlen(".sherd-export-"), NULL, 10), end = at + (long)size;
    REQUIRE(file < MOST_FILES && end <= MOST_PAGES * page);
    writes += at > 0;
    writes_past_the_end += at > 0 && end > facts.st_size;
    for (long i = at / page; i * page < end; i++)
        writers[file][i] = 1;
    return fails_writes && at > 0 ? ENOSPC : 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
ssize_t __real_pwrite(int fd, const void *bytes, size_t size, off_t at);
long __real_sysconf(int name);

ssize_t __wrap_pwrite(int fd, const void *bytes, size_t size, off_t at)
{
    return is_watching && (errno = note_write(fd, at, size)) ? -1 : __real_pwrite(fd, bytes, size, at);
}

int __wrap_fallocate(int fd, int mode, off_t at, off_t size)
{
    (void)fd, (void)mode, (void)at, (void)size;
    errno = EOPNOTSUPP;
    return -1;
}

long __wrap_sysconf(int name)
{
    return name == _SC_PAGESIZE && page > __real_sysconf(name) ? page : __real_sysconf(name);
}
// NOLINTEND(bugprone-reserved-identifier)

/* The small tensors share their pages, and the large ones have whole pages on every rank. */
static sherd_engine *make_model(const struct job *job, int seed)
{
    sherd_engine *engine = make_engine(job, make_config(job, " "));
    for (int i = 0; i < SMALL + LARGE; i++)
        add_vector(engine, named("%d", i).text, SHERD_F32, i < SMALL ? 3301 + i : 200003, 0);
    REQUIRE_OK(sherd_commit(engine));
    for (int i = 0; i < SMALL + LARGE; i++)
        REQUIRE_OK(sherd_init_random(engine, i, SHERD_NORMAL, 1, seed));
    return engine;
}

static void check_writers(const struct job *job)
{
    int own = 0, shared = 0;
    for (int i = 0; i < MOST_FILES * MOST_PAGES; i++)
        own += writers[i / MOST_PAGES][i % MOST_PAGES];
    MPI_Allreduce(MPI_IN_PLACE, writers, MOST_FILES * MOST_PAGES, MPI_INT, MPI_SUM, job->comm);
    for (int i = 0; i < MOST_FILES * MOST_PAGES; i++)
        shared += writers[i / MOST_PAGES][i % MOST_PAGES] > 1;
    CHECK(own > 0);
    CHECK_EQUAL(shared, 0);
    CHECK_EQUAL(writes_past_the_end, 0);
}

static void no_page_has_two_writers(void)
{
    struct job job = job_on(3);
    for (int variant = 0; variant < 4; variant++) {
        page = variant % 2 ? 65536 : 4096;
        job.stage = variant;
        test_context("stage %d with pages of %ld bytes", job.stage, page);
        sherd_engine *engine = make_model(&job, 1), *importer = make_model(&job, 2);
        memset(writers, 0, sizeof writers);
        is_watching = true;
        CHECK_OK(
            sherd_export_weights(engine, scratch_path("out").text, SHERD_F32, variant < 2 ? 0 : 1000000));
        is_watching = false;
        check_writers(&job);
        CHECK_OK(sherd_import_weights(importer, scratch_path("out").text, NULL));
        for (int i = 0; i < SMALL + LARGE; i++) {
            double *exported = read_field(engine, i, "weights"),
                   *imported = read_field(importer, i, "weights");
            CHECK(memcmp((char *)exported, (char *)imported,
                         (size_t)tensor_size(engine, i) * sizeof(double)) == 0);
            free(exported);
            free(imported);
        }
        REQUIRE_OK(sherd_free(engine));
        REQUIRE_OK(sherd_free(importer));
    }
}

/* A rank's slice of a unit has two partial pages and the whole ones between them, which makes three writes.
 */
static void partial_pages_are_spread_over_the_ranks(void)
{
    enum { UNITS = 100 };
    struct job job = job_on(3);
    page = 4096;
    sherd_engine *engine = make_engine(&job, make_config(&job, " "));
    for (int i = 0; i < UNITS; i++)
        add_vector(engine, named("%d", i).text, SHERD_F32, 6 * 1024 + 1, 0);
    REQUIRE_OK(sherd_commit(engine));
    writes = 0;
    is_watching = true;
    CHECK_OK(sherd_export_weights(engine, scratch_path("spread").text, SHERD_F32, 0));
    is_watching = false;
    CHECK_NEAR(writes, 3 * UNITS, 0.6 * UNITS);
    REQUIRE_OK(sherd_free(engine));
}

static void a_full_disk_on_any_rank_fails_the_export_on_all(void)
{
    struct job job = job_on(3);
    page = 4096;
    sherd_engine *engine = make_model(&job, 1);
    for (int rank = 0; rank < job.ranks; rank++) {
        is_watching = fails_writes = job.rank == rank;
        CHECK_FAILS(sherd_export_weights(engine, scratch_path("full").text, SHERD_F32, 0), SHERD_ERR_IO,
                    "No space");
        CHECK_EQUAL(tally_tree("full").files, 0);
        meet(&job);
    }
    is_watching = fails_writes = false;
    CHECK_OK(sherd_export_weights(engine, scratch_path("full").text, SHERD_F32, 0));
    REQUIRE_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(no_page_has_two_writers),
        TEST_CASE(partial_pages_are_spread_over_the_ranks),
        TEST_CASE(a_full_disk_on_any_rank_fails_the_export_on_all),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
