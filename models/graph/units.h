/* From a graph's weights to an engine's units and tensors. */
#ifndef SHERD_MODELS_GRAPH_UNITS_H
#define SHERD_MODELS_GRAPH_UNITS_H

#include "models/graph/call.h"

/* Makes a unit of each block. A block with too many weights becomes several, and a matrix that is too large
   by itself is cut by rows. The outcome is the same on every rank. */
int sherd_graph_declare(struct sherd_graph *graph, const struct sherd_machine *machine);

/* (C) Gives each weight its first values. */
int sherd_graph_randomise(const struct sherd_graph *graph, sherd_engine *engine, int64_t seed);

double sherd_graph_parameters(const struct sherd_graph *graph);

#endif
