/* The ways in which real models use units, each against the serial reference. */
#include <math.h>
#include <stdlib.h>

#include "test/engine/twin.h"

enum { RANKS = 4 };

static void gradients_read_back_as_the_unscaled_mean(void)
{
    for (int type = SHERD_F64; type <= SHERD_F16; type++) {
        for (struct job job = job_in(type, 2); next_stage(&job);) {
            struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 2, "");
            for (int micro_step = 0; micro_step < 2; micro_step++) {
                twin_pass(&twin);
                twin_check_gradients(&twin);
                twin_step(&twin);
            }
            twin_close(&twin);
        }
    }
}

static void clipped_training_matches_in_every_placement(void)
{
    struct recipe clipped = sgd_recipe;
    clipped.clipping = 0.3;
    for (struct job job = job_on(3); next_placement(&job);) {
        struct twin twin = twin_open(&job, &layered_model, clipped, 2, "");
        twin_train(&twin, 6);
        twin_close(&twin);
    }
}

static void momentum_matches_with_any_buckets_and_fp16_messages(void)
{
    static const char *const configs[] = {
        "communication_data_type: 'fp16'",
        "zero_optimization: {reduce_bucket_size: 5e8, allgather_bucket_size: 5e8, sub_group_size: 1e9}"};
    for (int i = 0; i < COUNT_OF(configs); i++) {
        for (struct job job = job_in(SHERD_F16, 2); next_stage(&job);) {
            struct twin twin = twin_open(&job, &layered_model, sgd_recipe, 2, configs[i]);
            twin_train(&twin, 6);
            twin_close(&twin);
        }
    }
}

static void a_callers_array_is_free_once_it_is_added(void)
{
    if (skips_below(2))
        return;
    for (struct job job = job_on(2); next_stage(&job);) {
        sherd_engine *engine =
            make_pair(&job, "zero_optimization: {overlap_comm: true, reduce_bucket_size: 5e8}");
        void *array = make_zeros(VECTOR_SIZE);
        for (int type = SHERD_F64; type <= SHERD_F16; type++) {
            for (int i = 0; i < VECTOR_SIZE; i++)
                set_element(array, type, i, job.rank + 1);
            CHECK_OK(sherd_acquire(engine, A, SHERD_BACKWARD));
            CHECK_OK(sherd_add_gradient(engine, A, type, array));
            for (int i = 0; i < VECTOR_SIZE; i++)
                set_element(array, type, i, NAN);
            CHECK_OK(sherd_release(engine, A));
        }
        CHECK_OK(sherd_step(engine));
        CHECK(field_is(engine, A, "weights", -4 * 1.5, 0));
        free(array);
        CHECK_OK(sherd_free(engine));
    }
}

static void a_unit_used_twice_gets_both_gradients(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        struct twin twin = twin_open(&job, &layered_model, sgd_recipe, 1, "");
        twin_backward(&twin, 0);
        twin_backward(&twin, 1);
        twin_backward(&twin, 0);
        twin_step(&twin);
        twin_close(&twin);
    }
}

static void a_nested_acquire_lasts_until_its_last_release(void)
{
    for (struct job job = job_on(2); next_placement(&job);) {
        struct twin twin = twin_open(&job, &layered_model, sgd_recipe, 1, "");
        const void *before, *after;
        twin_acquire(&twin, 0, SHERD_BACKWARD);
        CHECK_OK(sherd_weights(twin.engine, 1, SHERD_WORKING, &before));
        twin_differentiate_unit(&twin, 0, ADDED_IN_PLACE);
        twin_pass(&twin);
        twin_backward(&twin, 1); /* would take over any buffer that the inner release gave back */
        CHECK_OK(sherd_weights(twin.engine, 1, SHERD_WORKING, &after));
        CHECK(after == before);
        twin_check_held_weights(&twin, 0);
        twin_differentiate_unit(&twin, 0, ADDED_IN_PLACE);
        twin_release(&twin, 0);
        twin_step(&twin);
        twin_close(&twin);
    }
}

static void recomputing_during_backward_changes_nothing(void)
{
    for (int type = SHERD_F32; type <= SHERD_BF16; type++) {
        for (struct job job = job_in(type, 2); next_stage(&job);) {
            struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 1, "");
            for (int step = 0; step < 3; step++) {
                twin_recomputing_pass(&twin);
                twin_check_gradients(&twin);
                twin_step(&twin);
            }
            twin_close(&twin);
        }
    }
}

static void forward_only_passes_leave_no_trace(void)
{
    for (struct job job = job_on(2); next_placement(&job);) {
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 2, "");
        for (int micro_step = 0; micro_step < 4; micro_step++) {
            twin_train(&twin, 1);
            twin_forward(&twin);
            twin_forward(&twin);
        }
        CHECK(field_is(twin.engine, 2, "gradient", 0, 0));
        twin_close(&twin);
    }
}

static void unused_tensors_still_decay_and_coast(void)
{
    for (struct job job = job_on(2); next_stage(&job);) {
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 1, "");
        twin_train(&twin, 1);
        for (int step = 0; step < 3; step++) {
            twin_acquire(&twin, 1, SHERD_BACKWARD);
            twin_differentiate(&twin, 4, EVERY_RANK, ADDED_IN_PLACE);
            twin_release(&twin, 1);
            twin_step(&twin);
        }
        twin_close(&twin);
    }
}

/* Adam's bias correction shows whether the tensor's own count of updates stood still. */
static void a_tensor_switched_off_stands_still(void)
{
    for (struct job job = job_in(SHERD_BF16, 2); next_placement(&job);) {
        struct twin twin = twin_open(&job, &layered_model, adamw_recipe, 1, "");
        twin_set_trainable(&twin, 1, false);
        twin_train(&twin, 1);
        twin_set_trainable(&twin, 1, true);
        twin_set_trainable(&twin, 2, false);
        twin_train(&twin, 2);
        twin_set_trainable(&twin, 2, true);
        twin_train(&twin, 1);
        twin_close(&twin);
    }
}

static void frozen_integer_and_fp32_tensors_share_a_16_bit_unit(void)
{
    static const struct model_spec mixed = {.units = 1,
                                            .tensors = 5,
                                            .specs = {{0, 1500, SHERD_I32, SHERD_FROZEN},
                                                      {0, 1031, SHERD_WORKING, 0},
                                                      {0, 1025, SHERD_F32, 0},
                                                      {0, 3, SHERD_I64, SHERD_FROZEN},
                                                      {0, 2000, SHERD_WORKING, SHERD_FROZEN}}};
    for (struct job job = job_in(SHERD_F16, 3); next_placement(&job);) {
        struct twin twin = twin_open(&job, &mixed, adamw_recipe, 1, "");
        twin_train(&twin, 3);
        CHECK_EQUAL(statistic(twin.engine, "parameters"), 5559);
        CHECK_EQUAL(statistic(twin.engine, "trainable_parameters"), 2056);
        twin_close(&twin);
    }
}

static void three_engines_interleave_and_clear_their_gradients(void)
{
    struct twin twins[3];
    for (int i = 0; i < 3; i++) {
        struct job job = job_on(RANKS);
        job.stage = 1 + i;
        job.optimizer_tier = "nvme";
        twins[i] = twin_open(&job, &layered_model, i == 1 ? adamw_recipe : sgd_recipe, 1, "");
        twins[i].random += (uint64_t)i;
    }
    for (int round = 0; round < 3; round++) {
        for (int unit = 0; unit < layered_model.units; unit++)
            for (int i = 0; i < 3; i++)
                twin_backward(&twins[i], unit);
        for (int i = 0; i < 3; i++)
            (round == 1 ? twin_clear_gradients : twin_step)(&twins[i]);
    }
    for (int i = 0; i < 3; i++)
        twin_close(&twins[i]);
}

static void two_optimizers_train_disjoint_parts_of_a_model(void)
{
    static const struct model_spec head = {.units = 1, .tensors = 1, .specs = {{0, 2049, SHERD_WORKING, 0}}};
    for (struct job job = job_in(SHERD_F64, 2); next_stage(&job);) {
        struct twin body_twin = twin_open(&job, &layered_model, sgd_recipe, 1, "");
        struct twin head_twin = twin_open(&job, &head, adamw_recipe, 1, "");
        for (int step = 0; step < 20; step++) {
            twin_pass(&head_twin);
            twin_train(&body_twin, 1);
            twin_step(&head_twin);
        }
        twin_close(&body_twin);
        twin_close(&head_twin);
    }
}

static void a_sub_communicator_needs_nothing_from_other_ranks(void)
{
    if (skips_below(RANKS))
        return;
    struct job job = job_on(RANKS);
    MPI_Comm evens;
    MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2 ? MPI_UNDEFINED : 0, 0, &evens);
    job.comm = evens;
    job.rank /= 2;
    job.ranks = 2;
    while (next_stage(&job)) {
        struct twin twin = twin_open(&job, &layered_model, sgd_recipe, 1, "");
        CHECK_EQUAL(statistic(twin.engine, "rank"), job.rank);
        twin_train(&twin, 3);
        twin_close(&twin);
    }
    if (evens != MPI_COMM_NULL)
        MPI_Comm_free(&evens);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(gradients_read_back_as_the_unscaled_mean),
        TEST_CASE(clipped_training_matches_in_every_placement),
        TEST_CASE(momentum_matches_with_any_buckets_and_fp16_messages),
        TEST_CASE(a_callers_array_is_free_once_it_is_added),
        TEST_CASE(a_unit_used_twice_gets_both_gradients),
        TEST_CASE(a_nested_acquire_lasts_until_its_last_release),
        TEST_CASE(recomputing_during_backward_changes_nothing),
        TEST_CASE(forward_only_passes_leave_no_trace),
        TEST_CASE(unused_tensors_still_decay_and_coast),
        TEST_CASE(a_tensor_switched_off_stands_still),
        TEST_CASE(frozen_integer_and_fp32_tensors_share_a_16_bit_unit),
        TEST_CASE(three_engines_interleave_and_clear_their_gradients),
        TEST_CASE(two_optimizers_train_disjoint_parts_of_a_model),
        TEST_CASE(a_sub_communicator_needs_nothing_from_other_ranks),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "4", .cases = cases});
}
