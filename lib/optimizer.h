/* The built-in optimizers: their states, and the coefficients that turn a kernel's rule into each of them. */
#ifndef SHERD_LIB_OPTIMIZER_H
#define SHERD_LIB_OPTIMIZER_H

#include "kernels/kernels.h"
#include "lib/schedule.h"

/* The names of the optimizer's states, ending with NULL. */
const char *const *sherd_optimizer_states(const struct sherd_optimizer_settings *optimizer);

/* The coefficients of a tensor's `number`-th update, counted from 1. The divisor is left for the caller. */
struct sherd_update sherd_optimizer_update(const struct sherd_optimizer_settings *optimizer,
                                           struct sherd_rates rates, double weight_decay, int64_t number);

/* Lamb's factor on a tensor's step, from the squared norms of its weights and of its direction. */
double sherd_lamb_trust(const struct sherd_optimizer_settings *optimizer, double weight_squares,
                        double direction_squares);

#endif
