/* What follows from the windows of a graph's nodes: the grid of each value, and how far the outputs see. */
#ifndef SHERD_MODELS_GRAPH_GRIDS_H
#define SHERD_MODELS_GRAPH_GRIDS_H

#include "models/graph/graph.h"

/* Sets each node's grid for inputs on this one, which grids[0] keeps. Fails if a layer cannot take its own.
 */
int sherd_graph_find_grids(const struct sherd_graph *graph, struct sherd_grid grid, struct sherd_grid *grids);

/* The statistics `halo` and `alignment` of sherd_net_stat. */
int sherd_graph_find_halo(const struct sherd_graph *graph, int64_t *halo, int64_t *alignment);

#endif
