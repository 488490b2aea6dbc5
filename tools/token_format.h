/* Where a file's tokens lie, and their type. */
#ifndef SHERD_TOOLS_TOKEN_FORMAT_H
#define SHERD_TOOLS_TOKEN_FORMAT_H

#include "tools/token_file.h"

/* Reads the value of --token-type. */
int token_type_parse(const char *name, struct token_type *type);

/* Opens a file in the format that it states: NumPy's, llm.c's or Megatron's. Any other has the type `given`;
   without one, a .bin holds uint16 and the rest are text. Content that belies this is refused, and never
   chooses another type. The caller closes the file whether or not this succeeds. */
int token_format_open(struct token_file *file, const char *path, struct token_type given, int64_t vocabulary);

#endif
