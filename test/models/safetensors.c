/* The safetensors reader and Hugging Face's index, on good and on damaged files. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/types.h"
#include "lib/checkpoint/weight_files.h"
#include "test/models/files.h"

#define TENSOR(name, dtype, shape, offsets)                                                                  \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

static const float data[] = {1, 2, 3, 4, 5, 6, 7, 8};

/* Unsorted, unaligned and padded, with a scalar, an empty tensor and a type that Sherd lacks. */
// clang-format off
static const char good_header[] = "{"
    TENSOR("matrix", "F32", "2,3", "8,32") ","
    TENSOR("empty", "BF16", "0,5", "8,8") ","
    "'__metadata__':{'format':'pt'},"
    TENSOR("scalar", "F32", "", "0,4") ","
    TENSOR("mask", "BOOL", "1,1,1,1,1,1,1,1,4", "4,8") "}   ";
// clang-format on

static int try_to_open(const char *name)
{
    struct sherd_weight_files set;
    int status = sherd_weight_files_open(&set, scratch_path(name).text, INT64_MAX);
    sherd_weight_files_close(&set);
    return status;
}

static void reads_every_legal_kind_of_tensor(void)
{
    write_safetensors("good", good_header, data, sizeof data);
    struct sherd_safetensors reader;
    REQUIRE_OK(sherd_safetensors_open(&reader, scratch_path("good").text, INT64_MAX));
    CHECK_EQUAL(reader.tensor_count, 4);
    CHECK(!sherd_safetensors_find(&reader, "__metadata__"));
    CHECK_EQUAL(sherd_safetensors_find(&reader, "scalar")->ndim, 0);
    CHECK_EQUAL(sherd_safetensors_find(&reader, "empty")->type, SHERD_BF16);

    const struct sherd_stored_tensor *matrix = sherd_safetensors_find(&reader, "matrix");
    CHECK(matrix->ndim == 2 && matrix->shape[0] == 2 && matrix->shape[1] == 3);
    float values[3] = {0};
    CHECK_OK(sherd_safetensors_read(matrix, 4, 2, values));
    CHECK(values[0] == 7 && values[1] == 8 && values[2] == 0);
    CHECK_FAILS(sherd_safetensors_read(matrix, 4, 3, values), SHERD_ERR_ARGUMENT, "range");
    CHECK_FAILS(sherd_safetensors_read(sherd_safetensors_find(&reader, "mask"), 0, 1, values),
                SHERD_ERR_ARGUMENT, "mask");
    sherd_safetensors_close(&reader);
}

static void names_what_is_wrong_with_a_header(void)
{
    static const char *const cases[][2] = {
        {"", "start with '{'"},
        {" {}", "start with '{'"},
        {"{'a':", "JSON"},
        {"{}x", "JSON"},
        {"{'\xff':1}", "JSON"},
        {"{}", "32 bytes follow"},
        {"{'a':7}", "dtype"},
        {"{'a':{'dtype':'F32'}}", "no shape"},
        {"{'__metadata__':{'step':1}}", "strings"},
        {"{" TENSOR("a", "F33", "8", "0,32") "}", "dtype"},
        {"{" TENSOR("a", "F32", "-8,-1", "0,32") "}", "impossible shape"},
        {"{" TENSOR("a", "F32", "8.0", "0,32") "}", "impossible shape"},
        {"{" TENSOR("a", "F32", "4294967296,4294967296", "0,0") "}", "impossible shape"},
        {"{" TENSOR("a", "F32", "7", "0,32") "}", "do not match"},
        {"{" TENSOR("a", "F4", "65", "0,32") "}", "do not match"},
        {"{" TENSOR("a", "F32", "8", "32,0") "}", "data_offsets"},
        {"{" TENSOR("a", "F32", "8", "-4,28") "}", "data_offsets"},
        {"{" TENSOR("a", "F32", "8", "0,32,32") "}", "data_offsets"},
        {"{" TENSOR("a", "F32", "9", "0,36") "}", "cut short"},
        {"{" TENSOR("a", "U8", "7", "9223372036854775800,9223372036854775807") "}", "cut short"},
        {"{" TENSOR("a", "F32", "7", "4,32") "}", "gap"},
        {"{" TENSOR("a", "F32", "8", "0,32") "," TENSOR("b", "F32", "1", "4,8") "}", "overlaps"},
        {"{" TENSOR("a", "F32", "4", "0,16") "," TENSOR("a", "F32", "4", "16,32") "}", "duplicate"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        test_context("%s", cases[i][0]);
        write_safetensors("bad", cases[i][0], data, sizeof data);
        CHECK_FAILS(try_to_open("bad"), SHERD_ERR_FORMAT, cases[i][1]);
        CHECK(strstr(sherd_last_error(), scratch_path("bad").text));
    }
}

static void refuses_what_is_no_safetensors_file(void)
{
    CHECK_FAILS(try_to_open("missing"), SHERD_ERR_IO, "No such file");
    write_text("text", "This is a page of text.");
    CHECK_FAILS(try_to_open("text"), SHERD_ERR_FORMAT, "declares a header");
    write_text("pointer", "version 1\noid sha256:0\nsize 5\n");
    CHECK_FAILS(try_to_open("pointer"), SHERD_ERR_FORMAT, "Git LFS");
    REQUIRE(mkfifo(scratch_path("pipe").text, 0600) == 0);
    CHECK_FAILS(try_to_open("pipe"), SHERD_ERR_IO, "not a regular file");
    make_folder("bare");
    CHECK_FAILS(try_to_open("bare"), SHERD_ERR_IO, "neither model.safetensors");
}

/* A mutant that is accepted must still be readable in full. */
static bool survives(const char *name)
{
    struct sherd_safetensors reader;
    int status = sherd_safetensors_open(&reader, scratch_path(name).text, INT64_MAX);
    CHECK(status == 0 || status == SHERD_ERR_FORMAT);
    int64_t bytes = 0;
    for (size_t i = 0; !status && i < reader.tensor_count; i++) {
        const struct sherd_stored_tensor *tensor = &reader.tensors[i];
        int64_t count = 1;
        for (int axis = 0; axis < tensor->ndim && axis < SHERD_MAX_DIMS; axis++)
            count *= tensor->shape[axis];
        char values[sizeof data];
        if (tensor->type != SHERD_ABSENT)
            CHECK_OK(sherd_safetensors_read(tensor, 0, count, values));
        bytes += tensor->end - tensor->begin;
    }
    CHECK(status || bytes == sizeof data);
    sherd_safetensors_close(&reader);
    return status == 0;
}

static void mutate(unsigned char *bytes, size_t size, uint64_t *state)
{
    static const char likely[] = "0123456789-,:[]{}\"e. /";
    for (uint64_t edits = 1 + test_random(state) % 3; edits > 0; edits--) {
        uint64_t draw = test_random(state);
        bytes[test_random(state) % size] =
            draw % 4 ? (unsigned char)likely[draw / 4 % (sizeof likely - 1)] : (unsigned char)(draw >> 8);
    }
}

static void mutants_are_refused_or_stay_in_bounds(void)
{
    write_safetensors("original", good_header, data, sizeof data);
    const size_t size = 8 + sizeof good_header - 1 + sizeof data;
    char *original = read_file(scratch_path("original").text, NULL);
    for (size_t cut = 0; cut < size; cut++) {
        write_file("mutant", original, cut);
        CHECK(!survives("mutant"));
    }

    enum { MUTANTS = 5000 };
    uint64_t state = 7;
    int survivors = 0;
    for (int trial = 0; trial < MUTANTS; trial++) {
        test_context("mutant %d", trial);
        unsigned char mutant[sizeof good_header + 8 + sizeof data];
        memcpy(mutant, original, size);
        mutate(mutant, size, &state);
        write_file("mutant", mutant, size);
        survivors += survives("mutant");
    }
    CHECK(survivors > 0 && survivors < MUTANTS / 2);
    free(original);
}

static void follows_an_index_only_inside_its_folder(void)
{
    make_folder("split");
    write_safetensors("outside", good_header, data, sizeof data);
    write_safetensors("split/one", good_header, data, sizeof data);
    write_safetensors("split/two", "{" TENSOR("matrix", "F32", "8", "0,32") "}", data, sizeof data);
    const char *index = "split/model.safetensors.index.json";

    write_json(index, "{'weight_map':{'scalar':'one','matrix':'two','empty':'one'}}");
    struct sherd_weight_files set;
    REQUIRE_OK(sherd_weight_files_open(&set, scratch_path("split").text, INT64_MAX));
    CHECK_EQUAL(set.file_count, 2);
    CHECK_EQUAL(sherd_weight_files_find(&set, "matrix")->shape[0], 8);
    CHECK(sherd_weight_files_find(&set, "empty"));
    CHECK(sherd_weight_files_find(&set, "mask") !=
          NULL); /* transformers too reads what an index leaves out */
    sherd_weight_files_close(&set);

    static const char *const cases[][2] = {
        {"{'weight_map':{'scalar':'../outside'}}", "same folder"},
        {"{'weight_map':{'scalar':'/one'}}", "same folder"},
        {"{'weight_map':{'scalar':'..'}}", "same folder"},
        {"{'weight_map':{'scalar':1}}", "same folder"},
        {"{'weight_map':{'scalar':'two'}}", "lacks tensor \"scalar\""},
        {"{'weight_map':[]}", "weight_map"},
        {"{'weight_map':", "JSON"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_json(index, cases[i][0]);
        CHECK_FAILS(try_to_open("split"), SHERD_ERR_FORMAT, cases[i][1]);
    }
    write_json(index, "{'weight_map':{'scalar':'three'}}");
    CHECK_FAILS(try_to_open("split"), SHERD_ERR_IO, "split/three");
}

static void mutant_indexes_are_refused_or_name_real_tensors(void)
{
    static const char original[] =
        "{\"metadata\":{\"total_size\":36},\"weight_map\":{\"scalar\":\"one\",\"matrix\":\"one\"}}";
    make_folder("mutants");
    write_safetensors("mutants/one", good_header, data, sizeof data);
    uint64_t state = 8;
    int survivors = 0;
    for (int trial = 0; trial < 1000; trial++) {
        test_context("mutant %d", trial);
        unsigned char mutant[sizeof original];
        memcpy(mutant, original, sizeof original);
        mutate(mutant, sizeof original - 1, &state);
        write_file("mutants/model.safetensors.index.json", mutant, sizeof original - 1);
        struct sherd_weight_files set;
        if (sherd_weight_files_open(&set, scratch_path("mutants").text, INT64_MAX) == 0)
            survivors += CHECK(set.file_count == 1 && sherd_weight_files_find(&set, "scalar"));
        sherd_weight_files_close(&set);
    }
    CHECK(survivors > 0 && survivors < 500);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(reads_every_legal_kind_of_tensor),
        TEST_CASE(names_what_is_wrong_with_a_header),
        TEST_CASE(refuses_what_is_no_safetensors_file),
        TEST_CASE(mutants_are_refused_or_stay_in_bounds),
        TEST_CASE(follows_an_index_only_inside_its_folder),
        TEST_CASE(mutant_indexes_are_refused_or_name_real_tensors),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
