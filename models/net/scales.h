/* Setting and fitting the scales. */
#ifndef SHERD_MODELS_NET_SCALES_H
#define SHERD_MODELS_NET_SCALES_H

#include "models/net/batch.h"

/* (C) Makes these the network's, unless any rank fails. */
int sherd_net_adopt_scales(sherd_net *net, double *scales);

/* A copy of the network's, for the caller to free; or NULL. */
double *sherd_net_copy_scales(const sherd_net *net);

/* (C) The public calls, under the name that the caller has used. The network may be NULL. */
int sherd_net_set_scales_as(const char *call, sherd_net *net, int side, const double *mean,
                            const double *deviation);
int sherd_net_fit_scales_to(sherd_net *net, const struct sherd_net_request *request, bool skips_nan);

#endif
