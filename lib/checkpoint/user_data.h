/* The caller's named bytes. */
#ifndef SHERD_LIB_CHECKPOINT_USER_DATA_H
#define SHERD_LIB_CHECKPOINT_USER_DATA_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct sherd_user_value {
    char *name; /* escaped */
    char *bytes;
    int64_t size;
};

/* All zero is empty. */
struct sherd_user_data {
    struct sherd_user_value *values;
    int count;
    json_t *positions;   /* by name */
    int64_t bytes;       /* of all values */
    int64_t memory;      /* with their names and tables */
    char *source_folder; /* whose tokenizer exports copy, or NULL; it is not saved, and its owner frees it */
    bool keeps_config_with_weights;
};

/* What a value of this escaped name and size adds to `memory`. */
int64_t sherd_user_value_memory(const char *name, int64_t size);

/* Fails unless that much `memory` fits the `room` that the budget leaves. */
int sherd_check_user_memory(int64_t memory, int64_t room);

/* As sherd_set_user_data. */
int sherd_user_data_set(struct sherd_user_data *data, const char *name, const void *bytes, int64_t size,
                        int64_t room);

/* Gives the escaped name a value of `size` bytes, for the caller to fill. A failure changes nothing. */
int sherd_user_data_make(struct sherd_user_data *data, const char *name, int64_t size, char **bytes);

/* NULL if there is no such escaped name. */
struct sherd_user_value *sherd_user_data_find(const struct sherd_user_data *data, const char *name);

/* Reads the model's config that an import from `path` brings along. Without one, config->bytes stays NULL.
   The caller frees them. */
int sherd_user_data_read_config(const struct sherd_user_data *data, const char *path, int64_t room,
                                struct sherd_user_value *config);

void sherd_user_data_clear(struct sherd_user_data *data);

/* Checks the arguments of a call that reads user data, and escapes the name. */
int sherd_check_user_data_query(const char *name, const void *bytes, int64_t capacity, const int64_t *size,
                                char *escaped);

#endif
