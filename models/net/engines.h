/* Making a network and its engines, on the caller's engine or on a communicator. */
#ifndef SHERD_MODELS_NET_ENGINES_H
#define SHERD_MODELS_NET_ENGINES_H

#include "models/net/net.h"

/* What kind of network to make. */
struct sherd_net_recipe {
    const char *call;
    const char *section; /* of the config's keys: "mlp" or "net" */
    /* Given the settings, it fills in the record, the layers, any folder, and the graph between
       sherd_net_add_inputs and sherd_net_add_outputs. */
    int (*describe)(sherd_net *net, const sherd_config *config, int ranks, const void *arguments);
    const void *arguments;
};

/* Each leaves the network declared but not committed, and on failure sets *net to NULL. The first two are
   (C). */
int sherd_net_make_with(sherd_engine *engine, const struct sherd_net_recipe *recipe, sherd_net **net);
int sherd_net_make_on(MPI_Comm comm, const sherd_config *config, const struct sherd_net_recipe *recipe,
                      sherd_net **net);
int sherd_net_make_dry(const sherd_config *config, int rank, int ranks, int nodes,
                       const struct sherd_net_recipe *recipe, sherd_net **net);

/* MPI_COMM_NULL unless MPI is running. */
MPI_Comm sherd_comm_from_fortran(MPI_Fint comm);

#endif
