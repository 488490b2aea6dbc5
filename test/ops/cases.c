#include "test/ops/cases.h"

const struct test_case operation_cases[] = {
    TEST_CASE(sums_convert_between_all_types),
    TEST_CASE(products_in_each_form),
    TEST_CASE(column_sums_set_or_add),
    TEST_CASE(embeddings_in_pieces),
    TEST_CASE(layer_and_rms_norms),
    TEST_CASE(activations_with_and_without_a_factor),
    TEST_CASE(rotations_turn_and_turn_back),
    TEST_CASE(causal_attention),
    TEST_CASE(logits_fold_in_runs_of_columns),
    TEST_CASE(convolutions_and_their_transposes),
    TEST_CASE(combinations_with_strides),
    TEST_CASE(scaling_by_channel),
    TEST_CASE(pooling_and_upsampling),
    TEST_CASE(group_norms),
    TEST_CASE(weighted_losses),
    {0},
};
