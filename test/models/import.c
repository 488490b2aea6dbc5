/* sherd_import_weights on several ranks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sherd.h"
#include "test/models/files.h"

/* Long enough that, beside a second large tensor in its unit, ranks own different numbers of pieces. */
enum { LONG = 2500003 };

static int rank, ranks;

static sherd_engine *create_engine(const char *stage)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    sherd_config *config;
    sherd_engine *engine;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_config_set(config, "zero_optimization.stage", stage));
    REQUIRE_OK(sherd_create(MPI_COMM_WORLD, config, &engine));
    sherd_config_free(config);
    REQUIRE_OK(sherd_add_unit(engine, "all", NULL));
    return engine;
}

static void write_long_tensors(void)
{
    float *values = malloc(sizeof *values * 2 * LONG);
    if (!values)
        test_give_up();
    for (int i = 0; i < 2 * LONG; i++)
        values[i] = (float)i;
    char header[256];
    snprintf(header, sizeof header,
             "{'a':{'dtype':'F32','shape':[%d],'data_offsets':[0,%d]},"
             "'net.b':{'dtype':'F32','shape':[%d],'data_offsets':[%d,%d]}}",
             LONG, 4 * LONG, LONG, 4 * LONG, 8 * LONG);
    write_safetensors("long", header, values, sizeof *values * 2 * LONG);
    free(values);
}

static void long_tensors_arrive_whole(void)
{
    static const char *const stages[] = {"0", "3"};
    static float values[LONG];
    for (int i = 0; i < 2; i++) {
        sherd_engine *engine = create_engine(stages[i]);
        REQUIRE_OK(sherd_add_tensor(engine, 0, "a", SHERD_WORKING, 1, &(int64_t){LONG}, 0, NULL));
        REQUIRE_OK(sherd_add_tensor(engine, 0, "b", SHERD_WORKING, 1, &(int64_t){LONG}, 0, NULL));
        REQUIRE_OK(sherd_commit(engine));
        if (rank == 0)
            write_long_tensors();
        MPI_Barrier(MPI_COMM_WORLD);
        REQUIRE_OK(sherd_import_weights(engine, scratch_path("long").text, "net."));
        for (int tensor = 0; tensor < 2; tensor++) {
            REQUIRE_OK(sherd_read(engine, tensor, "weights", 0, LONG, SHERD_F32, values));
            int wrong = 0;
            for (int k = 0; k < LONG; k++)
                wrong += values[k] != (float)(tensor * LONG + k);
            CHECK_EQUAL(wrong, 0);
        }
        CHECK_OK(sherd_free(engine));
    }
}

/* The file holds bf16 (1, -2) as "pair", and then the 64-bit integer 5 under the given description. */
static int import_small(sherd_engine *engine, const char *name, const char *dtype, const char *shape)
{
    static const uint16_t data[] = {0x3f80, 0xc000, 5, 0, 0, 0};
    char header[256];
    snprintf(header, sizeof header,
             "{'pair':{'dtype':'BF16','shape':[2],'data_offsets':[0,4]},"
             "'%s':{'dtype':'%s','shape':[%s],'data_offsets':[4,12]}}",
             name, dtype, shape);
    if (rank == 0)
        write_safetensors("small", header, data, sizeof data);
    MPI_Barrier(MPI_COMM_WORLD);
    return sherd_import_weights(engine, scratch_path("small").text, NULL);
}

static void a_refused_file_changes_nothing(void)
{
    sherd_engine *engine = create_engine("3");
    REQUIRE_OK(sherd_add_tensor(engine, 0, "pair", SHERD_WORKING, 1, &(int64_t){2}, 0, NULL));
    REQUIRE_OK(sherd_add_tensor(engine, 0, "count", SHERD_I64, 0, NULL, SHERD_FROZEN, NULL));
    REQUIRE_OK(sherd_commit(engine));

    CHECK_FAILS(import_small(engine, "other", "I64", ""), SHERD_ERR_FORMAT, "no tensor \"count\"");
    CHECK_FAILS(import_small(engine, "count", "I64", "1,1"), SHERD_ERR_FORMAT, "shape [1, 1]");
    CHECK_FAILS(import_small(engine, "count", "F64", ""), SHERD_ERR_FORMAT, "dtype F64");
    CHECK_FAILS(import_small(engine, "count", "U64", ""), SHERD_ERR_FORMAT, "dtype U64");
    CHECK_FAILS(sherd_import_weights(engine, NULL, NULL), SHERD_ERR_ARGUMENT, "NULL");
    float pair[2];
    CHECK_OK(sherd_read(engine, 0, "weights", 0, 2, SHERD_F32, pair));
    CHECK(pair[0] == 0 && pair[1] == 0);

    CHECK_OK(import_small(engine, "count", "I64", ""));
    int64_t count;
    CHECK_OK(sherd_read(engine, 0, "weights", 0, 2, SHERD_F32, pair));
    CHECK_OK(sherd_read(engine, 1, "weights", 0, 1, SHERD_I64, &count));
    CHECK(pair[0] == 1 && pair[1] == -2 && count == 5);

    CHECK_FAILS(sherd_import_weights(engine, scratch_path("absent").text, NULL), SHERD_ERR_IO, "absent");
    if (ranks > 1)
        CHECK_FAILS(sherd_import_weights(engine, scratch_path(rank == 1 ? "long" : "small").text, NULL),
                    SHERD_ERR_MISMATCH, "sherd_import_weights");
    CHECK_OK(sherd_free(engine));
}

static void count_notices(void *count, int level, const char *message)
{
    *(int *)count +=
        level == SHERD_LOG_NOTICE && strstr(message, "1 tensor of") && strstr(message, "\"spare\"");
}

static void nan_is_refused_and_spare_tensors_are_mentioned(void)
{
    sherd_config *config;
    sherd_engine *engine;
    int notices = 0;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_config_set_log(config, count_notices, &notices));
    REQUIRE_OK(sherd_create(MPI_COMM_WORLD, config, &engine));
    sherd_config_free(config);
    REQUIRE_OK(sherd_add_unit(engine, "all", NULL));
    REQUIRE_OK(sherd_add_tensor(engine, 0, "pair", SHERD_WORKING, 1, &(int64_t){2}, 0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    CHECK_OK(import_small(engine, "spare", "I64", ""));
    CHECK_EQUAL(notices, rank == 0);

    if (rank == 0)
        write_safetensors("nan", "{'pair':{'dtype':'F16','shape':[2],'data_offsets':[0,4]}}",
                          (uint16_t[]){0, 0xffff}, 4);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_FAILS(sherd_import_weights(engine, scratch_path("nan").text, NULL), SHERD_ERR_FORMAT,
                "\"pair\" has Inf or NaN");
    float pair[2];
    CHECK_OK(sherd_read(engine, 0, "weights", 0, 2, SHERD_F32, pair));
    CHECK(pair[0] == 1 && pair[1] == -2);
    CHECK_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(long_tensors_arrive_whole),
        TEST_CASE(a_refused_file_changes_nothing),
        TEST_CASE(nan_is_refused_and_spare_tensors_are_mentioned),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "1 3", .cases = cases});
}
