/* What a folder of checkpoints holds, from the first lines of its manifests. */
#ifndef SHERD_LIB_CHECKPOINT_CATALOG_H
#define SHERD_LIB_CHECKPOINT_CATALOG_H

#include "lib/checkpoint/names.h"
#include "mpi/group.h"

/* An unreadable manifest may be damaged, newer or someone else's, so its folder is never touched. */
enum sherd_condition { SHERD_NO_MANIFEST, SHERD_UNREADABLE, SHERD_COMMITTED };

struct sherd_subfolder {
    struct sherd_name tag;
    enum sherd_condition condition;
    bool is_checked; /* the whole manifest has been read, and not only its start */
    uint64_t id;
    int64_t serial;
};

/* All zero is empty. */
struct sherd_catalog {
    struct sherd_subfolder *subfolders; /* committed ones last, the newest last */
    int count;
};

/* Replaces the catalog, which is empty after a failure. `group`, which may be NULL, is kept from timing out.
 */
int sherd_catalog_read(struct sherd_catalog *catalog, const char *dir, struct sherd_group *group);
void sherd_catalog_free(struct sherd_catalog *catalog);

/* Enters the newest checkpoint, in place of any with its tag. */
int sherd_catalog_enter(struct sherd_catalog *catalog, const struct sherd_subfolder *newest);

/* Brings all but the tag up to date, from the start of the manifest or from all of it. */
void sherd_subfolder_glance(struct sherd_subfolder *subfolder, const char *dir);
void sherd_subfolder_check(struct sherd_subfolder *subfolder, const char *dir);

/* False only if there is certainly no such entry. */
bool sherd_may_exist(const char *folder, const char *name);

/* Finds the checkpoint with `tag`, or without one the latest; `dir` may then be a checkpoint itself, for
   which *found is ".". */
int sherd_folder_find(const char *dir, const char *tag, struct sherd_group *group, struct sherd_name *found);

#endif
