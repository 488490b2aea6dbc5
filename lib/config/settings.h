/* From a config to the engine's settings. */
#ifndef SHERD_LIB_CONFIG_SETTINGS_H
#define SHERD_LIB_CONFIG_SETTINGS_H

#include "base/log.h"
#include "lib/plan/settings.h"
#include "sherd_config.h"

/* Resolves `config`, which may be NULL, and sends its warnings and notices to `logger`. Fails if the config
   leaves a value to the caller that has not been supplied. *shared_text, which the caller frees, has one
   "key = value" line for each setting on which all ranks must agree, in a fixed order. */
int sherd_settings_resolve(const sherd_config *config, int ranks, const struct sherd_logger *logger,
                           struct sherd_settings *settings, char **shared_text);

#endif
