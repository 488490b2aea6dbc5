/* Reads JSON of any size in little memory. The caller walks through the large objects, arrays and strings,
   and Jansson parses the small values inside them. */
#ifndef SHERD_LIB_CHECKPOINT_JSON_READER_H
#define SHERD_LIB_CHECKPOINT_JSON_READER_H

#include <jansson.h>
#include <stdbool.h>

#include "lib/checkpoint/input_file.h"

/* The most bytes of a key, or of a value that is parsed whole. */
enum { SHERD_LONGEST_JSON_VALUE = 1 << 16 };

struct sherd_json_reader;

/* Reads one value. `key` is that of a member, or NULL. */
typedef int (*sherd_json_visitor)(struct sherd_json_reader *reader, const char *key, void *context);

/* Visits each member of the object that fills `size` bytes of the file. */
int sherd_json_read_object(const struct sherd_input_file *file, int64_t offset, int64_t size,
                           sherd_json_visitor visit, void *context);

/* Visits a value of at most `size` bytes that starts at `offset`, which is from sherd_json_offset. */
int sherd_json_read_at(const struct sherd_input_file *file, int64_t offset, int64_t size,
                       sherd_json_visitor visit, void *context);

/* ---- For a visitor, at the start of its value ---- */

/* The value's first character, and its place in the file. */
char sherd_json_peek(const struct sherd_json_reader *reader);
int64_t sherd_json_offset(const struct sherd_json_reader *reader);

/* Visits each member of an object, or each item of an array. */
int sherd_json_visit(struct sherd_json_reader *reader, sherd_json_visitor visit, void *context);

/* Parses a small value, which lasts until the next is parsed. */
int sherd_json_parse(struct sherd_json_reader *reader, json_t **value);

int sherd_json_skip(struct sherd_json_reader *reader);

/* Sets *character to the next of a string, or to EOF after the last. Beyond ASCII the number says no more
   than that. */
int sherd_json_next_character(struct sherd_json_reader *reader, int *character);

#endif
