/* What a config handle holds. */
#ifndef SHERD_LIB_CONFIG_HANDLE_H
#define SHERD_LIB_CONFIG_HANDLE_H

#include "lib/config/layer.h"

struct sherd_config {
    struct sherd_layer overrides, files, expectations;
    struct sherd_logger logger;
};

#endif
