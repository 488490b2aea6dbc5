/* The effective value of every key, for a number of ranks. */
#ifndef SHERD_LIB_CONFIG_RESOLVE_H
#define SHERD_LIB_CONFIG_RESOLVE_H

#include "lib/config/problems.h"
#include "lib/config/value.h"

/* A value is given, or left to the caller (SHERD_FROM_NOWHERE), or all zero. Values point into the config. */
/* The source of a value that is its default because the config says "auto". */
extern const char sherd_auto_source[];

struct sherd_resolution {
    struct sherd_value values[SHERD_KEY_COUNT];
    int ranks;
    const struct sherd_logger *logger;
    struct sherd_problems problems;
    struct sherd_arena arena;
};

/* `config` may be NULL. Values left to the caller are no failure. Free the arena whatever the result. */
int sherd_resolve(struct sherd_resolution *resolution, const sherd_config *config, int ranks,
                  const struct sherd_logger *logger);

/* Whether a user or the caller chose the value. */
static inline bool sherd_is_chosen(const struct sherd_value *value)
{
    return value->state == SHERD_VALUE_GIVEN && value->origin >= SHERD_FROM_EXPECT;
}

int sherd_working_type(const struct sherd_resolution *resolution);

/* False for keys that Sherd passes over, and for a learning rate that the scheduler replaces. */
bool sherd_has_effect(const struct sherd_resolution *resolution, int id);

/* The last stage of resolving, in checks.c: adds the problems between values, and logs what is ignored. */
void sherd_check_resolution(struct sherd_resolution *resolution, const struct sherd_value *defaults);

#endif
