#ifndef SHERD_LIB_POINTERS_H
#define SHERD_LIB_POINTERS_H

#include "sherd.h"

/* How many of the tensor's pieces are in units that are acquired. If any is, *piece is the last of them. */
int sherd_acquired_pieces(const sherd_engine *engine, int tensor, int *piece);

#endif
