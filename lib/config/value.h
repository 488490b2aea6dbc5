/* A key's value, typed and checked, with the place it came from. */
#ifndef SHERD_LIB_CONFIG_VALUE_H
#define SHERD_LIB_CONFIG_VALUE_H

#include "base/text.h"
#include "lib/config/hjson.h"
#include "lib/config/keys.h"

enum sherd_value_state {
    SHERD_VALUE_ABSENT,
    SHERD_VALUE_NULL, /* as absent, but it hides an earlier value */
    SHERD_VALUE_AUTO,
    SHERD_VALUE_GIVEN
};

/* The meaning of a choice that is not in the key's list. */
enum { SHERD_OTHER_CHOICE = -1 };

/* Whatever it points to is static or lives in an arena. */
struct sherd_value {
    enum sherd_value_state state;
    int64_t integer; /* also a boolean, a feature, or the meaning of a choice */
    double real;
    const double *list; /* in place of `real` where `count` is not 0 */
    int count;
    const char *text; /* also the name of a choice */

    int origin;
    const char *source; /* a file's name, or words that explain the origin */
    int line;           /* 0 outside files and strings */
};

struct sherd_value_text {
    char text[SHERD_PATH_SIZE];
};

struct sherd_place {
    char text[512];
};

/* Sets all of *value but its origin. The message says what the key allows, but not where the node is. */
int sherd_value_convert(const struct sherd_key *key, const struct sherd_json_node *node,
                        struct sherd_arena *arena, struct sherd_value *value);

/* Turns a value written as for sherd_config_set into a node. `key` is NULL for a section. */
int sherd_value_parse(const struct sherd_key *key, const char *name, const char *text,
                      struct sherd_arena *arena, struct sherd_json_node *node);

/* True, false and their other spellings; returns false for anything else. */
bool sherd_node_as_boolean(const struct sherd_json_node *node, bool *truth);

bool sherd_node_is_auto(const struct sherd_json_node *node);

/* The reverse of parsing and converting. Equal values give equal text. */
struct sherd_value_text sherd_value_text(const struct sherd_key *key, const struct sherd_value *value);

bool sherd_values_equal(const struct sherd_key *key, const struct sherd_value *a,
                        const struct sherd_value *b);

/* Such as "ds_config.json:12" or "default". */
struct sherd_place sherd_value_place(const struct sherd_value *value);

/* Such as "an integer from 0 to 3". */
struct sherd_phrase sherd_allowed_values(const struct sherd_key *key);

#endif
