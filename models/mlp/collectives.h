/* How an MLP's collective calls begin and end, on the ranks that train and on those that do not. */
#ifndef SHERD_MODELS_MLP_COLLECTIVES_H
#define SHERD_MODELS_MLP_COLLECTIVES_H

#include "models/mlp/mlp.h"

/* (C) Begins every collective call: compares its name and `size` bytes of arguments with rank 0's, and shares
   `status`. The model may be NULL. */
int sherd_mlp_begin_collective(const sherd_mlp *model, const char *call, const void *arguments, size_t size,
                               int status);

/* (C) Ends work on the training engine, which may have failed halfway on this rank alone. */
int sherd_mlp_end_collective(const sherd_mlp *model, int status);

/* (C) Gives every rank the `values` of rank 0. */
int sherd_mlp_broadcast(const sherd_mlp *model, double *values, int64_t count);

#endif
