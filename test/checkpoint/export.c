/* Whole weights, from an engine and from a checkpoint. */
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "lib/checkpoint/weight_files.h"
#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

static void check_tensor(sherd_engine *engine, int tensor, const struct sherd_stored_tensor *stored, int type)
{
    const struct subject_tensor *expected = &subject_tensors[tensor];
    int64_t count = tensor_size(engine, tensor);
    REQUIRE(stored && stored->type == (tensor == INDICES ? SHERD_I64 : type));
    CHECK(stored->ndim == expected->ndim &&
          memcmp(stored->shape, expected->shape, (size_t)expected->ndim * sizeof(int64_t)) == 0);
    CHECK_EQUAL(stored->begin % sherd_type_size(stored->type), 0);

    double *values = make_zeros(count), *live = make_zeros(count);
    REQUIRE_OK(sherd_safetensors_read(stored, 0, count, values));
    REQUIRE_OK(
        sherd_read(engine, tensor, "weights", 0, count, tensor == INDICES ? SHERD_I64 : SHERD_F64, live));
    int wrong =
        tensor == INDICES && memcmp((char *)values, (char *)live, (size_t)count * sizeof(int64_t)) != 0;
    for (int64_t i = 0; tensor != INDICES && i < count; i++)
        wrong += element(values, type, i) != rounded_to(type, live[i]);
    CHECK_EQUAL(wrong, 0);
    free(values);
    free(live);
}

static void check_folder(sherd_engine *engine, const char *name, int type, int files)
{
    struct sherd_weight_files set;
    REQUIRE_OK(sherd_weight_files_open(&set, scratch_path(name).text, INT64_MAX));
    CHECK_EQUAL(set.file_count, files);
    for (int tensor = 0; tensor < TENSORS; tensor++)
        check_tensor(engine, tensor, sherd_weight_files_find(&set, subject_tensors[tensor].name), type);
    sherd_weight_files_close(&set);
}

/* On rank 0, for all. */
static int export_offline(sherd_engine *engine, const char *from, const char *to, int type,
                          int64_t file_bytes)
{
    sherd_checkpoint *checkpoint = NULL;
    int status = 0;
    if (statistic(engine, "rank") == 0 &&
        !(status = sherd_checkpoint_open(scratch_path(from).text, NULL, &checkpoint)))
        status = sherd_checkpoint_export(checkpoint, scratch_path(to).text, type, file_bytes);
    sherd_checkpoint_close(checkpoint);
    return sherd_agree(engine, status);
}

static void both_exports_equal_the_live_weights(void)
{
    for (struct job job = job_in(SHERD_BF16, 3); next_placement(&job);) {
        int type = job.visited % (SHERD_F16 + 1), stored = type == SHERD_WORKING ? SHERD_BF16 : type;
        /* DeepSpeed needs the key for an export at stage 3. */
        sherd_engine *engine = make_subject(
            &job,
            job.visited % 2 ? "zero_optimization: {stage3_gather_fp16_weights_on_model_save: true}" : "",
            job.visited);
        train(engine, 1);
        CHECK_OK(sherd_export_weights(engine, scratch_path("live/nested").text, type, 0));
        check_folder(engine, "live/nested", stored, 1);
        REQUIRE_OK(sherd_save(engine, scratch_path("saved").text, NULL, 0));
        CHECK_OK(export_offline(engine, "saved", "offline", type, 0));
        check_folder(engine, "offline", stored, 1);
        REQUIRE_OK(sherd_free(engine));
    }
}

static void large_weights_are_split_and_replace_what_was_there(void)
{
    struct job job = job_on(3);
    struct path dir = scratch_path("split");
    job.stage = 3;
    sherd_engine *engine = make_subject(&job, "", 1), *importer = make_subject(&job, "", 2);
    REQUIRE_OK(sherd_set_user_data(engine, SHERD_MODEL_CONFIG, "{}\n", 3));
    CHECK_OK(sherd_export_weights(importer, dir.text, SHERD_F32, 0));
    CHECK_OK(sherd_export_weights(engine, dir.text, SHERD_F32, 15000));
    check_folder(engine, "split", SHERD_F32, 3);
    CHECK(exists("split/model-00003-of-00003.safetensors") && tally_tree("split/config.json").bytes == 3);
    CHECK_OK(sherd_import_weights(importer, dir.text, NULL));
    CHECK(digest_field(importer, "weights") == digest_field(engine, "weights"));

    json_t *index = json_load_file(scratch_path("split/model.safetensors.index.json").text, 0, NULL);
    CHECK_EQUAL(json_integer_value(json_object_get(json_object_get(index, "metadata"), "total_size")),
                4 * (5003 + 6 + 1 + 1031 + 1033 + 53 * 59) + 8 * 7);
    json_decref(index);

    train(engine, 1);
    REQUIRE_OK(sherd_save(engine, scratch_path("whole").text, NULL, 0));
    CHECK_OK(export_offline(engine, "whole", "split", SHERD_F16, 8000));
    check_folder(engine, "split", SHERD_F16, 3);
    meet(&job);
    CHECK_OK(export_offline(engine, "whole", "split", SHERD_F32, 0));
    CHECK(exists("split/model.safetensors") && !exists("split/model.safetensors.index.json"));
    CHECK(!exists("split/model-00001-of-00003.safetensors"));
    REQUIRE_OK(sherd_free(engine));
    REQUIRE_OK(sherd_free(importer));
}

static void what_cannot_be_exported_is_refused(void)
{
    if (skips_below(2))
        return;
    struct job job = job_on(3);
    struct path dir = scratch_path("refused");
    static const char *const names[] = {"__metadata__", "caf\xe9"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        sherd_engine *engine = make_engine(&job, make_config(&job, " "));
        add_vector(engine, names[i], SHERD_F32, 5, 0);
        REQUIRE_OK(sherd_commit(engine));
        CHECK_FAILS(sherd_export_weights(engine, dir.text, SHERD_F32, 0), SHERD_ERR_UNSUPPORTED, "UTF-8");
        CHECK_FAILS(sherd_export_weights(engine, dir.text, SHERD_I32, 0), SHERD_ERR_ARGUMENT, "as int32");
        CHECK_OK(sherd_save(engine, scratch_path("odd").text, NULL, 0));
        CHECK_OK(sherd_load(engine, scratch_path("odd").text, NULL, 0));
        CHECK_FAILS(export_offline(engine, "odd", "refused", SHERD_F32, 0), SHERD_ERR_UNSUPPORTED, "UTF-8");
        if (job.rank == 0)
            replace_in(shard_of("odd/global_step0", 1).text, "\"pt\"", "\"np\"");
        CHECK_FAILS(export_offline(engine, "odd", "refused", SHERD_F32, 0), SHERD_ERR_FORMAT, "checksum");
        CHECK(!exists("refused"));
        REQUIRE_OK(sherd_free(engine));
    }
}

static void a_weight_that_would_overflow_is_refused(void)
{
    struct job job = job_on(3);
    struct path dir = scratch_path("narrow");
    sherd_engine *engine = make_engine(&job, make_config(&job, " "));
    add_vector(engine, "large", SHERD_F32, 5, 0);
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_init_random(engine, 0, SHERD_CONSTANT, 70000, 0));
    CHECK_FAILS(sherd_export_weights(engine, dir.text, SHERD_F16, 0), SHERD_ERR_UNSUPPORTED,
                "\"large\" has a weight that is too large");
    CHECK(!exists("narrow/model.safetensors"));
    CHECK_OK(sherd_export_weights(engine, dir.text, SHERD_BF16, 0));
    REQUIRE_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(both_exports_equal_the_live_weights),
        TEST_CASE(large_weights_are_split_and_replace_what_was_there),
        TEST_CASE(what_cannot_be_exported_is_refused),
        TEST_CASE(a_weight_that_would_overflow_is_refused),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
