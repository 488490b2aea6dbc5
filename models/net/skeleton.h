/* What the MLP and a described network have in common before their layers and after them. */
#ifndef SHERD_MODELS_NET_SKELETON_H
#define SHERD_MODELS_NET_SKELETON_H

#include "models/net/net.h"

/* Both end with NULL. */
extern const char *const sherd_loss_names[], *const sherd_truth_names[];

/* The place of a key's value among `names`. */
int sherd_read_choice(const sherd_config *config, int ranks, const char *key, const char *const *names,
                      int64_t *choice);

/* From the keys under sherd.SECTION. */
int sherd_net_read_settings(struct sherd_net_settings *settings, const sherd_config *config, int ranks,
                            const char *section);

/* Begins the graph, and returns the inputs' node. */
int sherd_net_add_inputs(sherd_net *net, int64_t channels, int dimensions);

/* Comes before a layer with that many weights, and may begin a block. *in_block starts at 0. */
void sherd_net_place_layer(sherd_net *net, const char *name, int64_t weights, int64_t *in_block);

/* Ends the graph with the delivery and the losses of that node. The means become 0, and the deviations 1. */
int sherd_net_add_outputs(sherd_net *net, int last);

#endif
