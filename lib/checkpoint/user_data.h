/* The caller's named bytes. They are held as the manifest has them: an object of escaped names and values. */
#ifndef SHERD_LIB_CHECKPOINT_USER_DATA_H
#define SHERD_LIB_CHECKPOINT_USER_DATA_H

#include <jansson.h>
#include <stdint.h>

/* As sherd_user_data; `data` may be NULL. */
int sherd_copy_user_data(const json_t *data, const char *name, void *bytes, int64_t capacity, int64_t *size);

#endif
