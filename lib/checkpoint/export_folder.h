/* The folder of an export, which one process handles. Afterwards it holds one model, never parts of two. */
#ifndef SHERD_LIB_CHECKPOINT_EXPORT_FOLDER_H
#define SHERD_LIB_CHECKPOINT_EXPORT_FOLDER_H

#include "lib/checkpoint/export_files.h"

/* Fails if a file of another model would stay beside the export, whose tensors must be listed. */
int sherd_check_destination(const struct sherd_export *export);

/* Adds the config and the tokenizer to the finished drafts, and gives all of them their names. */
int sherd_commit_export(const struct sherd_export *export);

/* For after a failure, whose message it leaves standing. */
void sherd_delete_export_drafts(const char *dir);

#endif
