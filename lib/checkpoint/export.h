/* Exports an engine's weights, of which each rank writes its own slices. */
#ifndef SHERD_LIB_CHECKPOINT_EXPORT_H
#define SHERD_LIB_CHECKPOINT_EXPORT_H

#include "lib/checkpoint/contents.h"

/* (C) No save may be under way, since the plan has buffers for one of the two. *verdict is a refusal, or 0.
 */
int sherd_export_contents(const struct sherd_contents *contents, const char *dir, int type,
                          int64_t file_bytes, int *verdict);

/* Fails if an export of this model into `dir` would be refused for what is there. */
int sherd_check_export_of(const struct sherd_model *model, const struct sherd_user_data *data,
                          const char *dir);

#endif
