/* What a config handle holds. */
#ifndef SHERD_LIB_CONFIG_HANDLE_H
#define SHERD_LIB_CONFIG_HANDLE_H

#include "base/log.h"
#include "lib/config/layer.h"
#include "sherd_config.h"

struct sherd_config {
    struct sherd_layer overrides, files, expectations;
    struct sherd_logger logger;
};

/* Where the config, which may be NULL, sends messages. */
static inline struct sherd_logger sherd_config_logger(const sherd_config *config)
{
    return config ? config->logger : (struct sherd_logger){0};
}

#endif
