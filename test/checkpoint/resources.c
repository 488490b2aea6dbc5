/* What saving costs in memory, descriptors and disk, and what it may delete. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true /* which holds on to freed memory */
#else
#define SANITIZED false
#endif

static int open_descriptors(void)
{
    int count = 0;
    DIR *listing = opendir("/proc/self/fd");
    while (listing && readdir(listing))
        count++;
    REQUIRE(listing && closedir(listing) == 0);
    return count;
}

static void two_hundred_saves_keeping_two_stay_flat(void)
{
    struct job job = job_on(2);
    struct path dir = scratch_path("rotated");
    job.stage = 1;
    sherd_engine *engine = make_pair(&job, "");
    REQUIRE_OK(sherd_keep_checkpoints(engine, 2));
    struct tally early = {0};
    double descriptors = 0, memory = 0;
    for (int step = 1; step <= 200; step++) {
        step_with(engine, 1);
        CHECK_OK(sherd_save(engine, dir.text, NULL, step % 2 ? SHERD_SAVE_BACKGROUND : 0));
        if (step % 10 == 0)
            CHECK_OK(sherd_load(engine, dir.text, NULL, 0));
        if (step == 10) {
            early = tally_tree("rotated");
            descriptors = open_descriptors();
            memory = statistic(engine, "host_bytes");
        }
    }
    struct tally late = tally_tree("rotated");
    CHECK(late.files == 7 && late.folders == 3 && late.bytes < early.bytes + 100);
    CHECK(exists("rotated/global_step199") && exists("rotated/global_step200"));
    CHECK_EQUAL(open_descriptors(), descriptors);
    CHECK_EQUAL(statistic(engine, "host_bytes"), memory);
    field_is(engine, A, "weights", -200, 0);
    REQUIRE_OK(sherd_free(engine));
}

static void only_what_sherd_wrote_is_deleted(void)
{
    struct job job = job_on(2);
    struct path dir = scratch_path("shared");
    sherd_engine *engine = make_pair(&job, "");
    CHECK_OK(sherd_save(engine, scratch_path("elsewhere").text, "linked", 0));
    CHECK_OK(sherd_save(engine, dir.text, "annotated", 0));
    CHECK_OK(sherd_save(engine, dir.text, "newer", 0));
    if (job.rank == 0) {
        write_text("shared/annotated/notes.txt", "mine");
        write_text("shared/annotated/sherd-notes.safetensors", "mine");
        edit_manifest("shared/newer", "\"version\": 1", "\"version\": 2");
        make_folder("shared/global_step1");
        make_folder("shared/theirs");
        write_text("shared/theirs/manifest.json", "{}");
        REQUIRE(symlink("../elsewhere/linked", scratch_path("shared/link").text) == 0);
    }
    REQUIRE_OK(sherd_keep_checkpoints(engine, 1));
    CHECK_FAILS(sherd_save(engine, dir.text, "theirs", 0), SHERD_ERR_IO, "manifest.json is not Sherd's");
    CHECK_OK(sherd_save(engine, dir.text, "last", 0));

    CHECK(tally_tree("shared/annotated").files == 2 && exists("shared/annotated/notes.txt"));
    CHECK(tally_tree("shared/newer").files == 3 && tally_tree("elsewhere/linked").files == 3);
    CHECK(exists("shared/global_step1") && tally_tree("shared/theirs").bytes == 2 && exists("shared/link"));
    REQUIRE_OK(sherd_free(engine));
}

static void the_newest_saves_are_kept_whatever_their_steps(void)
{
    struct job job = job_on(2);
    struct path dir = scratch_path("rewound");
    sherd_engine *engine = make_pair(&job, "");
    for (int step = 1; step <= 3; step++) {
        step_with(engine, 1);
        CHECK_OK(sherd_save(engine, dir.text, NULL, 0));
    }
    CHECK_OK(sherd_load(engine, dir.text, "global_step1", 0));
    REQUIRE_OK(sherd_keep_checkpoints(engine, 2));
    CHECK_OK(sherd_save(engine, dir.text, NULL, 0));
    CHECK(exists("rewound/global_step1") && !exists("rewound/global_step2") &&
          exists("rewound/global_step3"));
    meet(&job);
    if (job.rank == 0)
        remove_tree("rewound/latest");
    step_with(engine, 1);
    CHECK_OK(sherd_load(engine, dir.text, NULL, 0));
    CHECK_EQUAL(statistic(engine, "step"), 1);
    REQUIRE_OK(sherd_free(engine));
}

static double resident_bytes(const char *key)
{
    char line[256];
    double bytes = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = 1024 * strtod(line + strlen(key), NULL);
    REQUIRE(file && fclose(file) == 0);
    return bytes;
}

static void a_model_larger_than_the_budget_is_saved_loaded_and_exported(void)
{
    enum { UNITS = 48, COUNT = 131071, BUDGET = 20 << 20, WEIGHT_BYTES = 4 * UNITS * COUNT };
    struct job job = job_on(2);
    struct path dir = scratch_path("large");
    job.stage = 3;
    job.optimizer_tier = job.weight_tier = "nvme";
    sherd_engine *engine = make_engine(
        &job, make_config(&job,
                          "optimizer: {params: {momentum: 0.5}}, sherd: {host_memory: %d, threads: 1},"
                          "aio: {block_size: 1048576}, zero_optimization: {sub_group_size: 65536}",
                          BUDGET));
    for (int i = 0; i < UNITS; i++)
        add_vector(engine, named("%d", i).text, SHERD_F32, COUNT, 0);
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_init_random(engine, UNITS - 1, SHERD_CONSTANT, 5, 0));
    double resident = resident_bytes("VmHWM:");

    CHECK_OK(sherd_save(engine, dir.text, NULL, 0));
    REQUIRE_OK(sherd_init_random(engine, UNITS - 1, SHERD_CONSTANT, 6, 0));
    CHECK_OK(sherd_load(engine, dir.text, NULL, 0));
    CHECK_OK(sherd_export_weights(engine, scratch_path("large-export").text, SHERD_F32, 0));
    CHECK((int)WEIGHT_BYTES > (int)BUDGET && statistic(engine, "host_bytes_peak") <= BUDGET / 2.0);
    CHECK(statistic(engine, "host_bytes_peak") <= statistic(engine, "planned_host_bytes"));
    if (!SANITIZED)
        CHECK_NEAR(resident_bytes("VmHWM:"), resident, statistic(engine, "planned_host_bytes"));
    CHECK_NEAR(tally_tree(shard_of("large/global_step0", job.rank).text).bytes, WEIGHT_BYTES,
               WEIGHT_BYTES / 100.0);
    CHECK_NEAR(tally_tree("large-export").bytes, WEIGHT_BYTES, 8192);
    field_is(engine, UNITS - 1, "weights", 5, 0);
    REQUIRE_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_model_larger_than_the_budget_is_saved_loaded_and_exported),
        TEST_CASE(two_hundred_saves_keeping_two_stay_flat),
        TEST_CASE(only_what_sherd_wrote_is_deleted),
        TEST_CASE(the_newest_saves_are_kept_whatever_their_steps),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
