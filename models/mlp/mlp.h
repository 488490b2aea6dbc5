/* An MLP is a network whose layers follow from its widths and the config. */
#ifndef SHERD_MODELS_MLP_MLP_H
#define SHERD_MODELS_MLP_MLP_H

#include "models/net/net.h"

struct sherd_mlp {
    sherd_net net;
};

/* NULL for NULL. */
static inline sherd_net *sherd_net_of(const sherd_mlp *model)
{
    return (sherd_net *)model;
}

struct sherd_mlp_widths {
    int count;
    const int64_t *widths;
};

/* A recipe's `describe`, whose argument is such a struct. */
int sherd_mlp_describe(sherd_net *net, const sherd_config *config, int ranks, const void *arguments);

#endif
