/* The route for one range that all askers name: each chunk goes to or from all its holders along trees. */
#ifndef SHERD_LIB_RUNTIME_ACCESS_TREES_H
#define SHERD_LIB_RUNTIME_ACCESS_TREES_H

#include "lib/runtime/access/walk.h"

/* (C) For the current piece, which the caller then ends. */
int sherd_walk_by_trees(struct sherd_walk *walk);

#endif
