/* The text of a safetensors header, one entry at a time. */
#ifndef SHERD_LIB_CHECKPOINT_HEADER_H
#define SHERD_LIB_CHECKPOINT_HEADER_H

#include <stdint.h>

#include "lib/checkpoint/names.h"

/* A header is its length in 8 bytes, this, any more metadata, "}", the entries, "}" and spaces. */
#define SHERD_HEADER_OPENING "{\"__metadata__\":{\"format\":\"pt\""

/* Room for any entry, also with a name of nothing but control characters. */
enum { SHERD_ENTRY_SIZE = 6 * SHERD_LONGEST_ESCAPED_NAME + 512 };

/* Writes `text` as the inside of a JSON string, which takes at most 6 times its length. Returns the end. */
char *sherd_quote(char *to, const char *text);

/* Writes a comma and the entry of a tensor whose data start at `begin`. Returns the length. */
int sherd_format_entry(char text[SHERD_ENTRY_SIZE], const char *name, int type, int ndim,
                       const int64_t *shape, int64_t begin);

/* The size of a header of `length` bytes, once it is padded so that the data start on a page. */
int sherd_pad_header(int64_t length, int64_t *size);

#endif
