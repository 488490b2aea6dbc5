/* A checkpoint on disk, as its readers see it. `group` may be NULL; otherwise it is kept from timing out. */
#ifndef SHERD_LIB_CHECKPOINT_CHECKPOINT_H
#define SHERD_LIB_CHECKPOINT_CHECKPOINT_H

#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/names.h"

struct sherd_checkpoint {
    char folder[PATH_MAX];
    struct sherd_manifest manifest;
};

/* `found` is from sherd_folder_find. Free the manifest even if this fails. */
int sherd_checkpoint_read(struct sherd_checkpoint *checkpoint, const char *dir, const char *found);

#endif
