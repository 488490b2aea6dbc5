/* Training, evaluating, predicting and differentiating, from the caller's arrays to the trainers and back. */
#ifndef SHERD_MODELS_NET_PASSES_H
#define SHERD_MODELS_NET_PASSES_H

#include "models/net/batch.h"

/* (C) The network may be NULL. */
int sherd_net_serve(sherd_net *net, const struct sherd_net_request *request);

#endif
