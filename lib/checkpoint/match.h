/* Whether what a file holds fits the model. */
#ifndef SHERD_LIB_CHECKPOINT_MATCH_H
#define SHERD_LIB_CHECKPOINT_MATCH_H

#include "lib/checkpoint/manifest.h"

/* Fails unless the tensor that `path` holds as `name` has the model's shape, and a type that converts. */
int sherd_check_fit(const struct sherd_tensor *tensor, const char *path, const char *name, const char *dtype,
                    int ndim, const int64_t *shape);

/* The manifest's numbers for the model's tensors and fields. */
struct sherd_match {
    int *tensors;
    int fields[1 + SHERD_MOST_STATES], field_count;
};

/* The caller frees match->tensors in any case. */
int sherd_match_checkpoint(struct sherd_match *match, const struct sherd_contents *contents,
                           const struct sherd_manifest *manifest, bool weights_only);

/* Whether one of the model's tensors takes its optimizer state from the checkpoint. */
static inline bool sherd_has_saved_state(const struct sherd_match *match, const struct sherd_model *model,
                                         const struct sherd_manifest *manifest, int tensor)
{
    return !manifest->tensors[match->tensors[tensor]].frozen &&
           !(model->tensors[tensor].flags & SHERD_FROZEN);
}

#endif
