/* A folder of checkpoints, as one rank handles it for all. A checkpoint exists from the moment its manifest
   has its name until the manifest is deleted; files that no manifest claims are leftovers. `group`, which may
   be NULL, is kept from timing out. */
#ifndef SHERD_LIB_CHECKPOINT_FOLDER_H
#define SHERD_LIB_CHECKPOINT_FOLDER_H

#include "lib/checkpoint/names.h"
#include "mpi/group.h"

/* Finds the checkpoint with `tag`, or without one the latest; `dir` may then be a checkpoint itself, for
   which *found is ".". */
int sherd_folder_find(const char *dir, const char *tag, struct sherd_group *group, struct sherd_name *found);

/* Removes leftovers, and creates the tag's folder with an empty draft in it. *serial is greater than any
   other checkpoint's. */
int sherd_folder_prepare(const char *dir, const char *tag, uint64_t id, struct sherd_group *group,
                         int64_t *serial);

/* Turns the draft into a manifest with this text, and makes the tag the latest. */
int sherd_folder_commit(const char *dir, const char *tag, uint64_t id, const char *manifest);

/* Removes leftovers and, unless `keep` is 0, the oldest checkpoints beyond that many, though never
   the one with `tag`. It goes on after a failure, and returns the last. */
int sherd_folder_tidy(const char *dir, const char *tag, int keep, struct sherd_group *group);

#endif
