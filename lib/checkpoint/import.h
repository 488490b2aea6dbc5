/* Reads weights from safetensors files: checks everything, agrees, and only then copies. */
#ifndef SHERD_LIB_CHECKPOINT_IMPORT_H
#define SHERD_LIB_CHECKPOINT_IMPORT_H

#include "lib/runtime/storage.h"

struct sherd_import_request {
    const char *path;
    const char *prefix, *tied_name, *alias; /* or NULL */
    struct sherd_range units;               /* to be replaced */
    bool is_strict;                         /* each entry must be some tensor's */
};

/* (C) No unit may be gathered, and no save under way. *verdict is a refusal that has changed nothing, or 0.
 */
int sherd_import_files(struct sherd_storage *storage, const struct sherd_import_request *request,
                       int *verdict);

#endif
