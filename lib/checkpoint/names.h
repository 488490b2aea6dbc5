/* How tags, files, tensors and checksums are spelt in a checkpoint. No file name is ever taken from a
   manifest, and a tag is checked wherever it comes from, so no path leads out of the folder. */
#ifndef SHERD_LIB_CHECKPOINT_NAMES_H
#define SHERD_LIB_CHECKPOINT_NAMES_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

#define SHERD_MANIFEST_NAME "manifest.json"
#define SHERD_LATEST_NAME   "latest"

enum { SHERD_LONGEST_TAG = 200, SHERD_HEX_DIGITS = 16 };

/* Of a tensor, a state or user data. */
enum { SHERD_LONGEST_SAVED_NAME = 1000, SHERD_LONGEST_ESCAPED_NAME = 3 * SHERD_LONGEST_SAVED_NAME };

/* Returned by value, so that sherd_hex(x).text can be an argument. */
struct sherd_name {
    char text[SHERD_LONGEST_TAG + 1];
};

struct sherd_name sherd_namef(const char *format, ...) SHERD_PRINTF(1, 2);

bool sherd_is_tag(const char *text);
int sherd_check_tag(const char *text);

/* Fails if the path that a caller gave is NULL, empty or too long. */
int sherd_check_folder_argument(const char *dir);

int sherd_join_path(char path[PATH_MAX], const char *folder, const char *name);

struct sherd_name sherd_hex(uint64_t value);

/* Reads the SHERD_HEX_DIGITS lower-case digits at the start of `text`. */
bool sherd_scan_hex(const char *text, uint64_t *value);

/* Every save has an id, which is in the names of its files. The draft becomes the manifest. */
struct sherd_name sherd_shard_name(uint64_t id, int shard);
struct sherd_name sherd_draft_name(uint64_t id);

/* Whether `name` is one of those two kinds, and of which save. */
bool sherd_is_file_of_save(const char *name, uint64_t *id);

/* A file of an export, until all of them are whole. */
#define SHERD_EXPORT_DRAFT_PREFIX ".sherd-export-"
struct sherd_name sherd_export_draft_name(int number);

/* Any bytes as printable ASCII, with %XX for the others and for '%'. A name's colons are escaped too. `text`
   has room for three times the bytes and a NUL, whose place is returned. */
char *sherd_escape_bytes(char *text, const void *bytes, int64_t size);
char *sherd_escape_name(char *text, const char *name);

/* Copies up to `capacity` of the bytes that `text` stands for. Returns their number, or -1 if it is
   malformed. */
int64_t sherd_unescape(const char *text, void *bytes, int64_t capacity);

/* Whether sherd_escape_name could have made `text`. Each name has one spelling, so they can be compared as
   they are. */
bool sherd_is_escaped_name(const char *text);

#endif
