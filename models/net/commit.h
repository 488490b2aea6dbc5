/* Giving a network's tensors to its engine, and committing both. */
#ifndef SHERD_MODELS_NET_COMMIT_H
#define SHERD_MODELS_NET_COMMIT_H

#include "models/net/net.h"

/* Adds the units and the record, on a rank that trains. */
int sherd_net_declare(sherd_net *net);

/* (C) Commits with room for so many samples on each trainer, whose grids have been filled in. */
int sherd_net_commit_for(sherd_net *net, int64_t samples);

#endif
