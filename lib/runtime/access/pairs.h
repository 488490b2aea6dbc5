/* The routes that take one holder at a time: an asker and a holder exchange chunks, or are the same rank. */
#ifndef SHERD_LIB_RUNTIME_ACCESS_PAIRS_H
#define SHERD_LIB_RUNTIME_ACCESS_PAIRS_H

#include "lib/runtime/access/walk.h"

/* This rank's shard of the current piece, which the caller then ends. */
int sherd_walk_own_shard(struct sherd_walk *walk);

/* (C) All holders of the current piece, which it ends. */
int sherd_walk_in_pairs(struct sherd_walk *walk);

#endif
