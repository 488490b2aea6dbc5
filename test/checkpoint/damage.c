/* Each way in which a checkpoint can be wrong gets its own message on every rank, and changes nothing. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

#define VICTIM "copy/global_step2"

static struct job job;

/* An engine that has moved on since it saved steps 1 and 2 in "good". */
static sherd_engine *make_veteran(void)
{
    job = job_in(SHERD_F16, 3);
    job.stage = 3;
    sherd_engine *engine = make_subject(&job, "", 1);
    for (int step = 1; step <= 2; step++) {
        train(engine, 1);
        REQUIRE_OK(sherd_save(engine, scratch_path("good").text, NULL, 0));
    }
    train(engine, 1);
    return engine;
}

static void check_refused(sherd_engine *engine, const char *name, const char *tag, int status,
                          const char *words)
{
    uint64_t before = digest_state(engine);
    CHECK_FAILS(sherd_load(engine, scratch_path(name).text, tag, 0), status, words);
    CHECK(digest_state(engine) == before);
}

static void flip_last_byte(const char *name)
{
    size_t size;
    char *bytes = read_file(scratch_path(name).text, &size);
    bytes[size - 1] ^= 1;
    write_file(name, bytes, size);
    free(bytes);
}

static void copy_file(const char *from, const char *to)
{
    copy_tree(scratch_path(from).text, to);
}

/* Keeps the checksums valid, as a faulty writer would. */
static void edit_header(int shard, const char *old, const char *replacement)
{
    size_t size;
    copy_file(shard_of(VICTIM, shard).text, "edited");
    replace_in("edited", old, replacement);
    char *bytes = read_file(scratch_path("edited").text, &size);
    replace_shard(VICTIM, shard, bytes, size);
    free(bytes);
}

enum harm {
    FLIPPED_SHARD,
    SHORT_SHARD,
    LONG_SHARD,
    MISSING_SHARD,
    SHARD_OF_ANOTHER_STEP,
    SHARD_OF_ANOTHER_RANK,
    PIPE_FOR_SHARD,
    MISSING_ENTRY,
    GAP,
    OVERLAP,
    FLIPPED_MANIFEST,
    MISSING_MANIFEST,
    NEWER_FORMAT,
    WRONG_SHAPE,
    WRONG_TYPE,
    MISSING_TENSOR,
    LATEST_LEADS_OUT,
    HARMS
};

static const struct {
    int status;
    const char *words;
} verdicts[HARMS] = {
    [FLIPPED_SHARD] = {SHERD_ERR_FORMAT, "00002.safetensors is damaged: it does not match its checksum"},
    [SHORT_SHARD] = {SHERD_ERR_FORMAT, "00002.safetensors is cut short"},
    [LONG_SHARD] = {SHERD_ERR_FORMAT, "00002.safetensors is too long"},
    [MISSING_SHARD] = {SHERD_ERR_FORMAT, "00002.safetensors is missing"},
    [SHARD_OF_ANOTHER_STEP] = {SHERD_ERR_FORMAT, "00002.safetensors belongs to another checkpoint"},
    [SHARD_OF_ANOTHER_RANK] = {SHERD_ERR_FORMAT, "00002.safetensors belongs to another rank"},
    [PIPE_FOR_SHARD] = {SHERD_ERR_IO, "00002.safetensors is not a regular file"},
    [MISSING_ENTRY] = {SHERD_ERR_FORMAT, "lacks its range of the exp_avg of tensor \"prime\""},
    [GAP] = {SHERD_ERR_FORMAT, "no shard has element 0 of tensor \"scalar\""},
    [OVERLAP] = {SHERD_ERR_FORMAT, "overlaps another shard's"},
    [FLIPPED_MANIFEST] = {SHERD_ERR_FORMAT, "manifest.json is damaged: it does not match its checksum"},
    [MISSING_MANIFEST] = {SHERD_ERR_FORMAT, "\"global_step2\", which has no manifest.json"},
    [NEWER_FORMAT] = {SHERD_ERR_UNSUPPORTED, "format version 2, which needs a newer Sherd"},
    [WRONG_SHAPE] = {SHERD_ERR_FORMAT, "\"long\" has shape [59, 53], but the model's is [53, 59]"},
    [WRONG_TYPE] = {SHERD_ERR_FORMAT, "\"indices\" has dtype F64, which does not convert to int64"},
    [MISSING_TENSOR] = {SHERD_ERR_FORMAT, "has no tensor \"prime\""},
    [LATEST_LEADS_OUT] = {SHERD_ERR_FORMAT, "latest is damaged: it does not hold a tag"},
};

static void harm_shard(enum harm harm)
{
    struct path shard = shard_of(VICTIM, 2), path = scratch_path(shard.text);
    int64_t size = tally_tree(shard.text).bytes;
    if (harm == FLIPPED_SHARD)
        flip_last_byte(shard.text);
    else if (harm == SHORT_SHARD || harm == LONG_SHARD)
        REQUIRE(truncate(path.text, harm == SHORT_SHARD ? size - 1 : size + 1) == 0);
    else if (harm == SHARD_OF_ANOTHER_STEP)
        copy_file(shard_of("copy/global_step1", 2).text, shard.text);
    else if (harm == SHARD_OF_ANOTHER_RANK)
        copy_file(shard_of(VICTIM, 1).text, shard.text);
    else
        REQUIRE(unlink(path.text) == 0 && (harm == MISSING_SHARD || mkfifo(path.text, 0600) == 0));
}

static void do_harm(enum harm harm)
{
    copy_tree(scratch_path("good").text, "copy");
    switch (harm) {
    case MISSING_ENTRY:
        edit_header(0, "exp_avg:prime", "exp_avg:crime");
        break;
    case GAP:
        edit_header(2, " 0:1 ", " 1:1 ");
        break;
    case OVERLAP:
        edit_header(0, "\"0:2048 ", "\"1:2049 ");
        break;
    case FLIPPED_MANIFEST:
        replace_in(VICTIM "/manifest.json", "\"step\": 2", "\"step\": 3");
        break;
    case MISSING_MANIFEST:
        remove_tree(VICTIM "/manifest.json");
        break;
    case NEWER_FORMAT:
        edit_manifest(VICTIM, "\"version\": 1,\n \"id\"", "\"version\": 2,\n \"renamed\"");
        break;
    case WRONG_SHAPE:
        edit_manifest(VICTIM, "[53, 59]", "[59, 53]");
        break;
    case WRONG_TYPE:
        edit_manifest(VICTIM, "I64", "F64");
        break;
    case MISSING_TENSOR:
        edit_manifest(VICTIM, "prime", "crime");
        break;
    case LATEST_LEADS_OUT:
        write_text("copy/latest", "../good/global_step2");
        break;
    default:
        harm_shard(harm);
    }
}

static int verify(const char *name)
{
    sherd_checkpoint *checkpoint;
    int status = sherd_checkpoint_open(scratch_path(name).text, NULL, &checkpoint);
    if (!status)
        status = sherd_checkpoint_verify(checkpoint);
    sherd_checkpoint_close(checkpoint);
    return status;
}

static void each_harm_is_named_and_changes_nothing(void)
{
    sherd_engine *engine = make_veteran();
    for (enum harm harm = 0; harm < HARMS; harm++) {
        test_context("harm %d", harm);
        meet(&job);
        if (job.rank == 0)
            do_harm(harm);
        meet(&job);
        check_refused(engine, "copy", NULL, verdicts[harm].status, verdicts[harm].words);
        if (harm < WRONG_SHAPE) /* the others take a model to see */
            CHECK_FAILS(verify("copy"), verdicts[harm].status, verdicts[harm].words);
    }
    CHECK_OK(sherd_load(engine, scratch_path("copy").text, "global_step1", 0));
    CHECK_EQUAL(statistic(engine, "step"), 1);
    REQUIRE_OK(sherd_free(engine));
}

/* The ranks that load are fewer than the shards, and the damage is in state that they would not read. */
static void every_shard_is_verified_whoever_loads(void)
{
    REQUIRE_OK(sherd_free(make_veteran()));
    if (job.rank == 0)
        do_harm(FLIPPED_SHARD);
    meet(&job);
    struct job pair = job_in(SHERD_F16, 2);
    if (pair.comm == MPI_COMM_NULL)
        return;
    sherd_engine *engine = make_subject(&pair, "", 1);
    CHECK_FAILS(sherd_load(engine, scratch_path("copy").text, NULL, SHERD_LOAD_WEIGHTS_ONLY),
                SHERD_ERR_FORMAT, verdicts[FLIPPED_SHARD].words);
    REQUIRE_OK(sherd_free(engine));
}

static void a_local_tensors_ranges_must_be_those_of_the_shards(void)
{
    static const struct {
        const char *old, *replacement, *words;
    } edits[] = {
        {"[0, 2], [2, 4]", "[2, 4], [0, 2]", "its ranges of local tensors are not the manifest's"},
        {"[0, 2], [2, 4]", "[0, 3], [2, 4]", "\"ranges\" is missing or invalid"},
        {"[0, 2], [2, 4]", "[0, 4]", "\"ranges\" is missing or invalid"},
        {"[0, 3], [3, 6]", "[0, 3], [3, 6], [6, 6]", "\"ranges\" is missing or invalid"},
        {"\"shards\": [", "\"shards\": [{\"bytes\": 1, \"checksum\": \"0000000000000000\"},",
         "\"ranges\" is missing or invalid"},
    };
    struct job all = job_on(3);
    sherd_engine *engine = make_engine(&all, make_config(&all, " "));
    REQUIRE_OK(sherd_add_unit(engine, "mesh", NULL));
    for (int64_t each = 2; each <= 3; each++)
        REQUIRE_OK(sherd_add_local_tensor(engine, 0, named("%d", (int)each).text, SHERD_F32, 1,
                                          &(int64_t){each * all.ranks}, each * all.rank, each, 0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    for (int i = 0; i < COUNT_OF(edits); i++) {
        REQUIRE_OK(sherd_save(engine, scratch_path("local").text, named("%d", i).text, 0));
        if (all.rank == 0)
            edit_manifest(named("local/%d", i).text, edits[i].old, edits[i].replacement);
        meet(&all);
        CHECK_FAILS(sherd_load(engine, scratch_path("local").text, NULL, 0), SHERD_ERR_FORMAT,
                    edits[i].words);
    }
    REQUIRE_OK(sherd_free(engine));
}

static void no_checkpoint_yet_is_not_an_unknown_tag(void)
{
    sherd_engine *engine = make_veteran();
    if (job.rank == 0)
        make_folder("empty");
    meet(&job);
    check_refused(engine, "empty", NULL, SHERD_ERR_NO_CHECKPOINT, "there is no checkpoint in");
    check_refused(engine, "absent", "", SHERD_ERR_NO_CHECKPOINT, "absent, which does not exist");
    check_refused(engine, "good", "global_step7", SHERD_ERR_ARGUMENT,
                  "no checkpoint with the tag \"global_step7\"");
    check_refused(engine, "good/latest", NULL, SHERD_ERR_IO, "Not a directory");
    REQUIRE_OK(sherd_free(engine));
}

static void a_tag_cannot_lead_out_of_the_folder(void)
{
    static const char *const tags[] = {"..",  ".",      "../out",        "/out",
                                       "a/b", "latest", "manifest.json", "two\nlines"};
    sherd_engine *engine = make_veteran();
    struct tally before = tally_tree("good");
    for (int i = 0; i < COUNT_OF(tags); i++) {
        CHECK_FAILS(sherd_save(engine, scratch_path("good").text, tags[i], 0), SHERD_ERR_ARGUMENT,
                    "cannot be a tag");
        check_refused(engine, "good", tags[i], SHERD_ERR_ARGUMENT, "cannot be a tag");
    }
    CHECK(tally_tree("good").files == before.files && !exists("out"));

    meet(&job);
    if (job.rank == 0) {
        make_folder("outside");
        REQUIRE(symlink("../outside", scratch_path("good/link").text) == 0);
    }
    CHECK_FAILS(sherd_save(engine, scratch_path("good").text, "link", 0), SHERD_ERR_IO, "it is a link");
    CHECK_EQUAL(tally_tree("outside").files, 0);
    REQUIRE_OK(sherd_free(engine));
}

static void ranks_that_see_different_folders_are_told(void)
{
    sherd_engine *engine = make_veteran();
    const char *own = job.rank == 1 ? "other" : "good";
    REQUIRE_OK(sherd_save(engine, scratch_path("other").text, "global_step2", 0));
    check_refused(engine, own, NULL, SHERD_ERR_IO, "rank 1: all ranks must see the same folder");
    CHECK_FAILS(sherd_save(engine, scratch_path(own).text, NULL, 0), SHERD_ERR_IO,
                "must see the same folder");
    CHECK_FAILS(sherd_export_weights(engine, scratch_path(own).text, SHERD_F32, 0), SHERD_ERR_IO,
                "all ranks must see");
    CHECK(!exists("good/global_step3") && !exists("good/.sherd-export-00001.draft"));
    REQUIRE_OK(sherd_free(engine));
}

static void a_save_on_one_rank_alone_is_a_mismatch(void)
{
    sherd_engine *engine = make_veteran();
    int status = job.rank == 0 ? sherd_save(engine, scratch_path("alone").text, NULL, 0) : sherd_step(engine);
    CHECK_FAILS(status ? status : sherd_agree(engine, 0), SHERD_ERR_MISMATCH, "sherd_save");
    REQUIRE_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(each_harm_is_named_and_changes_nothing),
        TEST_CASE(every_shard_is_verified_whoever_loads),
        TEST_CASE(a_local_tensors_ranges_must_be_those_of_the_shards),
        TEST_CASE(no_checkpoint_yet_is_not_an_unknown_tag),
        TEST_CASE(a_tag_cannot_lead_out_of_the_folder),
        TEST_CASE(ranks_that_see_different_folders_are_told),
        TEST_CASE(a_save_on_one_rank_alone_is_a_mismatch),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
