/* Data-parallel training as a textbook has it: serial, unsharded and in fp64. It shares no code with Sherd.
 */
#ifndef SHERD_TEST_REFERENCE_H
#define SHERD_TEST_REFERENCE_H

#include <stdbool.h>
#include <stdint.h>

enum rule { RULE_SGD, RULE_ADAMW, RULE_LAMB };

struct recipe {
    enum rule rule;
    double lr, weight_decay;
    double momentum;   /* SGD's, or the others' beta1 */
    double beta2, eps; /* not for SGD */
    bool eps_inside_sqrt;
    double clipping; /* 0: none */
};

struct reference_tensor {
    int64_t count, updates;
    bool trainable, decays;
    double *weights, *first_moment, *second_moment;
    double *sum; /* of weight * gradient, since the latest boundary */
};

/* Averages, clips and applies the sums, and clears them. Returns the norm before clipping. If that is NaN,
   or the total weight is 0, nothing is updated. */
double reference_update(const struct recipe *recipe, struct reference_tensor *tensors, int count,
                        double total_weight);

#endif
