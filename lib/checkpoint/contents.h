/* What a checkpoint is made from, and loaded into. */
#ifndef SHERD_LIB_CHECKPOINT_CONTENTS_H
#define SHERD_LIB_CHECKPOINT_CONTENTS_H

#include "lib/checkpoint/user_data.h"
#include "lib/optim/state.h"
#include "lib/runtime/storage.h"

struct sherd_contents {
    const struct sherd_context *context;
    struct sherd_storage *storage;
    const struct sherd_optimizer *optimizer;
    struct sherd_training_state *state;
    struct sherd_user_data *user_data;
    const int *order; /* in which the units will next be wanted */
};

#endif
