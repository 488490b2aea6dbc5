/* The types of layer in a description: the keys of each, and the nodes and weights that it becomes. */
#ifndef SHERD_MODELS_NET_LAYERS_H
#define SHERD_MODELS_NET_LAYERS_H

#include "models/net/members.h"
#include "models/net/net.h"

enum { SHERD_MOST_CHANNELS = 1 << 28, SHERD_MOST_LAYER_INPUTS = 256 };

struct sherd_layer {
    struct sherd_members members;
    sherd_net *net;
    const char *name;  /* or NULL */
    const int *inputs; /* nodes */
    int input_count;
    bool is_last;
    int64_t *in_block; /* see sherd_net_place_layer */
};

/* Adds it to the network's graph, and sets *node to its value. */
int sherd_add_layer(struct sherd_layer *layer, int *node);

#endif
