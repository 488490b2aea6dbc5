/* A load first does everything that can fail without changing the contents: it matches the model, locates
   this rank's ranges, and verifies every shard on one rank or another. Only then does it read. */
#ifndef SHERD_LIB_CHECKPOINT_LOAD_H
#define SHERD_LIB_CHECKPOINT_LOAD_H

#include "lib/checkpoint/contents.h"

/* (C) No unit may be gathered, and no save under way. User data may take `user_room` bytes of memory.
 *verdict is a refusal that has changed nothing, or 0. */
int sherd_load_checkpoint(const struct sherd_contents *contents, const char *dir, const char *tag,
                          bool weights_only, int64_t user_room, int *verdict);

#endif
