/* How far training has come: all that a checkpoint holds besides arrays and user data. */
#ifndef SHERD_LIB_OPTIM_STATE_H
#define SHERD_LIB_OPTIM_STATE_H

#include "lib/optim/loss_scaler.h"
#include "lib/optim/optimizers.h"

struct sherd_counters {
    int64_t steps, updates, skipped, samples;
    int64_t hopeless_skips; /* in a row, with no lower loss scale to try */
    bool applied;
    double grad_norm, lr;
};

struct sherd_training_state {
    struct sherd_counters counters;
    struct sherd_loss_scaler scaler;
    bool *trainable;  /* by tensor */
    int64_t *updates; /* by tensor */
    double *
        callers_rates; /* by group: one that replaces the config's and the schedule's, or a negative number */
};

/* Makes the arrays, and leaves the rest. Destroy the state even if this fails. */
int sherd_training_state_allocate(struct sherd_training_state *state, const struct sherd_model *model);
void sherd_training_state_destroy(struct sherd_training_state *state);

/* The rates of a parameter group's next update. */
struct sherd_rates sherd_next_rates(const struct sherd_training_state *state,
                                    const struct sherd_settings *settings, const struct sherd_model *model,
                                    int group);

#endif
