/* The engine's passes over blocks, as launches on its GPU. The blocks' sums of squares stay there too. */
#ifndef SHERD_LIB_GPU_PASSES_H
#define SHERD_LIB_GPU_PASSES_H

#include "lib/engine.h"

/* What happens to a gradient before its reduction starts is queued in the caller's stream, so that it holds
   up no earlier reduction. */
void sherd_gpu_add(const struct sherd_addition *addition, struct sherd_range blocks);
void sherd_gpu_convert(sherd_engine *engine, const struct sherd_unit_layout *unit, struct sherd_view to,
                       struct sherd_view from);

/* sherd_add_gradient, for `values` on the GPU or the host. */
int sherd_gpu_add_values(sherd_engine *engine, const struct sherd_member *member, void *gradient, int type,
                         const void *values);

void sherd_gpu_update(sherd_engine *engine, int unit, const struct sherd_view views[SHERD_ARRAYS],
                      struct sherd_range blocks);

/* The rest do nothing without a GPU. */

/* Adds the squares of this rank's slices of the trainable gradients to `sum`, and sets *added. If they are
   not finite it pulls them instead. */
int sherd_gpu_add_squares(sherd_engine *engine, struct sherd_exact_sum *sum, bool *added);

/* Brings the reducer's squares and the tensors' nonfinite_rank up to date; and sends changed squares back. */
int sherd_gpu_pull_squares(sherd_engine *engine);
int sherd_gpu_push_squares(sherd_engine *engine);

void sherd_gpu_forget_culprits(sherd_engine *engine);

/* Brings the updater's block_norms up to date. */
int sherd_gpu_pull_lamb_norms(sherd_engine *engine);

#endif
