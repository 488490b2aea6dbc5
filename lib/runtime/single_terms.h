/* A GPU's sum of one 16-bit term goes to host memory as that term, which halves its traffic. It lies at the
   start of the sum's home, which is the whole unit's. Whoever reads it multiplies it by its weight, and so
   gets the bits that the sum would have had. */
#ifndef SHERD_LIB_RUNTIME_SINGLE_TERMS_H
#define SHERD_LIB_RUNTIME_SINGLE_TERMS_H

#include "lib/runtime/adder.h"

/* Queues the copy and the sum's squares. SHERD_QUEUE_COMPUTE is then behind all use of the gradient. */
void sherd_store_single_term(const struct sherd_adder *adder, const struct sherd_unit_plan *unit,
                             char *gradient, double weight);

/* Makes an ordinary sum of it, in place, once it has arrived. */
int sherd_widen_single_term(const struct sherd_storage *storage, const struct sherd_unit_plan *unit,
                            double weight);

#endif
