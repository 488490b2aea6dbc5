/* What a load restores, into which engines, and what it leaves to the config. */
#include <stdlib.h>
#include <string.h>

#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

struct digests {
    uint64_t state, weights, moments;
};

/* Trains on three ranks past the skipped step, and tells every rank of the launch what it saved. */
static struct digests save_subject(int type, const char *name)
{
    struct job job = job_in(type, 3);
    struct digests saved = {0};
    job.stage = 3;
    if (job.comm != MPI_COMM_NULL) {
        sherd_engine *engine = make_subject(&job, "", 1);
        train(engine, SKIPPED_STEP + 1);
        REQUIRE_OK(sherd_save(engine, scratch_path(name).text, NULL, 0));
        saved.state = digest_state(engine);
        saved.weights = digest_field(engine, "weights");
        saved.moments = digest_field(engine, "exp_avg_sq");
        REQUIRE_OK(sherd_free(engine));
    }
    MPI_Bcast(&saved, sizeof saved, MPI_BYTE, 0, MPI_COMM_WORLD);
    return saved;
}

static void any_ranks_stage_tier_and_units_get_the_same_bits(void)
{
    struct digests saved = save_subject(SHERD_F16, "anywhere");
    for (int ranks = 1; ranks <= 4; ranks++) {
        for (struct job job = job_in(SHERD_F16, ranks); next_placement(&job);) {
            sherd_engine *engine = subject_engine(&job, "");
            subject_commit(engine, subject_tensors, TENSORS, (job.visited + ranks) % 2);
            CHECK_OK(sherd_load(engine, scratch_path("anywhere").text, NULL, 0));
            CHECK(digest_state(engine) == saved.state);
            REQUIRE_OK(sherd_free(engine));
        }
    }
}

/* The engine that loads has trained, so it has gathered copies and an update under way to get rid of. */
static void every_placement_rolls_back_to_its_own_save(void)
{
    for (struct job job = job_in(SHERD_BF16, 2); next_placement(&job);) {
        sherd_engine *engine = make_subject(&job, "", 1);
        train(engine, 1);
        CHECK_OK(sherd_save(engine, scratch_path("back").text, NULL, 0));
        train(engine, 1);
        uint64_t expected = digest_state(engine);
        train(engine, 1);
        REQUIRE_OK(sherd_prefetch(engine, 0));
        CHECK_OK(sherd_load(engine, scratch_path("back").text, NULL, 0));
        train(engine, 1);
        CHECK(digest_state(engine) == expected);
        REQUIRE_OK(sherd_free(engine));
    }
}

/* With shard groups, the ranks' slices are not in rank order. */
static void shard_groups_and_nodes_save_load_and_export(void)
{
    static const char *const layouts[] = {
        "zero_optimization: {mics_shard_size: 2}",
        "zero_optimization: {mics_shard_size: 2}, sherd: {ranks_per_node: 2}",
        "zero_optimization: {zero_hpz_partition_size: 2}, sherd: {ranks_per_node: 2}",
        "sherd: {shared_memory: false}"};
    struct job job = job_in(SHERD_BF16, 4);
    struct path dir = scratch_path("grouped"), exported = scratch_path("grouped-export");
    job.stage = 3;
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        sherd_engine *from = make_subject(&job, layouts[i], 1);
        sherd_engine *to = make_subject(&job, layouts[(i + 1) % COUNT_OF(layouts)], 2);
        test_context("%s", layouts[i]);
        train(from, 2);
        CHECK_OK(sherd_save(from, dir.text, NULL, SHERD_SAVE_BACKGROUND));
        CHECK_OK(sherd_export_weights(from, exported.text, SHERD_F32, 0));
        uint64_t saved = digest_state(from);
        CHECK(digest_state(to) != saved); /* which leaves gathered copies behind */
        CHECK_OK(sherd_load(to, dir.text, NULL, 0));
        CHECK(digest_state(to) == saved);
        train(from, 1);
        CHECK_OK(sherd_import_weights(from, exported.text, NULL));
        CHECK(digest_field(from, "weights") == digest_field(to, "weights"));
        REQUIRE_OK(sherd_free(from));
        REQUIRE_OK(sherd_free(to));
    }
}

static void check_working_weights(sherd_engine *engine, int type)
{
    const void *working;
    double *precise = read_field(engine, PRIME, "weights");
    REQUIRE_OK(sherd_acquire(engine, 0, SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, PRIME, type, &working));
    int wrong = 0;
    for (int64_t i = 0; i < tensor_size(engine, PRIME); i++)
        wrong += element(working, type, i) != rounded_to(type, precise[i]);
    CHECK_EQUAL(wrong, 0);
    REQUIRE_OK(sherd_release(engine, 0));
    free(precise);
}

static void another_precision_starts_from_the_master(void)
{
    struct digests saved = save_subject(SHERD_BF16, "bf16");
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        struct job job = job_in(type, 4);
        job.stage = 2;
        sherd_engine *engine = make_subject(&job, "", 2);
        CHECK_OK(sherd_load(engine, scratch_path("bf16").text, NULL, 0));
        CHECK(digest_field(engine, "weights") == saved.weights);
        CHECK(digest_field(engine, "exp_avg_sq") == saved.moments);
        CHECK_EQUAL(statistic(engine, "loss_scale"), type == SHERD_F16 ? 64 : 1);
        check_working_weights(engine, type);
        REQUIRE_OK(sherd_free(engine));
    }
}

static void fp64_is_rounded_once_to_fp32(void)
{
    struct job wide = job_in(SHERD_F64, 4), narrow = job_in(SHERD_F32, 4);
    sherd_engine *from = make_subject(&wide, "", 1), *to = make_subject(&narrow, "", 2);
    CHECK_OK(sherd_save(from, scratch_path("fp64").text, NULL, 0));
    CHECK_OK(sherd_load(to, scratch_path("fp64").text, NULL, 0));
    double *saved = read_field(from, LONG, "weights"), *loaded = read_field(to, LONG, "weights");
    int wrong = 0;
    for (int64_t i = 0; i < tensor_size(to, LONG); i++)
        wrong += loaded[i] != (float)saved[i];
    CHECK_EQUAL(wrong, 0);
    free(saved);
    free(loaded);
    REQUIRE_OK(sherd_free(from));
    REQUIRE_OK(sherd_free(to));
}

static void weights_only_leaves_the_rest_and_takes_any_optimizer(void)
{
    struct digests saved = save_subject(SHERD_F32, "donor");
    struct path dir = scratch_path("donor");
    struct job job = job_on(2);
    if (job.comm == MPI_COMM_NULL)
        return;
    job.stage = 1;
    sherd_engine *engine = make_subject(&job, "optimizer: {type: 'Lion'}", 2);
    train(engine, 2);
    uint64_t moments = digest_field(engine, "exp_avg");
    int64_t size;
    REQUIRE_OK(sherd_set_user_data(engine, "mine", "x", 1));
    CHECK_FAILS(sherd_load(engine, dir.text, NULL, 0), SHERD_ERR_CONFIG, "optimizer \"adam\", not \"lion\"");
    CHECK_OK(sherd_load(engine, dir.text, NULL, SHERD_LOAD_WEIGHTS_ONLY));
    CHECK(digest_field(engine, "weights") == saved.weights && digest_field(engine, "exp_avg") == moments);
    CHECK_EQUAL(statistic(engine, "step"), 2);
    CHECK(sherd_user_data(engine, "mine", NULL, 0, &size) == 0 && size == 1);
    REQUIRE_OK(sherd_free(engine));

    engine = subject_engine(&job, "");
    subject_commit(engine, subject_tensors, TENSORS - 1, false);
    CHECK_FAILS(sherd_load(engine, dir.text, NULL, 0), SHERD_ERR_FORMAT, "\"long\", which the model lacks");
    CHECK_OK(sherd_load(engine, dir.text, NULL, SHERD_LOAD_WEIGHTS_ONLY));
    REQUIRE_OK(sherd_free(engine));

    engine = make_subject(&job, "optimizer: {params: {amsgrad: true, torch_adam: true}}", 2);
    CHECK_FAILS(sherd_load(engine, dir.text, NULL, 0), SHERD_ERR_CONFIG, "\"max_exp_avg_sq\"");
    REQUIRE_OK(sherd_free(engine));
}

static void the_config_sets_rates_and_the_checkpoint_what_the_caller_steered(void)
{
    struct job job = job_on(4);
    struct path dir = scratch_path("steered");
    sherd_engine *engine = make_pair(&job, "");
    step_with(engine, 1);
    CHECK_OK(sherd_save(engine, dir.text, "configured", 0));
    REQUIRE_OK(sherd_set_learning_rate(engine, 0, 0.125));
    REQUIRE_OK(sherd_set_trainable(engine, B, false));
    CHECK_OK(sherd_save(engine, dir.text, "steered", 0));
    REQUIRE_OK(sherd_free(engine));

    engine = make_pair(&job, "optimizer: {params: {lr: 0.5}}");
    for (int turn = 0; turn < 3; turn++) {
        bool steered = turn == 1;
        CHECK_OK(sherd_load(engine, dir.text, steered ? NULL : "configured", 0));
        hand_in(engine, B, 1);
        step_with(engine, 1);
        field_is(engine, A, "weights", steered ? -1.125 : -1.5, 0);
        field_is(engine, B, "weights", steered ? 0 : -0.5, 0);
    }
    REQUIRE_OK(sherd_free(engine));
}

static void a_tensor_that_was_frozen_starts_its_state_afresh(void)
{
    struct job job = job_on(4);
    job.stage = 3;
    sherd_engine *engines[2];
    for (int i = 0; i < 2; i++) {
        engines[i] = make_engine(&job, make_config(&job, "optimizer: {type: 'Adagrad', params: "
                                                         "{initial_accumulator_value: 0.25}}"));
        add_vector(engines[i], "A", SHERD_F32, VECTOR_SIZE, i == 0 ? SHERD_FROZEN : 0);
        add_vector(engines[i], "B", SHERD_F32, VECTOR_SIZE, i == 1 ? SHERD_FROZEN : 0);
        REQUIRE_OK(sherd_commit(engines[i]));
    }
    REQUIRE_OK(sherd_init_random(engines[0], A, SHERD_CONSTANT, 3, 0));
    REQUIRE_OK(sherd_init_random(engines[0], B, SHERD_CONSTANT, 4, 0));
    step_with(engines[1], 2);
    CHECK_OK(sherd_save(engines[0], scratch_path("thawed").text, NULL, 0));
    CHECK_OK(sherd_load(engines[1], scratch_path("thawed").text, NULL, 0));
    field_is(engines[1], A, "weights", 3, 0);
    field_is(engines[1], B, "weights", 4, 0);
    field_is(engines[1], A, "sum", 0.25, 0);
    step_with(engines[1], 2);
    field_is(engines[1], A, "sum", 4.25, 0);
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(sherd_free(engines[i]));
}

static int count_updates(void *context, int tensor, int64_t first, int64_t count, int type, void *weights,
                         const void *gradient, void *const *states, double rate, double decay, int64_t update)
{
    (void)context, (void)tensor, (void)first, (void)weights, (void)gradient, (void)rate, (void)decay;
    for (int64_t i = 0; i < count; i++)
        set_element(states[0], type, i, element(states[0], type, i) + (double)update);
    return 0;
}

static void a_callers_states_are_matched_by_name(void)
{
    struct job job = job_on(4);
    for (int pass = 0; pass < 2; pass++) {
        sherd_engine *engine = make_engine(&job, make_config(&job, " "));
        REQUIRE_OK(sherd_set_update_rule(engine, count_updates, NULL));
        REQUIRE_OK(sherd_add_state(engine, pass ? "second" : "first: odd", NULL));
        REQUIRE_OK(sherd_add_state(engine, pass ? "first: odd" : "second", NULL));
        add_vector(engine, "A", SHERD_F32, VECTOR_SIZE, 0);
        REQUIRE_OK(sherd_commit(engine));
        if (pass)
            CHECK_OK(sherd_load(engine, scratch_path("custom").text, NULL, 0));
        step_with(engine, 1);
        CHECK_OK(sherd_save(engine, scratch_path("custom").text, NULL, 0));
        field_is(engine, A, "first: odd", 1, 0);
        field_is(engine, A, "second", pass ? 2 : 0, 0);
        REQUIRE_OK(sherd_free(engine));
    }
}

static void rank_zeros_user_data_come_back_on_every_rank(void)
{
    struct job job = job_on(4);
    sherd_engine *engine = make_pair(&job, "");
    unsigned char bytes[256], loaded[300] = {0};
    for (int i = 0; i < 256; i++)
        bytes[i] = (unsigned char)i;
    REQUIRE_OK(sherd_set_user_data(engine, "all \xff bytes", bytes, job.rank == 0 ? 256 : 1));
    REQUIRE_OK(sherd_set_user_data(engine, "nothing", NULL, 0));
    CHECK_OK(sherd_save(engine, scratch_path("user").text, NULL, 0));
    REQUIRE_OK(sherd_set_user_data(engine, "later", bytes, 1));
    CHECK_OK(sherd_load(engine, scratch_path("user/global_step0").text, NULL, 0));

    int64_t size;
    CHECK_OK(sherd_user_data(engine, "all \xff bytes", loaded, 255, &size));
    CHECK(size == 256 && memcmp(loaded, bytes, 255) == 0 && loaded[255] == 0);
    CHECK(sherd_user_data(engine, "nothing", NULL, 0, &size) == 0 && size == 0);
    CHECK(sherd_user_data(engine, "later", NULL, 0, &size) == 0 && size == -1);
    CHECK_FAILS(sherd_set_user_data(engine, "huge", bytes, 16 << 20), SHERD_ERR_ARGUMENT, "16 MiB");
    REQUIRE_OK(sherd_free(engine));
}

static void the_middle_of_an_accumulation_is_refused(void)
{
    struct job job = job_on(4);
    struct path dir = scratch_path("midway");
    sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 2");
    for (int i = 0; i < 2; i++) {
        if (i == 0)
            hand_in(engine, A, 1);
        else
            step_with(engine, 1);
        CHECK_FAILS(sherd_save(engine, dir.text, NULL, 0), SHERD_ERR_STATE, "middle of an accumulation");
        CHECK_FAILS(sherd_load(engine, dir.text, NULL, 0), SHERD_ERR_STATE, "middle of an accumulation");
    }
    step_with(engine, 4);
    field_is(engine, A, "weights", -3, 0);
    CHECK_OK(sherd_save(engine, dir.text, NULL, 0));
    REQUIRE_OK(sherd_free(engine));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(any_ranks_stage_tier_and_units_get_the_same_bits),
        TEST_CASE(every_placement_rolls_back_to_its_own_save),
        TEST_CASE(shard_groups_and_nodes_save_load_and_export),
        TEST_CASE(another_precision_starts_from_the_master),
        TEST_CASE(fp64_is_rounded_once_to_fp32),
        TEST_CASE(weights_only_leaves_the_rest_and_takes_any_optimizer),
        TEST_CASE(the_config_sets_rates_and_the_checkpoint_what_the_caller_steered),
        TEST_CASE(a_tensor_that_was_frozen_starts_its_state_afresh),
        TEST_CASE(a_callers_states_are_matched_by_name),
        TEST_CASE(rank_zeros_user_data_come_back_on_every_rank),
        TEST_CASE(the_middle_of_an_accumulation_is_refused),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "4", .cases = cases});
}
