/* A save that is stopped, or fails, at each of its writes, syncs, renames and deletions. */
#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"
#include "test/checkpoint/watch.h"

#define NO_CHECKPOINT UINT64_C(0)

static struct job job;
static int calls, failing_call;

static sherd_engine *make_keeper(void)
{
    job = job_in(SHERD_BF16, 2);
    job.stage = 2;
    sherd_engine *engine = make_subject(&job, "", 1);
    REQUIRE_OK(sherd_keep_checkpoints(engine, 1));
    return engine;
}

static uint64_t load_digest(sherd_engine *reader, const char *name)
{
    int status = sherd_load(reader, scratch_path(name).text, NULL, 0);
    return status == SHERD_ERR_NO_CHECKPOINT || !CHECK_OK(status) ? NO_CHECKPOINT : digest_state(reader);
}

/* One checkpoint of two shards, and "latest". */
static void check_tidy(const char *name)
{
    CHECK_EQUAL(tally_tree(name).files, 4);
    meet(&job);
}

/* ---- Stopped ---- */

/* While the rank stands still, the folder is what a kill would leave. */
static int photograph(const char *call, const char *path)
{
    (void)call, (void)path;
    copy_tree(scratch_path("live").text, named("photo-%d-%d", job.rank, calls++).text);
    return 0;
}

static void check_photographs(const char *tag, uint64_t old, uint64_t fresh)
{
    int taken[2], saw_old = 0, saw_new = 0;
    MPI_Allgather(&calls, 1, MPI_INT, taken, 1, MPI_INT, job.comm);
    sherd_engine *reader = make_keeper();
    for (int rank = 0; rank < 2; rank++) {
        for (int i = 0; i < taken[rank]; i++) {
            struct path name = named("photo-%d-%d", rank, i);
            test_context("%s", name.text);
            uint64_t found = load_digest(reader, name.text);
            CHECK(found == old || found == fresh);
            saw_old += found == old;
            saw_new += found == fresh;

            CHECK_OK(sherd_save(reader, scratch_path(name.text).text, tag, 0));
            CHECK(digest_state(reader) == load_digest(reader, name.text));
            check_tidy(name.text);
        }
    }
    CHECK(saw_old >= 10 && saw_new >= 2);
    REQUIRE_OK(sherd_free(reader));
}

static void a_stopped_save_leaves_the_old_or_the_new(void)
{
    /* The first save of all, one that retires another, and one that replaces its own tag. */
    static const char *const tags[] = {"first", "second", "second"};
    sherd_engine *engine = make_keeper();
    if (job.rank == 0)
        make_folder("live");
    uint64_t old = NO_CHECKPOINT;
    for (int i = 0; i < COUNT_OF(tags); i++) {
        train(engine, 1);
        calls = 0;
        watcher = photograph;
        CHECK_OK(sherd_save(engine, scratch_path("live").text, tags[i], 0));
        watcher = NULL;
        uint64_t fresh = digest_state(engine);
        check_photographs(tags[i], old, fresh);
        old = fresh;
    }
    REQUIRE_OK(sherd_free(engine));
}

/* ---- A power cut, which keeps only what has been synced ---- */

static json_t *unsynced; /* files and folders, as keys */

static void mark(const char *path)
{
    json_object_set_new(unsynced, path, json_null());
}

static int audit(const char *call, const char *path)
{
    char *folder = realpath(dirname(named("%s", path).text), NULL);
    if (strcmp(call, "fsync") == 0) {
        json_object_del(unsynced, path);
    } else if (strcmp(call, "write") == 0) {
        mark(path);
        if (job.rank == 0 && !strstr(path, "latest")) /* no one looks for that draft under its own name */
            mark(folder);
    } else if (strcmp(call, "rename") == 0 || strstr(path, "manifest.json")) {
        CHECK_EQUAL(json_object_size(unsynced), 0);
        mark(folder);
        calls++;
    } else if (!strstr(path, ".draft")) {
        CHECK_EQUAL(json_object_size(unsynced), 0);
    }
    free(folder);
    return 0;
}

static void all_is_synced_before_a_rename_or_deletion_relies_on_it(void)
{
    sherd_engine *engine = make_keeper();
    unsynced = json_object();
    calls = 0;
    watcher = audit;
    CHECK_OK(sherd_save(engine, scratch_path("audited").text, "first", 0));
    CHECK_OK(sherd_save(engine, scratch_path("audited").text, "second", 0));
    watcher = NULL;
    CHECK_EQUAL(json_object_size(unsynced), 0);
    CHECK_EQUAL(calls, job.rank == 0 ? 5 : 0);
    json_decref(unsynced);
    REQUIRE_OK(sherd_free(engine));
}

/* ---- Failing ---- */

static int run_out_of_space(const char *call, const char *path)
{
    (void)call, (void)path;
    return ++calls == failing_call ? ENOSPC : 0;
}

/* Returns whether the failure happened, which it does not once it is set beyond the last call. */
static bool save_with_failure(sherd_engine *engine, sherd_engine *reader, int rank, int call)
{
    struct path dir = scratch_path("full");
    test_context("call %d of rank %d", call, rank);
    REQUIRE_OK(sherd_save(reader, dir.text, "old", 0));
    uint64_t old = digest_state(reader), fresh = digest_state(engine);
    calls = 0;
    failing_call = job.rank == rank ? call : 0;
    watcher = run_out_of_space;
    int status = sherd_save(engine, dir.text, "new", 0), failed = calls >= call;
    watcher = NULL;
    MPI_Bcast(&failed, 1, MPI_INT, rank, job.comm);
    if (status)
        CHECK_FAILS(status, SHERD_ERR_IO, "saving the checkpoint \"new\" in");
    CHECK(failed || !status);
    CHECK(status || rank == 0 || !failed); /* only rank 0's cleaning up may fail without harm */

    uint64_t found = load_digest(reader, "full");
    CHECK(found == fresh || (status && found == old));
    if (status)
        CHECK_OK(sherd_load(reader, dir.text, "old", 0));
    else
        train(reader, 1);
    return failed;
}

/* Its tensor of 7 indices is in three pieces, so each rank writes three shards. */
static sherd_engine *make_split_keeper(void)
{
    sherd_engine *engine = subject_engine(&job, "");
    subject_describe(engine, subject_tensors, TENSORS, false);
    REQUIRE_OK(sherd_split_tensor(engine, INDICES, 3, (int[]){0, 1, 2}, (int64_t[]){0, 2, 5}));
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_keep_checkpoints(engine, 1));
    return engine;
}

static void a_failure_in_any_of_a_ranks_shards_keeps_the_previous_checkpoint(void)
{
    sherd_engine *reader = make_keeper(), *engine = make_split_keeper();
    int call = 1;
    while (save_with_failure(engine, reader, 1, call))
        call++;
    CHECK(call > 15);
    CHECK_EQUAL(tally_tree("full").files, 3 * 2 + 2);
    meet(&job);
    REQUIRE_OK(sherd_free(engine));
    REQUIRE_OK(sherd_free(reader));
}

static void a_failure_anywhere_keeps_the_previous_checkpoint(void)
{
    sherd_engine *engine = make_keeper(), *reader = make_keeper();
    train(engine, 1);
    for (int rank = 0; rank < 2; rank++) {
        int call = 1;
        while (save_with_failure(engine, reader, rank, call))
            call++;
        CHECK(call > 5);
    }
    check_tidy("full");
    REQUIRE_OK(sherd_free(engine));
    REQUIRE_OK(sherd_free(reader));
}

static void a_real_limit_on_space_is_reported_and_leaves_nothing(void)
{
    sherd_engine *engine = make_keeper();
    struct path dir = scratch_path("limited");
    CHECK_OK(sherd_save(engine, dir.text, NULL, 0));
    CHECK_OK(sherd_export_weights(engine, scratch_path("exported").text, SHERD_F32, 0));
    uint64_t old = digest_state(engine);
    train(engine, 1);

    struct rlimit usual;
    signal(SIGXFSZ, SIG_IGN);
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    REQUIRE(job.rank == 0 || setrlimit(RLIMIT_FSIZE, &(struct rlimit){20000, usual.rlim_max}) == 0);
    int saved = sherd_save(engine, dir.text, NULL, 0);
    struct path message = named("%s", sherd_last_error());
    int exported = sherd_export_weights(engine, scratch_path("exported").text, SHERD_F64, 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);

    CHECK(saved == SHERD_ERR_IO && strstr(message.text, "00001.safetensors") &&
          strstr(message.text, "too large"));
    CHECK_FAILS(exported, SHERD_ERR_IO, "too large");
    check_tidy("limited");
    CHECK_EQUAL(tally_tree("exported").files, 1);
    CHECK(load_digest(engine, "limited") == old);
    CHECK_OK(sherd_import_weights(engine, scratch_path("exported").text, NULL));
    CHECK(digest_state(engine) == old);
    REQUIRE_OK(sherd_free(engine));
}

static int fail_to_sync_shards(const char *call, const char *path)
{
    return job.rank == 1 && strcmp(call, "fsync") == 0 && strstr(path, ".safetensors") ? EIO : 0;
}

static void a_failure_in_the_background_is_logged_and_returned_once(void)
{
    sherd_engine *engine = make_keeper();
    struct path dir = scratch_path("behind");
    watcher = fail_to_sync_shards;
    CHECK_OK(sherd_save(engine, dir.text, NULL, SHERD_SAVE_BACKGROUND));
    while (statistic(engine, "saving") > 0)
        train(engine, 1);
    CHECK_EQUAL(logged("Input/output error"), job.rank == 0);
    CHECK_FAILS(sherd_save(engine, dir.text, NULL, 0), SHERD_ERR_IO,
                "saving the checkpoint \"global_step0\" in");
    CHECK_OK(sherd_finish_save(engine));
    CHECK_OK(sherd_save(engine, dir.text, NULL, SHERD_SAVE_BACKGROUND));
    CHECK_FAILS(sherd_free(engine), SHERD_ERR_IO, "rank 1: cannot sync");
    watcher = NULL;
    CHECK_EQUAL(tally_tree("behind").files, 0);
}

static void the_page_cache_serves_where_direct_io_is_refused(void)
{
    sherd_engine *engine = make_keeper();
    without_direct_io = true;
    CHECK_OK(sherd_save(engine, scratch_path("cached").text, NULL, 0));
    uint64_t saved = digest_state(engine);
    train(engine, 1);
    CHECK(load_digest(engine, "cached") == saved);
    without_direct_io = false;
    REQUIRE_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_stopped_save_leaves_the_old_or_the_new),
        TEST_CASE(all_is_synced_before_a_rename_or_deletion_relies_on_it),
        TEST_CASE(a_failure_in_any_of_a_ranks_shards_keeps_the_previous_checkpoint),
        TEST_CASE(a_failure_anywhere_keeps_the_previous_checkpoint),
        TEST_CASE(a_real_limit_on_space_is_reported_and_leaves_nothing),
        TEST_CASE(a_failure_in_the_background_is_logged_and_returned_once),
        TEST_CASE(the_page_cache_serves_where_direct_io_is_refused),
        {0},
    };
    /* Without threads, so that the watcher runs on this one alone. */
    return test_main(argc, argv,
                     &(struct test_program){.ranks = "2", .plain_mpi_init = true, .cases = cases});
}
