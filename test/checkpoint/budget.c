/* Many tensors, large user data and large headers, measured by the process's resident memory. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true /* which holds on to freed memory */
#else
#define SANITIZED false
#endif

enum { MIB = 1 << 20 };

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

/* Makes the kernel forget the peak so far, and returns what is resident. */
static double start_measuring(void)
{
    malloc_trim(0);
    FILE *file = fopen("/proc/self/clear_refs", "w");
    REQUIRE(file && fputs("5", file) >= 0 && fclose(file) == 0);
    return resident_bytes("VmRSS:");
}

static void check_growth(double start, double most)
{
    if (!SANITIZED)
        CHECK_NEAR(resident_bytes("VmHWM:"), start, most);
}

static sherd_engine *engine_within(const struct job *job, const char *budget)
{
    sherd_config *config = make_bare_config();
    sherd_engine *engine;
    REQUIRE_OK(sherd_config_set(config, "zero_optimization.stage", "3"));
    REQUIRE_OK(sherd_config_set(config, "sherd.host_memory", budget));
    REQUIRE_OK(sherd_config_set(config, "zero_optimization.offload_optimizer.nvme_path", test_scratch_dir()));
    REQUIRE_OK(sherd_create(job->comm, config, &engine));
    sherd_config_free(config);
    return engine;
}

enum { MANY = 50000, PER_UNIT = 100 };

static void add_many_tensors(sherd_engine *engine)
{
    for (int i = 0; i < MANY; i++) {
        REQUIRE_OK(i % PER_UNIT ? 0 : sherd_add_unit(engine, named("%d", i).text, NULL));
        REQUIRE_OK(sherd_add_tensor(engine, i / PER_UNIT, named("model.layers.%d.weight", i).text, SHERD_F32,
                                    1, &(int64_t){256}, 0, NULL));
    }
}

static void fifty_thousand_tensors_stay_within_96_mib(void)
{
    struct job job = job_on(2);
    double start = start_measuring();
    sherd_engine *engine = engine_within(&job, "96MiB");
    add_many_tensors(engine);
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_init_random(engine, MANY - 1, SHERD_CONSTANT, 5, 0));
    CHECK_OK(sherd_save(engine, scratch_path("many").text, NULL, 0));
    REQUIRE_OK(sherd_init_random(engine, MANY - 1, SHERD_CONSTANT, 6, 0));
    CHECK_OK(sherd_export_weights(engine, scratch_path("many-export").text, SHERD_F32, 0));
    CHECK_OK(sherd_load(engine, scratch_path("many").text, NULL, 0));
    field_is(engine, MANY - 1, "weights", 5, 0);
    CHECK_OK(sherd_import_weights(engine, scratch_path("many-export").text, NULL));
    field_is(engine, MANY - 1, "weights", 6, 0);
    check_growth(start, 96.0 * MIB / job.ranks);
    REQUIRE_OK(sherd_free(engine));

    engine = engine_within(&job, "32MiB");
    add_many_tensors(engine);
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY, "sherd.host_memory");
    sherd_free(engine);
}

static sherd_engine *small_engine_within(const struct job *job, const char *budget)
{
    sherd_engine *engine = engine_within(job, budget);
    add_vector(engine, "a", SHERD_F32, 1000, 0);
    return engine;
}

static void fifteen_mib_of_user_data_stay_within_64_mib(void)
{
    enum { SIZE = 15 * MIB };
    static uint64_t bytes[SIZE / 8], loaded[SIZE / 8];
    struct job job = job_on(2);
    struct path dir = scratch_path("user");
    uint64_t seed = 1;
    for (int i = 0; i < SIZE / 8; i++)
        loaded[i] = ~(bytes[i] = test_random(&seed));
    double start = start_measuring();
    sherd_engine *engine = small_engine_within(&job, "64MiB");
    REQUIRE_OK(sherd_commit(engine));
    REQUIRE_OK(sherd_set_user_data(engine, "noise", bytes, SIZE));
    CHECK_OK(sherd_save(engine, dir.text, NULL, 0));
    CHECK_OK(sherd_save(engine, dir.text, NULL, SHERD_SAVE_BACKGROUND));
    REQUIRE_OK(sherd_set_user_data(engine, "noise", loaded, SIZE));
    CHECK_OK(sherd_load(engine, dir.text, NULL, 0));
    int64_t size;
    CHECK_OK(sherd_user_data(engine, "noise", loaded, SIZE, &size));
    CHECK(size == SIZE && memcmp(bytes, loaded, SIZE) == 0);
    check_growth(start, 32 * MIB);
    REQUIRE_OK(sherd_free(engine));

    engine = small_engine_within(&job, "16MiB");
    REQUIRE_OK(sherd_commit(engine));
    CHECK_FAILS(sherd_set_user_data(engine, "noise", bytes, SIZE), SHERD_ERR_MEMORY, "sherd.host_memory");
    CHECK_FAILS(sherd_load(engine, dir.text, NULL, 0), SHERD_ERR_MEMORY, "sherd.host_memory");
    CHECK_OK(sherd_load(engine, dir.text, NULL, SHERD_LOAD_WEIGHTS_ONLY));
    REQUIRE_OK(sherd_free(engine));

    engine = small_engine_within(&job, "16MiB");
    REQUIRE_OK(sherd_set_user_data(engine, "noise", bytes, SIZE));
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MEMORY, "sherd.host_memory");
    sherd_free(engine);
}

/* Of about 30 MB: `opening`, and then entries that each end with `value`. */
static void write_large_header(const char *opening, const char *value)
{
    FILE *file = fopen(scratch_path("header").text, "w");
    REQUIRE(file != NULL);
    int64_t size = fprintf(file, "12345678%s", opening) - 8;
    for (int i = 0; size < 30000000; i++)
        size += fprintf(file, "%s\"%x\":%s", i ? "," : "", i, value);
    size += fprintf(file, "}");
    rewind(file);
    REQUIRE(fwrite(&size, sizeof size, 1, file) == 1 && fclose(file) == 0);
}

static void a_large_header_is_refused_within_the_budget(void)
{
    static const struct {
        const char *opening, *value, *words;
        int status;
    } headers[] = {
        {"{", "{}", "damaged", SHERD_ERR_FORMAT},
        {"{\"a\":{", "{}", "64 KiB", SHERD_ERR_FORMAT},
        {"{", "{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[0,0]}", "sherd.host_memory",
         SHERD_ERR_MEMORY},
    };
    struct job job = job_on(2);
    sherd_engine *engine = small_engine_within(&job, "32MiB");
    REQUIRE_OK(sherd_commit(engine));
    for (int i = 0; i < COUNT_OF(headers); i++) {
        if (job.rank == 0)
            write_large_header(headers[i].opening, headers[i].value);
        meet(&job);
        double start = start_measuring();
        CHECK_FAILS(sherd_import_weights(engine, scratch_path("header").text, NULL), headers[i].status,
                    headers[i].words);
        check_growth(start, 16 * MIB);
    }
    REQUIRE_OK(sherd_free(engine));
}

enum { FIELDS = 64, SHARDS = 4096 };

/* As a job of that many ranks would write it, each with one element of every field. */
static void write_manifest_of_many_ranks(const char *name)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    REQUIRE(out != NULL);
    fputs("{\"checksum\": \"0000000000000000\",\n\"format\": \"sherd-checkpoint\", \"version\": 1,"
          "\"id\": \"0000000000000001\", \"serial\": 1, \"writer\": \"\", \"time\": \"\", \"precision\": "
          "\"fp32\","
          "\"optimizer\": \"sgd\", \"states\": [], \"loss_scaler\": null, \"rates\": [], \"user_data\": {},"
          "\"counters\": {\"step\": 0, \"updates\": 0, \"skipped\": 0, \"samples\": 0, \"hopeless_skips\": 0,"
          "\"applied\": false, \"grad_norm\": 0, \"lr\": 0}, \"tensors\": [",
          out);
    for (int field = 0; field < FIELDS; field++) {
        fprintf(out,
                "%s{\"name\": \"%d\", \"dtype\": \"F32\", \"shape\": [%d], \"frozen\": false,"
                "\"trainable\": true, \"updates\": 0, \"ranges\": [",
                field ? "," : "", field, SHARDS);
        for (int shard = 0; shard < SHARDS; shard++)
            fprintf(out, "[%d, %d]%s", shard, shard + 1, shard + 1 < SHARDS ? "," : "]}");
    }
    fputs("], \"shards\": [", out);
    for (int shard = 0; shard < SHARDS; shard++)
        fprintf(out, "{\"bytes\": 1, \"checksum\": \"%016x\"}%s", shard, shard + 1 < SHARDS ? "," : "]}");
    REQUIRE(fclose(out) == 0);
    seal_manifest(text, size);
    write_file(name, text, size);
    free(text);
}

/* The ranges alone would take 4 MiB. */
static void the_ranges_of_local_tensors_are_not_kept(void)
{
    if (job_on(2).rank > 0)
        return;
    make_folder("wide");
    write_manifest_of_many_ranks("wide/manifest.json");
    sherd_checkpoint *checkpoint;
    double start = start_measuring();
    CHECK_OK(sherd_checkpoint_open(scratch_path("wide").text, NULL, &checkpoint));
    check_growth(start, 1.5 * MIB);
    sherd_checkpoint_close(checkpoint);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(fifty_thousand_tensors_stay_within_96_mib),
        TEST_CASE(fifteen_mib_of_user_data_stay_within_64_mib),
        TEST_CASE(a_large_header_is_refused_within_the_budget),
        TEST_CASE(the_ranges_of_local_tensors_are_not_kept),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
