/* Reaching state from outside a pass: sherd_read, sherd_write, gather scopes and random initialisation. */
#include <math.h>
#include <stdlib.h>

#include "test/engine/twin.h"

enum { RANKS = 3 };

static const char adam[] = "optimizer: {type: 'Adam', params: {betas: [0.5, 0.75], eps: 1e-12}}";

/* ---- Ranges ---- */

struct range {
    int64_t first, count;
    int type;
};

static struct range draw_range(uint64_t *random)
{
    struct range range = {.first = (int64_t)(test_random(random) % (VECTOR_SIZE + 1))};
    if (test_random(random) % 4)
        range.count = (int64_t)(test_random(random) % (uint64_t)(VECTOR_SIZE - range.first + 1));
    range.type = SHERD_F64 + (int)(test_random(random) % 4);
    return range;
}

/* Each rank writes a range of its own in a type of its own, and all follow along in `expected`. */
static void write_ranges(sherd_engine *engine, const struct job *job, const char *field, uint64_t *random,
                         double *expected)
{
    struct range own = {0};
    void *values = make_zeros(VECTOR_SIZE);
    for (int rank = job->ranks - 1; rank >= 0; rank--) {
        struct range range = draw_range(random);
        for (int64_t i = 0; i < range.count; i++) {
            double value = rounded_to(range.type, (float)(test_random(random) % 1000003) / 1024);
            expected[range.first + i] = value;
            if (rank == job->rank)
                set_element(values, range.type, i, value);
        }
        own = rank == job->rank ? range : own;
    }
    CHECK_OK(sherd_write(engine, B, field, own.first, own.count, own.type, own.count ? values : NULL));
    free(values);
}

static void check_range(sherd_engine *engine, const char *field, struct range range, const double *expected)
{
    void *values = make_zeros(VECTOR_SIZE);
    set_element(values, range.type, range.count, -1);
    CHECK_OK(sherd_read(engine, B, field, range.first, range.count, range.type, values));
    for (int64_t i = 0; i < range.count; i++)
        if (!CHECK_EQUAL(element(values, range.type, i), rounded_to(range.type, expected[range.first + i])))
            break;
    CHECK_EQUAL(element(values, range.type, range.count), -1);
    free(values);
}

static void check_working_weights(sherd_engine *engine, int vector, const double *expected)
{
    const void *weights;
    int type = tensor_type(engine, vector);
    CHECK_OK(sherd_acquire(engine, vector, SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, vector, type, &weights));
    for (int i = 0; i < VECTOR_SIZE; i++)
        if (!CHECK_EQUAL(element(weights, type, i), rounded_to(type, expected[i])))
            break;
    CHECK_OK(sherd_release(engine, vector));
}

static void any_range_round_trips_and_the_lowest_rank_wins(void)
{
    static const char *const fields[] = {"weights", "exp_avg", "exp_avg_sq"};
    uint64_t shared = 1;
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        job.type = SHERD_F64 + job.visited % 4;
        uint64_t own = shared + (uint64_t)job.rank;
        sherd_engine *engine = make_pair(&job, adam);
        for (int field = 0; field < COUNT_OF(fields); field++) {
            double *expected = make_zeros(VECTOR_SIZE);
            for (int round = 0; round < 4; round++) {
                write_ranges(engine, &job, fields[field], &shared, expected);
                check_range(engine, fields[field], draw_range(&own), expected);
                if (field == 0)
                    check_working_weights(engine, B, expected);
            }
            check_range(engine, fields[field], (struct range){0, VECTOR_SIZE, SHERD_F64}, expected);
            CHECK(field_is(engine, A, fields[field], 0, 0));
            free(expected);
        }
        CHECK_OK(sherd_free(engine));
    }
}

/* The second writer is hidden in its own block, but not in all of the chunk that the holder works on. */
static void writers_that_overlap_in_part_of_a_chunk_all_return(void)
{
    enum { BLOCK = 1024, COUNT = 12 * BLOCK };
    if (skips_below(RANKS))
        return;
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_engine(
            &job, make_config(&job, "sherd: {timeout: 20}, zero_optimization: {sub_group_size: 1e9,"
                                    "reduce_bucket_size: 5e8, allgather_bucket_size: 5e8}"));
        add_vector(engine, "A", SHERD_WORKING, COUNT, 0);
        REQUIRE_OK(sherd_commit(engine));
        double values[BLOCK];
        for (int i = 0; i < BLOCK; i++)
            values[i] = job.rank + 1;
        REQUIRE_OK(
            sherd_write(engine, A, "weights", job.rank == 2 ? 2 * BLOCK : 0, BLOCK, SHERD_F64, values));
        double *weights = read_field(engine, A, "weights");
        for (int i = 0; i < COUNT; i++)
            CHECK_EQUAL(weights[i], i / BLOCK == 0 ? 1 : i / BLOCK == 2 ? 3 : 0);
        free(weights);
        CHECK_OK(sherd_free(engine));
    }
}

static void ranks_that_start_differently_get_the_first_ranks_values(void)
{
    if (skips_below(RANKS))
        return;
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_engine(&job, make_config(&job, "{}"));
        add_vector(engine, "A", SHERD_WORKING, 1, 0);
        add_vector(engine, "counter", SHERD_I64, 1, SHERD_FROZEN);
        REQUIRE_OK(sherd_commit(engine));
        int64_t beyond_double = (INT64_C(1) << 60) + 1, counter = beyond_double + job.rank;
        CHECK_OK(sherd_write(engine, A, "weights", 0, 1, SHERD_F64, &(double){10 + job.rank}));
        CHECK_OK(sherd_write(engine, B, "weights", 0, 1, SHERD_I64, &counter));
        step_with(engine, job.rank);
        CHECK(field_is(engine, A, "weights", 9, 0));
        CHECK_OK(sherd_read(engine, B, "weights", 0, 1, SHERD_I64, &counter));
        CHECK(counter == beyond_double);
        CHECK_FAILS(sherd_read(engine, B, "weights", 0, 1, SHERD_F64, &counter), SHERD_ERR_ARGUMENT,
                    "counter");
        CHECK_OK(sherd_free(engine));
    }
}

static void owned_ranges_tile_the_tensor_and_cost_no_data(void)
{
    if (skips_below(RANKS))
        return;
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        sherd_engine *engine = make_pair(&job, adam);
        int64_t own[2], all[RANKS][2], end = 0;
        CHECK_OK(sherd_owned_range(engine, A, &own[0], &own[1]));
        MPI_Allgather(own, 2, MPI_INT64_T, all, 2, MPI_INT64_T, job.comm);
        for (int rank = 0; rank < RANKS; rank++) {
            CHECK_EQUAL(all[rank][0], job.stage == 0 ? 0 : end);
            end = all[rank][0] + all[rank][1];
            CHECK(job.stage == 0 ? end == VECTOR_SIZE : all[rank][1] < VECTOR_SIZE / RANKS + 1024);
        }
        CHECK_EQUAL(end, VECTOR_SIZE);

        double sent = statistic(engine, "bytes_sent"), *values = make_zeros(own[1]);
        CHECK_OK(sherd_read(engine, A, "exp_avg", own[0], own[1], SHERD_F64, values));
        CHECK(statistic(engine, "bytes_sent") - sent < 1024);
        free(values);
        CHECK_OK(sherd_free(engine));
    }
}

static void fill(sherd_engine *engine, int tensor, const char *field, double value)
{
    double values[VECTOR_SIZE];
    for (int i = 0; i < VECTOR_SIZE; i++)
        values[i] = value;
    CHECK_OK(sherd_write(engine, tensor, field, 0, VECTOR_SIZE, SHERD_F64, values));
}

static void written_weights_and_state_enter_the_next_update(void)
{
    for (struct job job = job_in(SHERD_BF16, RANKS); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, "optimizer: {params: {momentum: 0.5}}");
        step_with(engine, 1);
        fill(engine, A, "weights", 1001); /* more digits than bf16 has */
        fill(engine, A, "momentum_buffer", 8);
        step_with(engine, 1);
        CHECK(field_is(engine, A, "momentum_buffer", 5, 0));
        CHECK(field_is(engine, A, "weights", 996, 0));
        CHECK_OK(sherd_free(engine));
    }
}

static void a_written_gradient_is_the_one_applied_and_measured(void)
{
    for (struct job job = job_in(SHERD_F16, RANKS); next_placement(&job);) {
        sherd_engine *engine = make_pair(&job, "gradient_accumulation_steps: 2");
        step_with(engine, NAN);
        hand_in(engine, A, 100);
        fill(engine, A, "gradient", 3);
        fill(engine, B, "gradient", 4); /* which had none */
        CHECK(field_is(engine, A, "gradient", 3, 0));
        CHECK_OK(sherd_step(engine));
        CHECK_NEAR(statistic(engine, "grad_norm"), 5 * sqrt(VECTOR_SIZE), 1e-4);
        CHECK(field_is(engine, A, "weights", -3, 1e-6));
        CHECK(field_is(engine, B, "weights", -4, 1e-6));
        CHECK_OK(sherd_free(engine));
    }
}

/* ---- Scopes ---- */

static void a_scope_holds_everything_and_suspends_fetching(void)
{
    for (struct job job = job_on(2); next_placement(&job);) {
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 1, "");
        twin_train(&twin, 1);
        CHECK_OK(sherd_begin_gather(twin.engine, SHERD_NO_EDITOR));
        double gathers = statistic(twin.engine, "gathers");
        twin_forward(&twin);
        for (int unit = 0; unit < layered_model.units; unit++)
            twin_check_held_weights(&twin, unit);
        CHECK_EQUAL(statistic(twin.engine, "gathers"), gathers);
        CHECK_OK(sherd_end_gather(twin.engine));

        const void *weights;
        CHECK_FAILS(sherd_weights(twin.engine, 0, SHERD_WORKING, &weights), SHERD_ERR_STATE, "not acquired");
        twin_train(&twin, 1);
        twin_close(&twin);
    }
}

static void an_empty_scope_between_steps_changes_nothing(void)
{
    for (struct job job = job_in(SHERD_BF16, 2); next_stage(&job);) {
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 1, "");
        for (int editor = SHERD_NO_EDITOR; editor < job.ranks; editor++) {
            twin_train(&twin, 1);
            CHECK_OK(sherd_begin_gather(twin.engine, editor));
            CHECK_OK(sherd_end_gather(twin.engine));
        }
        twin_train(&twin, 1);
        twin_close(&twin);
    }
}

/* Elements that the editor leaves alone must keep the digits that only the master has. */
static void an_editors_changes_reach_every_rank_and_the_master(void)
{
    if (skips_below(RANKS))
        return;
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        job.type = SHERD_F64 + job.visited % 4;
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 1, "");
        int editor = job.visited % RANKS;
        twin_train(&twin, 1);
        CHECK_OK(sherd_begin_gather(twin.engine, editor));
        for (int tensor = 0; tensor < 4; tensor++) {
            void *weights = NULL;
            int type = tensor_type(twin.engine, tensor);
            CHECK_EQUAL(sherd_edit_weights(twin.engine, tensor, type, &weights),
                        job.rank == editor ? 0 : SHERD_ERR_STATE);
            for (int i = 0; i < twin.tensors[tensor].count; i += 3) {
                twin.tensors[tensor].weights[i] = 2 + i % 5;
                if (weights)
                    set_element(weights, type, i, 2 + i % 5);
            }
        }
        CHECK_OK(sherd_end_gather(twin.engine));
        twin_check_weights(&twin);
        twin_train(&twin, 1);
        twin_close(&twin);
    }
}

/* ---- Random weights ---- */

/* The tensor comes after `padding` elements of another, in the same unit or the next. */
static double *random_weights(const struct job *job, int64_t padding, bool shares_unit, const char *name,
                              int64_t count, int distribution, int64_t seed)
{
    sherd_engine *engine = make_engine(job, make_config(job, "{}"));
    add_vector(engine, "padding", SHERD_WORKING, padding, 0);
    if (shares_unit)
        REQUIRE_OK(sherd_add_tensor(engine, A, name, SHERD_WORKING, 1, &count, 0, NULL));
    else
        add_vector(engine, name, SHERD_WORKING, count, 0);
    REQUIRE_OK(sherd_commit(engine));
    CHECK_OK(sherd_init_random(engine, B, distribution, 2, seed));
    double *weights = read_field(engine, B, "weights");
    if (!shares_unit)
        check_working_weights(engine, B, weights);
    CHECK(field_is(engine, A, "weights", 0, 0));
    CHECK_OK(sherd_free(engine));
    return weights;
}

static void random_weights_ignore_ranks_stage_units_and_precision(void)
{
    struct job alone = job_alone(SHERD_F32);
    for (int distribution = SHERD_NORMAL; distribution <= SHERD_UNIFORM; distribution++) {
        double *expected = random_weights(&alone, 0, false, "w", 2 * (int64_t)VECTOR_SIZE, distribution, 7);
        for (struct job job = job_on(1 + distribution); next_placement(&job);) {
            job.type = SHERD_F64 + job.visited % 4;
            double *found = random_weights(&job, 517 * (int64_t)job.visited, job.visited % 3, "w",
                                           VECTOR_SIZE, distribution, 7);
            for (int i = 0; i < VECTOR_SIZE; i++)
                if (!CHECK_EQUAL((float)found[i], expected[i]))
                    break;
            free(found);
        }
        free(expected);
    }
}

static double mean_product(const double *a, const double *b, int count, int power)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += pow(a[i] * b[i], power);
    return sum / count;
}

static void random_weights_have_the_right_moments(void)
{
    enum { COUNT = 100000 };
    struct job job = job_on(RANKS);
    job.stage = 3;
    for (int distribution = SHERD_NORMAL; distribution <= SHERD_UNIFORM; distribution++) {
        double *w = random_weights(&job, 0, true, "w", COUNT, distribution, 1);
        double *other_seed = random_weights(&job, 0, true, "w", COUNT, distribution, 2);
        double *other_name = random_weights(&job, 0, true, "v", COUNT, distribution, 1);
        bool normal = distribution == SHERD_NORMAL;
        double variance = normal ? 4 : 4.0 / 3, five_errors = 5 / sqrt(COUNT), sum = 0, largest = 0;
        for (int i = 0; i < COUNT; i++) {
            sum += w[i];
            largest = fmax(largest, fabs(w[i]));
        }
        CHECK_NEAR(sum / COUNT / sqrt(variance), 0, five_errors);
        CHECK_NEAR(mean_product(w, w, COUNT, 1) / variance, 1, 1.5 * five_errors);
        CHECK_NEAR(mean_product(w, w, COUNT, 2) / (variance * variance), normal ? 3 : 1.8, 10 * five_errors);
        CHECK(normal ? largest > 7 && largest < 13 : largest > 1.999 && largest <= 2);

        const double *unrelated[] = {w + 1, w + 1024, other_seed, other_seed + 1, other_name};
        for (int i = 0; i < COUNT_OF(unrelated); i++)
            CHECK_NEAR(mean_product(w, unrelated[i], COUNT - 1024, 1) / variance, 0, five_errors);
        free(w);
        free(other_seed);
        free(other_name);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(any_range_round_trips_and_the_lowest_rank_wins),
        TEST_CASE(writers_that_overlap_in_part_of_a_chunk_all_return),
        TEST_CASE(ranks_that_start_differently_get_the_first_ranks_values),
        TEST_CASE(owned_ranges_tile_the_tensor_and_cost_no_data),
        TEST_CASE(written_weights_and_state_enter_the_next_update),
        TEST_CASE(a_written_gradient_is_the_one_applied_and_measured),
        TEST_CASE(a_scope_holds_everything_and_suspends_fetching),
        TEST_CASE(an_empty_scope_between_steps_changes_nothing),
        TEST_CASE(an_editors_changes_reach_every_rank_and_the_master),
        TEST_CASE(random_weights_ignore_ranks_stage_units_and_precision),
        TEST_CASE(random_weights_have_the_right_moments),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
