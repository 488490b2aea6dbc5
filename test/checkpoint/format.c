/* The checkpoint in version-1/, which every release must read, and seeded mutations of it. Never write that
   folder again: add another for a new version. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

enum { VECTOR, TABLE, COUNTS, SHARDS = 2, HEADER_BYTES = 4096 };

static const struct subject_tensor tensors[] = {
    [VECTOR] = {"vector", 0, SHERD_WORKING, 0, 1, {1031}},
    [TABLE] = {"table: 100%", 1, SHERD_WORKING, 0, 2, {2, 3}},
    [COUNTS] = {"counts", 1, SHERD_I32, SHERD_FROZEN, 1, {3}},
};

static struct path version_1(void)
{
    return named("%s/test/checkpoint/version-1", test_source_dir());
}

static sherd_engine *make_reader(const struct job *job)
{
    sherd_engine *engine =
        make_engine(job, make_config(job, "optimizer: {type: 'Adam', params: {eps: 1e-30}},"
                                          "fp16: {loss_scale_window: 2, hysteresis: 1}"));
    subject_commit(engine, tensors, COUNT_OF(tensors), false);
    return engine;
}

/* Every field of a floating tensor was saved as (offset + index / 4096) * (tensor + 1). */
static void check_ramp(sherd_engine *engine, int tensor, const char *field, double offset)
{
    double *values = read_field(engine, tensor, field);
    int wrong = 0;
    for (int64_t i = 0; i < tensor_size(engine, tensor); i++)
        wrong += values[i] != (offset + (double)i / 4096) * (tensor + 1);
    CHECK_EQUAL(wrong, 0);
    free(values);
}

/* It has had an overflow, which halved a scale of 64, and then two updates at a rate that the caller set. */
static void check_progress(sherd_engine *engine)
{
    char text[16] = "";
    int64_t size;
    CHECK(statistic(engine, "step") == 3 && statistic(engine, "updates") == 2 &&
          statistic(engine, "skipped") == 1);
    CHECK_EQUAL(statistic(engine, "loss_scale"), 32);
    CHECK_OK(sherd_user_data(engine, "note", text, sizeof text, &size));
    CHECK(size == 7 && memcmp(text, "a\0\n%\xff\"z", 7) == 0);

    /* Adam's third update of the vector, with a gradient of zero. The table is switched off. */
    step_with(engine, 0);
    double *weights = read_field(engine, VECTOR, "weights");
    double first = 0.9 * 2 / (1 - pow(0.9, 3)), second = 0.999 * 3 / (1 - pow(0.999, 3));
    CHECK_NEAR(weights[0], 1 - 0.125 * first / sqrt(second), 1e-6);
    check_ramp(engine, TABLE, "weights", 1);
    CHECK_EQUAL(statistic(engine, "loss_scale"), 64);
    free(weights);
}

static void version_1_loads(void)
{
    for (int ranks = 1; ranks <= 3; ranks++) {
        for (struct job job = job_in(SHERD_F16, ranks); next_stage(&job);) {
            sherd_engine *engine = make_reader(&job);
            int32_t counts[3];
            REQUIRE_OK(sherd_load(engine, version_1().text, NULL, 0));
            for (int tensor = VECTOR; tensor <= TABLE; tensor++) {
                check_ramp(engine, tensor, "weights", 1);
                check_ramp(engine, tensor, "exp_avg", 2);
                check_ramp(engine, tensor, "exp_avg_sq", 3);
            }
            REQUIRE_OK(sherd_read(engine, COUNTS, "weights", 0, 3, SHERD_I32, counts));
            CHECK(counts[0] == -1 && counts[1] == 0 && counts[2] == INT32_MAX);
            check_progress(engine);
            REQUIRE_OK(sherd_free(engine));
        }
    }
}

/* ---- Mutations, with checksums that are made to fit ---- */

static const char *const pieces[] = {"",
                                     "0",
                                     "1",
                                     "7",
                                     "-1",
                                     "1031",
                                     "1e3",
                                     "9007199254740992",
                                     "9223372036854775807",
                                     ",",
                                     ":",
                                     "\"",
                                     "[",
                                     "]",
                                     "{",
                                     "}",
                                     "%",
                                     "%00",
                                     " ",
                                     "/",
                                     "[]",
                                     "null",
                                     "true",
                                     "F64",
                                     "I32",
                                     "\\u0000",
                                     "\xff"};

/* Replaces a word or a few bytes. `text` has room to grow. */
static size_t mutate(char *text, size_t size, uint64_t *random)
{
    static const char letters[] = "0123456789abcdefghijklmnopqrstuvwxyzFI";
    size_t start = test_random(random) % size, end = start + test_random(random) % 2;
    for (int tries = 0; tries < 8 && !strchr("0123456789", text[start]);
         tries++) /* most logic is about numbers */
        start = end = test_random(random) % size;
    if (test_random(random) % 2)
        end = start + strspn(text + start, letters);
    end = end < size ? end : size;
    const char *piece = pieces[test_random(random) % (test_random(random) % 2 ? 9 : COUNT_OF(pieces))];
    size_t length = strlen(piece);
    memmove(text + start + length, text + end, size - end + 1);
    for (size_t i = 0; i < length; i++)
        text[start + i] = piece[i];
    return size - (end - start) + length;
}

static void mutate_manifest(const char *folder, uint64_t *random)
{
    struct path name = named("%s/manifest.json", folder);
    char text[2 * HEADER_BYTES], *original = read_file(scratch_path(name.text).text, NULL);
    size_t size = (size_t)snprintf(text, sizeof text, "%s", original);
    for (uint64_t edits = 1 + test_random(random) % 2; edits > 0; edits--)
        size = mutate(text, size, random);
    seal_manifest(text, size);
    write_file(name.text, text, size);
    free(original);
}

static void mutate_header(const char *folder, uint64_t *random)
{
    int shard = (int)(test_random(random) % SHARDS);
    size_t size;
    char text[2 * HEADER_BYTES], *bytes = read_file(scratch_path(shard_of(folder, shard).text).text, &size);
    int length = (int)(strstr(bytes + 8, "  ") - (bytes + 8));
    size_t mutated = mutate(text, (size_t)snprintf(text, sizeof text, "%.*s", length, bytes + 8), random);
    memset(bytes + 8, ' ', HEADER_BYTES - 8);
    memcpy(bytes + 8, text, mutated);
    replace_shard(folder, shard, bytes, size);
    free(bytes);
}

/* Whatever verifies must also be exported, or be refused for a name. */
static void check_offline(const char *dir)
{
    sherd_checkpoint *checkpoint;
    if (sherd_checkpoint_open(dir, NULL, &checkpoint) == 0 && sherd_checkpoint_verify(checkpoint) == 0) {
        int status = sherd_checkpoint_export(checkpoint, named("%s-export", dir).text, SHERD_F16, 0);
        CHECK(status == 0 || status == SHERD_ERR_UNSUPPORTED);
    }
    sherd_checkpoint_close(checkpoint);
}

/* Each rank makes its own. SHERD_FUZZ_ROUNDS asks for more. */
static void fuzz(void (*mutate_folder)(const char *, uint64_t *))
{
    struct job job = job_alone(SHERD_F16);
    int rank, loaded = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *wanted = getenv("SHERD_FUZZ_ROUNDS");
    long rounds = wanted ? strtol(wanted, NULL, 10) : 200;
    uint64_t random = (uint64_t)rank;
    struct path name = named("mutant-%d", rank), dir = scratch_path(name.text);
    sherd_engine *engine = make_reader(&job);
    for (long round = 0; round < rounds; round++) {
        test_context("mutant %ld", round);
        copy_tree(version_1().text, name.text);
        mutate_folder(named("%s/global_step3", name.text).text, &random);
        check_offline(dir.text);
        int status = sherd_load(engine, dir.text, NULL, 0);
        CHECK(status == 0 || strstr(sherd_last_error(), name.text));
        loaded += status == 0;
        REQUIRE_OK(sherd_agree(engine, 0));
    }
    CHECK(loaded > 0 && loaded < rounds);
    REQUIRE_OK(sherd_free(engine));
}

static void a_mutated_manifest_is_loaded_or_explained(void)
{
    fuzz(mutate_manifest);
}

static void a_mutated_shard_header_is_loaded_or_explained(void)
{
    fuzz(mutate_header);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(version_1_loads),
        TEST_CASE(a_mutated_manifest_is_loaded_or_explained),
        TEST_CASE(a_mutated_shard_header_is_loaded_or_explained),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
