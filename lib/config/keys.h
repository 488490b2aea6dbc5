/* What is known about each key. The table itself is keys.def. */
#ifndef SHERD_LIB_CONFIG_KEYS_H
#define SHERD_LIB_CONFIG_KEYS_H

#include "lib/optim/optimizers.h"

enum sherd_key_id {
#define KEY(id, ...) SHERD_KEY_##id,
#include "lib/config/keys.def"
#undef KEY
    SHERD_KEY_COUNT,
    SHERD_KEY_FIRST_PARAMETER = SHERD_KEY_WEIGHT_DECAY + 1 /* of lib/optim/keys.def */
};

enum sherd_key_type {
    SHERD_TYPE_BOOLEAN,
    SHERD_TYPE_INTEGER,
    SHERD_TYPE_BYTES, /* an integer that may have a unit */
    SHERD_TYPE_REAL,
    SHERD_TYPE_PAIR,   /* two reals */
    SHERD_TYPE_BOUNDS, /* a real, or a list of one per parameter group */
    SHERD_TYPE_CHOICE,
    SHERD_TYPE_TEXT,
    SHERD_TYPE_FEATURE /* anything, of which we note only whether it is switched on */
};

/* What Sherd does about a key. */
enum sherd_key_effect {
    SHERD_SHARED,   /* honours it, and all ranks must agree */
    SHERD_LOCAL,    /* honours it, and ranks may differ */
    SHERD_NEEDLESS, /* always does what it would permit */
    SHERD_IGNORED,  /* it concerns speed, PyTorch or the caller's own model and data */
    SHERD_EXACT,    /* it would give up precision, which Sherd keeps */
    SHERD_REFUSED   /* it would change the result, so it is an error when on, or above 1 */
};

enum sherd_key_flag {
    SHERD_ABOVE_LOW = 1 << 0,    /* the range excludes `low` */
    SHERD_BELOW_HIGH = 1 << 1,   /* the range excludes `high` */
    SHERD_REQUIRED = 1 << 2,     /* left to the caller if absent */
    SHERD_AUTO_IS_OPEN = 1 << 3, /* left to the caller if "auto" */
    SHERD_MINUS_ONE_IS_AUTO = 1 << 4,
    SHERD_ZERO_IS_DEFAULT = 1 << 5,
    SHERD_BOOLEAN_IS_NUMBER = 1 << 6,
    SHERD_OTHERS_REFUSED = 1 << 7,     /* any choice is read, so that an override can still replace it */
    SHERD_OTHERS_DEFAULT = 1 << 8,     /* an unknown choice warns and means the default */
    SHERD_ON_IF_EMPTY = 1 << 9,        /* a feature that {} switches on */
    SHERD_MAY_BE_LIST = 1 << 10,       /* of texts, which is kept as its JSON */
    SHERD_OFF_UNLESS_ENABLED = 1 << 11 /* a feature whose other members do not switch it on */
};

/* A list ends with a NULL name. Of several names with one meaning, the first is the one shown. */
struct sherd_choice {
    const char *name;
    int meaning;
};

struct sherd_key {
    const char *name;
    enum sherd_key_type type;
    const char *fallback; /* the default, as in a file; NULL: none */
    enum sherd_key_effect effect;
    double low, high; /* a `high` of 0 means no limit */
    const struct sherd_choice *choices;
    unsigned schedulers; /* a bit for each type that has this parameter; 0: it is no scheduler's */
    unsigned flags;
    const char *alias;
    const char *heading; /* starts a part of the manual */
    const char *help;
};

extern const struct sherd_key sherd_keys[SHERD_KEY_COUNT];

/* The key's choices in turn. After the last, or if it has none, the name is NULL. */
struct sherd_choice sherd_key_choice(const struct sherd_key *key, int number);

/* A bit for each optimizer that has this parameter; 0 for any other key. */
unsigned sherd_key_optimizers(const struct sherd_key *key);

/* The key with this name or alias, or -1. */
int sherd_find_key(const char *name);

/* Whether the key lies somewhere inside `section`. */
bool sherd_key_is_inside(const struct sherd_key *key, const char *section);

/* Whether any does. */
bool sherd_is_section(const char *name);

#endif
