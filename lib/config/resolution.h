/* The effective value of every key, for a number of ranks. */
#ifndef SHERD_LIB_CONFIG_RESOLUTION_H
#define SHERD_LIB_CONFIG_RESOLUTION_H

#include "base/log.h"
#include "lib/config/problems.h"
#include "lib/config/value.h"

/* The source of a value that is its default because the config says "auto". */
extern const char sherd_auto_source[];

/* A value is given, or left to the caller (SHERD_FROM_NOWHERE), or all zero. Values point into the config. */
struct sherd_resolution {
    struct sherd_value values[SHERD_KEY_COUNT];
    int ranks;
    const struct sherd_logger *logger;
    struct sherd_problems problems;
    struct sherd_arena arena;
};

/* Whether a user or the caller chose the value. */
static inline bool sherd_is_chosen(const struct sherd_value *value)
{
    return value->state == SHERD_VALUE_GIVEN && value->origin >= SHERD_FROM_EXPECT;
}

int sherd_working_type(const struct sherd_resolution *resolution);

/* False for keys that Sherd passes over, and for a learning rate that the scheduler replaces. */
bool sherd_has_effect(const struct sherd_resolution *resolution, int id);

#endif
