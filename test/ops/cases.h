/* The tests of the operations, which run alike on either table. */
#ifndef SHERD_TEST_OPS_CASES_H
#define SHERD_TEST_OPS_CASES_H

#include "test/ops/trial.h"

/* linear.c */
void sums_convert_between_all_types(void);
void products_in_each_form(void);
void column_sums_set_or_add(void);
void embeddings_in_pieces(void);

/* rows.c */
void layer_and_rms_norms(void);
void activations_with_and_without_a_factor(void);
void rotations_turn_and_turn_back(void);

/* attention.c */
void causal_attention(void);

/* losses.c */
void logits_fold_in_runs_of_columns(void);

/* convolutions.c */
void convolutions_and_their_transposes(void);

/* fields.c */
void combinations_with_strides(void);
void scaling_by_channel(void);
void pooling_and_upsampling(void);
void group_norms(void);
void weighted_losses(void);

extern const struct test_case operation_cases[];

#endif
