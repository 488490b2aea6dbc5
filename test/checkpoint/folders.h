/* Looking into, copying and tampering with folders of checkpoints. Names are within the scratch folder. */
#ifndef SHERD_TEST_CHECKPOINT_FOLDERS_H
#define SHERD_TEST_CHECKPOINT_FOLDERS_H

#include "test/models/files.h"

struct path named(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* `from` is a full path. Copies and tallies leave out the claims of running engines. */
void copy_tree(const char *from, const char *name);
void remove_tree(const char *name);
bool exists(const char *name);

struct tally {
    int64_t files, folders, bytes; /* the top folder included */
};

struct tally tally_tree(const char *name);

/* The name of a shard of the checkpoint in `folder`. */
struct path shard_of(const char *folder, int number);

/* Replaces the first `old` in a file by `replacement`. */
void replace_in(const char *name, const char *old, const char *replacement);

/* Gives a manifest's text, which has been edited, the checksum that makes it valid. */
void seal_manifest(char *text, size_t size);

/* replace_in and seal_manifest, for the checkpoint in `folder`. */
void edit_manifest(const char *folder, const char *old, const char *replacement);

/* Replaces a shard and its checksum in the manifest. */
void replace_shard(const char *folder, int number, const char *bytes, size_t size);

#endif
