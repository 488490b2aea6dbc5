/* Gradients from hand-in to settled sum. A hand-in is either reduced at once, or added to a local sum, which
   keeps the other ranks' slices on this rank until they are needed. */
#ifndef SHERD_LIB_RUNTIME_GRADIENTS_H
#define SHERD_LIB_RUNTIME_GRADIENTS_H

#include "lib/runtime/all_gather.h"
#include "lib/runtime/reduce_scatter.h"
#include "lib/runtime/second_sums.h"

struct sherd_unit_gradient {
    char *local_sum;     /* other ranks' slices that have not been sent, or NULL */
    double local_weight; /* the total sample weight in those */
    bool has_group_sum; /* the rest of the shard has the shard group's sum, which the replicas have yet to get
                         */
    bool outgrew_single_term; /* once, so it is likely to do so again */
};

struct sherd_gradients {
    const struct sherd_context *context;
    const struct sherd_adder *adder;
    struct sherd_reduce_scatter *reduce;
    struct sherd_all_gather *gather;
    struct sherd_second_sums *second_sums;
    bool deferring; /* the caller wants no messages */

    struct sherd_unit_gradient *units;
    bool *has_sum;                /* by unit; if not, the gradient is zero, whatever is stored */
    double *term_weights;         /* by unit: that of a single term which stands for the sum, or 0 */
    bool *is_scattered;           /* by unit: the replicas lack each other's slices */
    struct sherd_range unsettled; /* the units outside it have had no job since the latest settlement */
    double local_weight;          /* the most of any unit */
};

struct sherd_hand_in {
    int unit;
    char *buffer;   /* from sherd_gradients_lend */
    double weight;  /* of the micro-step's samples */
    bool is_early;  /* the micro-step is not the last */
    bool is_second; /* it goes to the unit's second sum */
};

/* This rank's share of the squared norm. */
struct sherd_squares {
    struct sherd_exact_sum shared, local; /* of ordinary tensors' sums, and of local tensors' means */
    int nonfinite_tensor;                 /* the first, or INT_MAX */
};

/* Leaves `deferring` as it is. Destroy them even if this fails. */
int sherd_gradients_init(struct sherd_gradients *gradients, struct sherd_reduce_scatter *reduce,
                         struct sherd_all_gather *gather, struct sherd_second_sums *second_sums);
void sherd_gradients_destroy(struct sherd_gradients *gradients);

/* A buffer for one unit's gradient. */
int sherd_gradients_lend(struct sherd_gradients *gradients, int unit, bool zeroed, char **buffer);

/* Takes that buffer back, and adds the weight times it to the unit's gradient. */
int sherd_gradients_hand_in(struct sherd_gradients *gradients, struct sherd_hand_in hand_in);

/* Adds the second sums to the first. */
int sherd_gradients_merge(struct sherd_gradients *gradients);

/* Reduces what was deferred, and waits until every rank's shard of the sum is complete. */
int sherd_gradients_settle(struct sherd_gradients *gradients);

/* Settles, so that the tensor's sum is stored even if it is zero; for `writing`, with no second sum beside
 * it. */
int sherd_gradients_expose(struct sherd_gradients *gradients, int id, bool writing);

/* Of the settled sums of the tensors that are `trainable`. */
int sherd_gradients_square(const struct sherd_gradients *gradients, const bool *trainable,
                           double local_divisor, struct sherd_squares *squares);

/* Forgets all gradients. */
int sherd_gradients_reset(struct sherd_gradients *gradients);

#endif
