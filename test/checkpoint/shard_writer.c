/* The writer of shards without an engine. The files are read here as any safetensors reader would. */
#include "lib/checkpoint/shard_writer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/checkpoint/checksum.h"
#include "lib/checkpoint/names.h"
#include "test/runtime/modules.h"

enum { ID = 77, RANKS = 2 };

static const char *const fields[] = {"weights", "exp_avg", "exp_avg_sq"};

static void check_entry(const struct modules *modules, const json_t *header, const char *data, int unit,
                        int field)
{
    char name[32];
    snprintf(name, sizeof name, "%s:%c", fields[field], 'a' + unit);
    struct sherd_range own = sherd_plan_owned(&modules->plan, sherd_plan_member(&modules->plan, unit));
    const json_t *offsets = json_object_get(json_object_get(header, name), "data_offsets");
    int64_t first = json_integer_value(json_array_get(offsets, 0)), wrong = 0;
    REQUIRE(json_integer_value(json_array_get(offsets, 1)) - first == 4 * sherd_range_size(own));
    for (int64_t i = own.first; i < own.end; i++) {
        float value;
        memcpy(&value, data + first + 4 * (i - own.first), sizeof value);
        wrong += value != pattern(unit, i) + (float)field;
    }
    CHECK_EQUAL(wrong, 0);
}

static void check_file(const struct modules *modules, const struct sherd_shard_record *record)
{
    char path[PATH_MAX], *bytes = malloc((size_t)record->bytes + 1);
    REQUIRE_OK(sherd_join_path(path, test_scratch_dir(), sherd_shard_name(ID, modules->plan.rank).text));
    FILE *file = fopen(path, "rb");
    REQUIRE(bytes && file && fread(bytes, 1, (size_t)record->bytes + 1, file) == (size_t)record->bytes);
    CHECK(fclose(file) == 0 && remove(path) == 0);
    CHECK(XXH3_64bits(bytes, (size_t)record->bytes) == record->checksum);

    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    json_t *header = json_loadb(bytes + sizeof length, length, 0, NULL);
    REQUIRE(header);
    for (int unit = 0; unit < UNITS; unit++)
        for (int field = 0; field < SHERD_COUNT_OF(fields); field++)
            check_entry(modules, header, bytes + sizeof length + length, unit, field);
    json_decref(header);
    free(bytes);
}

static void a_shard_has_this_ranks_slices_from_any_tier(void)
{
    static const char *const tiers[] = {
        "stage: 1", "stage: 3, offload_optimizer: {device: 'nvme'}, offload_param: {device: 'nvme'}"};
    static const int order[UNITS] = {4, 3, 2, 1, 0};
    for (int tier = 0; tier < SHERD_COUNT_OF(tiers); tier++) {
        test_context("%s", tiers[tier]);
        struct modules *modules = modules_create(0, tiers[tier], "");
        for (int unit = 0; unit < UNITS; unit++)
            for (int field = 0; field < SHERD_COUNT_OF(fields); field++)
                modules_visit(modules, unit, field ? SHERD_ARRAY_STATE + field - 1 : SHERD_ARRAY_WEIGHTS,
                              store_pattern, &(float){(float)field});

        struct sherd_contents contents = {&modules->context, &modules->storage, &modules->optimizer,
                                          .order = order};
        struct sherd_shard_record records[RANKS] = {0};
        struct sherd_shard_writer *writer = calloc(1, sizeof *writer);
        const struct sherd_shard_guard *guards = modules->storage.guards;
        REQUIRE(writer);
        REQUIRE_OK(sherd_shard_writer_open(writer, &contents, test_scratch_dir(), ID, records));
        CHECK(guards[4].being_saved && guards[0].being_saved);
        for (bool finished = false; !finished;) {
            REQUIRE_OK(sherd_shard_writer_step(writer, true, &finished));
            CHECK(guards[0].being_saved || !guards[4].being_saved);
        }
        CHECK(!guards[4].being_saved && !guards[0].being_saved);
        sherd_shard_writer_close(writer);
        free(writer);
        check_file(modules, &records[modules->plan.rank]);
        modules_free(modules);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(a_shard_has_this_ranks_slices_from_any_tier), {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
