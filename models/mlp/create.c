/* Creates and frees an MLP, and tells facts about it. */
#include "models/mlp/mlp.h"
#include "models/net/commit.h"
#include "models/net/destroy.h"
#include "models/net/engines.h"

/* (C) Commits a network that has just been made, with room for the config's micro-batch. */
static int finish(int status, sherd_net *net, sherd_mlp **model)
{
    double samples = 0;
    if (!status && net && net->engine)
        status = sherd_stat(net->engine, "micro_batch_size", &samples);
    if (!status)
        status = sherd_net_commit_for(net, (int64_t)samples);
    if (model)
        *model = status ? NULL : (sherd_mlp *)net;
    return net && (status || !model) ? sherd_net_give_up(net, status) : status;
}

static int create(MPI_Comm comm, const sherd_config *config, struct sherd_mlp_widths widths,
                  sherd_mlp **model)
{
    struct sherd_net_recipe recipe = {"sherd_mlp_create", "mlp", sherd_mlp_describe, &widths};
    sherd_net *net = NULL;
    int status = sherd_net_make_on(comm, config, &recipe, model ? &net : NULL);
    return finish(status, net, model);
}

int sherd_mlp_create(MPI_Comm comm, const sherd_config *config, int count, const int64_t *widths,
                     sherd_mlp **model)
{
    return WITHOUT_TRAPS(1, create(comm, config, (struct sherd_mlp_widths){count, widths}, model));
}

int sherd_mlp_create_fint(MPI_Fint comm, const sherd_config *config, int count, const int64_t *widths,
                          sherd_mlp **model)
{
    return sherd_mlp_create(sherd_comm_from_fortran(comm), config, count, widths, model);
}

static int imagine(const sherd_config *config, int rank, int ranks, int nodes, struct sherd_mlp_widths widths,
                   sherd_mlp **model)
{
    struct sherd_net_recipe recipe = {"sherd_mlp_create_dry", "mlp", sherd_mlp_describe, &widths};
    sherd_net *net = NULL;
    int status = sherd_net_make_dry(config, rank, ranks, nodes, &recipe, model ? &net : NULL);
    return finish(status, net, model);
}

int sherd_mlp_create_dry(const sherd_config *config, int rank, int ranks, int nodes, int count,
                         const int64_t *widths, sherd_mlp **model)
{
    return WITHOUT_TRAPS(
        1, imagine(config, rank, ranks, nodes, (struct sherd_mlp_widths){count, widths}, model));
}

int sherd_mlp_free(sherd_mlp *model)
{
    return model ? sherd_net_destroy(&model->net, __func__) : 0;
}

int sherd_mlp_net(sherd_mlp *model, sherd_net **net)
{
    if (!model || !net)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_mlp_net: an argument is NULL");
    *net = &model->net;
    return 0;
}

int sherd_mlp_engine(sherd_mlp *model, sherd_engine **engine)
{
    return sherd_net_engine(sherd_net_of(model), engine);
}

int sherd_mlp_stat(const sherd_mlp *model, const char *name, double *value)
{
    return sherd_net_stat(sherd_net_of(model), name, value);
}
