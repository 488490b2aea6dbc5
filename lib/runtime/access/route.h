/* Chooses how the values of a read or write travel, from a census of what the ranks ask for. */
#ifndef SHERD_LIB_RUNTIME_ACCESS_ROUTE_H
#define SHERD_LIB_RUNTIME_ACCESS_ROUTE_H

#include "lib/runtime/access/walk.h"

/* (C) Sets the walk's route, hull and askers, and the accessor's requests if the route needs them. */
int sherd_choose_route(struct sherd_walk *walk);

#endif
