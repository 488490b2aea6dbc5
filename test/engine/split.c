/* A tensor that is split over units behaves like one that is not. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/engine/table.h"
#include "test/engine/twin.h"

static const char adamw[] = "optimizer: {type: 'AdamW', params: {lr: 0.01, weight_decay: 0.1}}";

/* ---- Training ---- */

static const struct model_spec split_model = {
    .units = 4,
    .tensors = 4,
    .specs = {{0, 7302, SHERD_WORKING, 0},
              {0, 3651, SHERD_WORKING, SHERD_NO_DECAY},
              {1, 1031, SHERD_WORKING, 0},
              {3, 77, SHERD_I32, SHERD_FROZEN}},
    .splits = {{3, {2, 1, 3}, {0, 700, 3001}}, {3, {2, 1, 3}, {0, 700, 3001}}, {0}, {2, {3, 0}, {0, 76}}}};

static void training_equals_the_serial_reference(void)
{
    for (int ranks = 1; ranks <= 3; ranks++) {
        for (struct job job = job_on(ranks); ranks == 2 ? next_placement(&job) : next_stage(&job);) {
            struct recipe recipe = adamw_recipe;
            recipe.rule = job.visited % 2 ? RULE_LAMB : RULE_ADAMW;
            recipe.clipping = 1;
            job.type = SHERD_F64 + (job.visited / 2 + ranks) % 4;
            struct twin twin = twin_open(&job, &split_model, recipe, 2, "");
            twin_train(&twin, 3);
            twin_set_trainable(&twin, 0, false);
            twin_train(&twin, 1);
            twin_set_trainable(&twin, 0, true);
            twin_train(&twin, 2);
            twin_close(&twin);
        }
    }
}

static void random_values_bounds_groups_and_updates_have_the_unsplit_bits(void)
{
    for (struct job job = job_in(SHERD_BF16, 3); next_stage(&job);) {
        job.optimizer_tier = job.weight_tier = job.stage == 3 ? "nvme" : "none";
        sherd_engine *engines[CUTS];
        for (enum cut cut = UNCUT; cut < CUTS; cut++) {
            int group;
            sherd_engine *engine = engines[cut] = describe_table(&job, cut, 0, adamw);
            REQUIRE_OK(sherd_add_group(engine, 0.05, 0, &group));
            REQUIRE_OK(sherd_set_group(engine, TABLE, group));
            REQUIRE_OK(sherd_set_bounds(engine, TABLE, -0.5, 0.25));
            REQUIRE_OK(sherd_commit(engine));
            REQUIRE_OK(sherd_init_random(engine, TABLE, SHERD_NORMAL, 0.5, 3));
            REQUIRE_OK(sherd_init_random(engine, BIAS, SHERD_UNIFORM, 0.5, 3));
            CHECK_EQUAL(table_difference(engine, engines[UNCUT], "weights"), 0);
        }
        for (enum cut cut = UNCUT; cut < CUTS; cut++)
            train_table(engines[cut], job.rank, 2);
        for (enum cut cut = IN_THREE; cut < CUTS; cut++) {
            CHECK_EQUAL(table_difference(engines[cut], engines[UNCUT], "weights"), 0);
            CHECK_EQUAL(table_difference(engines[cut], engines[UNCUT], "exp_avg_sq"), 0);
            CHECK_NEAR(statistic(engines[cut], "grad_norm"), statistic(engines[UNCUT], "grad_norm"), 1e-5);
        }
        for (enum cut cut = UNCUT; cut < CUTS; cut++)
            CHECK_OK(sherd_free(engines[cut]));
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is sherd_update_rule
static int number_the_elements(void *context, int tensor, int64_t first, int64_t count, int type,
                               void *weights, const void *gradient, void *const *states, double rate,
                               double decay, int64_t update)
{
    (void)context, (void)gradient, (void)states, (void)rate, (void)decay;
    for (int64_t i = 0; i < count; i++)
        set_element(weights, type, i, (double)(first + i + 10000 * update) + 0.25 * tensor);
    return 0;
}

static void check_numbered(sherd_engine *engine, int tensor, double start)
{
    double *weights = read_field(engine, tensor, "weights");
    int64_t count = tensor_size(engine, tensor), right = 0;
    while (right < count && weights[right] == start + (double)right)
        right++;
    CHECK_EQUAL(right, count);
    free(weights);
}

static void a_rule_sees_offsets_in_the_whole_and_a_joined_rank_follows(void)
{
    for (struct job job = job_on(3); next_stage(&job);) {
        sherd_engine *engine = describe_table(&job, IN_FOUR, 0, "");
        REQUIRE_OK(sherd_set_update_rule(engine, number_the_elements, NULL));
        REQUIRE_OK(sherd_commit(engine));
        if (job.rank == 0) {
            train_table(engine, 0, 2);
            check_numbered(engine, TABLE, 20000);
        }
        CHECK_OK(sherd_join(engine));
        check_numbered(engine, BIAS, 20000.25);
        CHECK_OK(sherd_free(engine));
    }
}

static void a_gradient_that_is_not_finite_names_the_tensor(void)
{
    struct job job = job_alone(SHERD_F32);
    sherd_engine *engine = make_table(&job, IN_FOUR, "");
    REQUIRE_OK(sherd_acquire(engine, 4, SHERD_BACKWARD));
    REQUIRE_OK(sherd_add_gradient(engine, BIAS, SHERD_F64, (double[]){NAN}));
    REQUIRE_OK(sherd_release(engine, 4));
    CHECK_OK(sherd_step(engine));
    CHECK_EQUAL(logged("the gradient of \"bias\" has Inf or NaN from rank 0"), 1);
    CHECK_OK(sherd_free(engine));
}

/* ---- Ranges and pointers ---- */

static void write_numbers(sherd_engine *engine, int64_t first, int64_t count)
{
    double *values = make_zeros(count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)(first + i);
    CHECK_OK(sherd_write(engine, TABLE, "weights", first, count, SHERD_F64, values));
    free(values);
}

static void owned_ranges_tile_the_tensor_and_each_piece(void)
{
    for (struct job job = job_on(3); next_placement(&job);) {
        sherd_engine *engine = make_table(&job, IN_THREE, "");
        int64_t first, count, owned = 0;
        for (int piece = 0; piece < 3; piece++) {
            REQUIRE_OK(sherd_piece_owned_range(engine, TABLE, piece, &first, &count));
            write_numbers(engine, first, count);
            owned += count;
        }
        check_numbered(engine, TABLE, 0);

        REQUIRE_OK(sherd_init_random(engine, TABLE, SHERD_CONSTANT, -1, 0));
        REQUIRE_OK(sherd_owned_range(engine, TABLE, &first, &count));
        write_numbers(engine, first, count);
        check_numbered(engine, TABLE, 0);
        CHECK_EQUAL(count, owned);
        CHECK_OK(sherd_free(engine));
    }
}

static void edits_of_one_piece_reach_every_rank_and_leave_the_others(void)
{
    enum { EDITED = 40 * TABLE_WIDTH };
    for (struct job job = job_in(SHERD_BF16, 2); next_stage(&job);) {
        sherd_engine *engine = make_table(&job, IN_THREE, "");
        double *expected = read_field(engine, TABLE, "weights");
        int editor = job.ranks - 1;
        void *weights;
        REQUIRE_OK(sherd_begin_gather(engine, editor));
        if (job.rank == editor) {
            CHECK_FAILS(sherd_edit_weights(engine, TABLE, SHERD_BF16, &weights), SHERD_ERR_STATE,
                        "name one with sherd_edit_piece_weights");
            REQUIRE_OK(sherd_edit_piece_weights(engine, TABLE, 2, SHERD_BF16, &weights));
            set_element(weights, SHERD_BF16, 1, 9);
        }
        REQUIRE_OK(sherd_end_gather(engine));
        expected[EDITED + 1] = 9;
        double *found = read_field(engine, TABLE, "weights");
        int wrong = 0;
        for (int i = 0; i < TABLE_ROWS * TABLE_WIDTH; i++)
            wrong += found[i] != expected[i];
        CHECK_EQUAL(wrong, 0);
        free(found);
        free(expected);
        CHECK_OK(sherd_free(engine));
    }
}

static void calls_without_a_piece_mean_the_one_that_is_held(void)
{
    struct job job = job_alone(SHERD_F32);
    sherd_engine *engine = make_table(&job, IN_THREE, "");
    const void *weights, *named;
    void *gradient;
    int64_t first, count;
    CHECK_FAILS(sherd_weights(engine, TABLE, SHERD_F32, &weights), SHERD_ERR_STATE, "none of its units");
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_BACKWARD));
    REQUIRE_OK(sherd_weights(engine, TABLE, SHERD_F32, &weights));
    REQUIRE_OK(sherd_piece_weights(engine, TABLE, 1, SHERD_F32, &named));
    REQUIRE_OK(sherd_local_range(engine, TABLE, &first, &count));
    CHECK(weights == named && first == 11 * (int64_t)TABLE_WIDTH && count == 29 * (int64_t)TABLE_WIDTH);
    CHECK_FAILS(sherd_piece_weights(engine, TABLE, 0, SHERD_F32, &named), SHERD_ERR_STATE, "\"unit 2\"");
    CHECK_FAILS(sherd_piece_weights(engine, TABLE, 3, SHERD_F32, &named), SHERD_ERR_ARGUMENT, "no piece 3");
    CHECK_FAILS(sherd_piece_gradient(engine, VECTOR, 1, SHERD_F32, &gradient), SHERD_ERR_ARGUMENT,
                "no piece 1");
    CHECK_FAILS(sherd_init_random(engine, TABLE, SHERD_CONSTANT, 0, 0), SHERD_ERR_STATE,
                "\"unit 0\" is held");

    REQUIRE_OK(sherd_acquire(engine, 1, SHERD_FORWARD));
    CHECK_FAILS(sherd_weights(engine, TABLE, SHERD_F32, &weights), SHERD_ERR_STATE, "sherd_piece_weights");
    CHECK_FAILS(sherd_gradient(engine, TABLE, SHERD_F32, &gradient), SHERD_ERR_STATE, "sherd_piece_gradient");
    CHECK_FAILS(sherd_add_gradient(engine, TABLE, SHERD_F32, weights), SHERD_ERR_STATE,
                "sherd_add_piece_gradient");
    CHECK_FAILS(sherd_piece_gradient(engine, TABLE, 2, SHERD_F32, &gradient), SHERD_ERR_STATE,
                "SHERD_BACKWARD");
    CHECK_OK(sherd_piece_weights(engine, VECTOR, 0, SHERD_F32, &named));
    REQUIRE_OK(sherd_local_range(engine, TABLE, &first, &count));
    CHECK(first == 0 && count == (int64_t)TABLE_ROWS * TABLE_WIDTH);
    CHECK_OK(sherd_free(engine));
}

/* ---- Describing ---- */

static void splits_that_make_no_sense_are_refused(void)
{
    enum { SCALAR = TABLE_TENSORS, EMPTY, LOCAL, LOCAL_UNIT = TABLE_UNITS };
    static const struct {
        int tensor, count, units[2];
        int64_t first_rows[2];
        const char *words;
    } trials[] = {{9, 2, {1, 2}, {0, 5}, "no tensor 9"},
                  {TABLE, 2, {1, 2}, {0, 5}, "split already"},
                  {SCALAR, 1, {1}, {0}, "no rows"},
                  {EMPTY, 1, {1}, {0}, "no rows"},
                  {LOCAL, 2, {1, 2}, {0, 5}, "it is local"},
                  {VECTOR, 0, {1, 2}, {0, 5}, "into 0 pieces"},
                  {VECTOR, 2, {1, 2}, {1, 5}, "must start at row 0"},
                  {VECTOR, 2, {1, 2}, {0, 0}, "cannot start at row 0"},
                  {VECTOR, 2, {1, 2}, {0, 1500}, "the last row is 1499"},
                  {VECTOR, 2, {1, 9}, {0, 5}, "no unit 9"},
                  {VECTOR, 2, {2, 2}, {0, 5}, "another of its pieces"},
                  {VECTOR, 2, {2, LOCAL_UNIT}, {0, 5}, "has local tensors"}};
    struct job job = job_alone(SHERD_F32);
    sherd_engine *engine = describe_table(&job, IN_FOUR, 0, "");
    const int64_t none = 0, ten = 10;
    REQUIRE_OK(sherd_add_tensor(engine, 1, "scalar", SHERD_F32, 0, NULL, 0, NULL));
    REQUIRE_OK(sherd_add_tensor(engine, 1, "empty", SHERD_F32, 1, &none, 0, NULL));
    REQUIRE_OK(sherd_add_unit(engine, "local", NULL));
    REQUIRE_OK(sherd_add_local_tensor(engine, LOCAL_UNIT, "local", SHERD_F32, 1, &ten, 0, ten, 0, NULL));
    for (int i = 0; i < COUNT_OF(trials); i++)
        CHECK_FAILS(sherd_split_tensor(engine, trials[i].tensor, trials[i].count, trials[i].units,
                                       trials[i].first_rows),
                    SHERD_ERR_ARGUMENT, trials[i].words);
    CHECK_FAILS(sherd_split_tensor(engine, VECTOR, 1, NULL, &none), SHERD_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sherd_add_local_tensor(engine, 3, "late", SHERD_F32, 1, &ten, 0, ten, 0, NULL),
                SHERD_ERR_ARGUMENT, "only local tensors");
    REQUIRE_OK(sherd_commit(engine));
    CHECK_FAILS(sherd_split_tensor(engine, VECTOR, 1, trials->units, &none), SHERD_ERR_STATE, "commit");
    int pieces;
    CHECK(sherd_piece_count(engine, VECTOR, &pieces) == 0 && pieces == 1);
    CHECK_OK(sherd_free(engine));
}

static void ranks_that_split_differently_are_told_so(void)
{
    struct job job = job_on(2);
    if (skips_below(2) || job.comm == MPI_COMM_NULL)
        return;
    sherd_engine *engine = describe_table(&job, UNCUT, 0, "");
    REQUIRE_OK(sherd_split_tensor(engine, TABLE, 2, (int[]){0, 1}, (int64_t[]){0, 5 + job.rank}));
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_MISMATCH, "piece 1 of table");
    CHECK_OK(sherd_free(engine));
}

/* ---- Files ---- */

/* Each engine saves for the next, on other ranks and with other cuts, and all follow one that never stops. */
static void checkpoints_and_exports_load_however_the_tensor_is_split(void)
{
    static const struct {
        int ranks, stage;
        enum cut cut;
        const char *tier, *config;
    } relay[] = {{2, 1, UNCUT, "none", ""},
                 {3, 3, IN_FOUR, "nvme", ""},
                 {2, 0, IN_THREE, "none", ""},
                 {1, 2, IN_FOUR, "none", ""},
                 {2, 3, IN_THREE, "cpu", ", zero_optimization: {mics_shard_size: 1}"},
                 {3, 2, UNCUT, "none", ""}};
    char saves[PATH_SIZE], weights[PATH_SIZE], config[256];
    snprintf(saves, sizeof saves, "%s/saves", test_scratch_dir());
    snprintf(weights, sizeof weights, "%s/weights", test_scratch_dir());
    struct job alone = job_alone(SHERD_BF16);
    sherd_engine *unbroken = make_table(&alone, UNCUT, adamw);
    for (int i = 0; i < COUNT_OF(relay); i++) {
        struct job job = job_in(SHERD_BF16, relay[i].ranks);
        job.stage = relay[i].stage;
        job.optimizer_tier = job.weight_tier = relay[i].tier;
        snprintf(config, sizeof config, "%s%s", adamw, relay[i].config);
        sherd_engine *engine = job.comm == MPI_COMM_NULL ? NULL : make_table(&job, relay[i].cut, config);
        if (engine && i > 0) {
            CHECK_OK(sherd_import_weights(engine, weights, NULL));
            CHECK_EQUAL(table_difference(engine, unbroken, "weights"), 0);
            CHECK_OK(sherd_init_random(engine, TABLE, SHERD_CONSTANT, 0, 0));
            CHECK_OK(sherd_load(engine, saves, NULL, 0));
        }
        train_table(unbroken, i, 1);
        if (engine) {
            train_table(engine, i, 1);
            CHECK_EQUAL(table_difference(engine, unbroken, "weights"), 0);
            CHECK_EQUAL(table_difference(engine, unbroken, "exp_avg"), 0);
            CHECK_OK(sherd_export_weights(engine, weights, SHERD_F32, 0));
            CHECK_OK(sherd_save(engine, saves, NULL, SHERD_SAVE_BACKGROUND));
            train_table(engine, 99, 1); /* which must stay out of the checkpoint */
            CHECK_OK(sherd_free(engine));
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK_OK(sherd_free(unbroken));
}

static sherd_engine *make_table_and_field(const struct job *job, enum cut cut)
{
    sherd_engine *engine = describe_table(job, cut, 0, "");
    const int64_t cells = 12, count = cells / job->ranks;
    REQUIRE_OK(sherd_add_unit(engine, "field", NULL));
    REQUIRE_OK(sherd_add_local_tensor(engine, TABLE_UNITS, "field", SHERD_F32, 1, &cells,
                                      cells - count * (job->rank + 1), count, 0, NULL));
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

static void a_split_checkpoint_is_version_1_and_may_have_local_tensors(void)
{
    char saves[PATH_SIZE], weights[PATH_SIZE];
    snprintf(saves, sizeof saves, "%s/mixed", test_scratch_dir());
    snprintf(weights, sizeof weights, "%s/mixed weights", test_scratch_dir());
    struct job job = job_on(3);
    sherd_engine *engine = make_table_and_field(&job, IN_FOUR);
    write_numbers(engine, 0, (int64_t)TABLE_ROWS * TABLE_WIDTH);
    REQUIRE_OK(sherd_init_random(engine, TABLE_TENSORS, SHERD_CONSTANT, 5, 0));
    REQUIRE_OK(sherd_save(engine, saves, NULL, 0));
    CHECK_OK(sherd_free(engine));
    if (job.rank > 0)
        return;

    sherd_checkpoint *checkpoint;
    double version, tensors;
    REQUIRE_OK(sherd_checkpoint_open(saves, NULL, &checkpoint));
    CHECK_OK(sherd_checkpoint_verify(checkpoint));
    CHECK(sherd_checkpoint_stat(checkpoint, "version", &version) == 0 && version == 1);
    CHECK(sherd_checkpoint_stat(checkpoint, "tensors", &tensors) == 0 && tensors == TABLE_TENSORS + 1);
    CHECK_OK(sherd_checkpoint_export(checkpoint, weights, SHERD_F32, 0));
    sherd_checkpoint_close(checkpoint);
    job = job_alone(SHERD_F32);
    for (int imports = 0; imports < 2; imports++) {
        engine = make_table_and_field(&job, UNCUT);
        CHECK_OK(imports ? sherd_import_weights(engine, weights, NULL) : sherd_load(engine, saves, NULL, 0));
        check_numbered(engine, TABLE, 0);
        CHECK(field_is(engine, TABLE_TENSORS, "weights", 5, 0));
        CHECK_OK(sherd_free(engine));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(training_equals_the_serial_reference),
        TEST_CASE(random_values_bounds_groups_and_updates_have_the_unsplit_bits),
        TEST_CASE(a_rule_sees_offsets_in_the_whole_and_a_joined_rank_follows),
        TEST_CASE(a_gradient_that_is_not_finite_names_the_tensor),
        TEST_CASE(owned_ranges_tile_the_tensor_and_each_piece),
        TEST_CASE(edits_of_one_piece_reach_every_rank_and_leave_the_others),
        TEST_CASE(calls_without_a_piece_mean_the_one_that_is_held),
        TEST_CASE(splits_that_make_no_sense_are_refused),
        TEST_CASE(ranks_that_split_differently_are_told_so),
        TEST_CASE(checkpoints_and_exports_load_however_the_tensor_is_split),
        TEST_CASE(a_split_checkpoint_is_version_1_and_may_have_local_tensors),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
