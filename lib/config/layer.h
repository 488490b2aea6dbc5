/* The values that one text gives to the keys. */
#ifndef SHERD_LIB_CONFIG_LAYER_H
#define SHERD_LIB_CONFIG_LAYER_H

#include "lib/config/value.h"

enum { SHERD_MAX_WARNINGS = 100 };

/* All zero is empty. */
struct sherd_layer {
    struct sherd_value values[SHERD_KEY_COUNT];
    const char *warnings[SHERD_MAX_WARNINGS];
    int64_t warning_count;  /* those beyond the array are only counted */
    const char *stray_rate; /* the place and name of an unknown key that looks like a learning rate */
    struct sherd_arena arena;
};

/* Reads a config of `length` bytes, followed by a NUL, over what the layer holds. `path` is NULL
   unless it came from a file. */
int sherd_layer_read(struct sherd_layer *layer, const char *path, const char *text, size_t length);

/* The same for one key or section. `origin` is SHERD_FROM_SET or SHERD_FROM_EXPECT. */
int sherd_layer_assign(struct sherd_layer *layer, int origin, const char *name, const char *text);

#endif
