/* Tells each rank of an engine where its slices lie in a checkpoint. A rank looks only into the shards that
   its share reaches, and sends the extents that it finds there to the ranks that want them. */
#ifndef SHERD_LIB_CHECKPOINT_LOCATE_H
#define SHERD_LIB_CHECKPOINT_LOCATE_H

#include "lib/checkpoint/extents.h"
#include "lib/checkpoint/match.h"

/* (C) The shards must have been verified. The order is that in which sherd_overwrite_slices asks. All
   ranks get the same result. The caller frees the items in any case. */
int sherd_locate_slices(const struct sherd_context *context, const struct sherd_manifest *manifest,
                        const struct sherd_match *match, struct sherd_extents *extents);

#endif
