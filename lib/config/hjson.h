/* Reads Hjson, and so JSON, into a tree that remembers lines. It knows nothing of keys. */
#ifndef SHERD_LIB_CONFIG_HJSON_H
#define SHERD_LIB_CONFIG_HJSON_H

#include "lib/config/arena.h"

enum { SHERD_HJSON_MAX_BYTES = 1 << 20, SHERD_HJSON_MAX_DEPTH = 32, SHERD_HJSON_MAX_VALUES = 10000 };

enum sherd_json_node_kind {
    SHERD_NODE_NULL,
    SHERD_NODE_BOOLEAN,
    SHERD_NODE_NUMBER,
    SHERD_NODE_STRING,
    SHERD_NODE_BARE, /* a string without quotes, which ran to the end of its line */
    SHERD_NODE_LIST,
    SHERD_NODE_OBJECT
};

struct sherd_json_node {
    enum sherd_json_node_kind kind;
    int line;
    const char *name; /* of an object's member */
    const char *text; /* a scalar as it was written, apart from quotes and escapes; otherwise "" */
    struct sherd_json_node *children, *next;
};

/* `text` has `length` bytes and then a NUL. Messages start with `source` and the line. A document is an
   object whose braces are optional, or null if it has only spaces and comments. */
int sherd_hjson_read_document(const char *source, const char *text, size_t length, struct sherd_arena *arena,
                              struct sherd_json_node *root);
int sherd_hjson_read_value(const char *source, const char *text, size_t length, struct sherd_arena *arena,
                           struct sherd_json_node *root);

/* NULL if the node is no object or has no such member. */
const struct sherd_json_node *sherd_hjson_member(const struct sherd_json_node *object, const char *name);

#endif
