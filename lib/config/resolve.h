/* Chooses each value among the layers of a config, and derives those that follow from others. */
#ifndef SHERD_LIB_CONFIG_RESOLVE_H
#define SHERD_LIB_CONFIG_RESOLVE_H

#include "lib/config/resolution.h"

/* `config` may be NULL. Values left to the caller are no failure. Free the arena whatever the result. */
int sherd_resolve(struct sherd_resolution *resolution, const sherd_config *config, int ranks,
                  const struct sherd_logger *logger);

#endif
