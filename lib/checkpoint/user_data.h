/* The caller's named bytes, and their share of the budget. */
#ifndef SHERD_LIB_CHECKPOINT_USER_DATA_H
#define SHERD_LIB_CHECKPOINT_USER_DATA_H

#include <jansson.h>

#include "lib/engine.h"

struct sherd_user_value {
    char *name; /* escaped */
    char *bytes;
    int64_t size;
};

struct sherd_user_data {
    struct sherd_user_value *values;
    int count;
    json_t *positions; /* by name */
    int64_t bytes;     /* of all values */
    int64_t memory;    /* with their names and tables */
};

/* What a value of this escaped name and size adds to `memory`. */
int64_t sherd_user_value_memory(const char *name, int64_t size);

/* Fails unless the budget of a committed engine has room for user data that take so much memory in all. */
int sherd_user_data_check_room(const sherd_engine *engine, int64_t memory);

/* Gives the escaped name a value of `size` bytes, for the caller to fill. A failure changes nothing. */
int sherd_user_data_make(sherd_engine *engine, const char *name, int64_t size, char **bytes);

/* NULL if there is no such escaped name; `data` may be NULL. */
const struct sherd_user_value *sherd_user_data_find(const struct sherd_user_data *data, const char *name);

void sherd_user_data_clear(sherd_engine *engine);
void sherd_user_data_free(struct sherd_user_data *data);

/* Checks the arguments of a call that reads user data, and escapes the name. */
int sherd_check_user_data_query(const char *name, const void *bytes, int64_t capacity, const int64_t *size,
                                char *escaped);

#endif
