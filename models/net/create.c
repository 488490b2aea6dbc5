/* The public calls that create, commit and free a described network. */
#include "models/net/batch.h"
#include "models/net/collectives.h"
#include "models/net/commit.h"
#include "models/net/description.h"
#include "models/net/destroy.h"
#include "models/net/engines.h"

int sherd_net_create(sherd_engine *engine, const char *source, sherd_net **net)
{
    struct sherd_net_recipe recipe = {__func__, "net", sherd_net_describe, source};
    return WITHOUT_TRAPS(1, sherd_net_make_with(engine, &recipe, net));
}

int sherd_net_create_on(MPI_Comm comm, const sherd_config *config, const char *source, sherd_net **net)
{
    struct sherd_net_recipe recipe = {__func__, "net", sherd_net_describe, source};
    return WITHOUT_TRAPS(1, sherd_net_make_on(comm, config, &recipe, net));
}

int sherd_net_create_on_fint(MPI_Fint comm, const sherd_config *config, const char *source, sherd_net **net)
{
    return sherd_net_create_on(sherd_comm_from_fortran(comm), config, source, net);
}

/* A trainer's share of its node's samples, on the largest of their grids. */
static int find_pooled_room(sherd_net *net, int64_t *samples)
{
    const struct sherd_net_pool *pool = &net->pool;
    const struct sherd_net_batch *largest = NULL;
    int64_t total = 0, shape[2 + SHERD_AXES] = {0, net->inputs};
    for (const struct sherd_net_batch *batch = pool->batches; batch < pool->batches + pool->sharers;
         batch++) {
        total += batch->samples;
        if (batch->samples > 0 && (!largest || batch->input_size > largest->input_size))
            largest = batch;
    }
    *samples = shape[0] = sherd_ceil_div(total, pool->trainers);
    for (int i = 0; largest && i < net->dimensions; i++)
        shape[2 + i] = largest->grid.cells[SHERD_AXES - net->dimensions + i];
    return sherd_net_measure(net, 2 + net->dimensions, shape, net->network.grids,
                             &(struct sherd_net_batch){0});
}

static int commit(sherd_net *net, int ndim, const int64_t *shape)
{
    if (!net)
        return sherd_net_check_committed(net, "sherd_net_commit");
    struct sherd_net_batch batch = {0};
    int checked = net->is_committed || net->network.is_open || net->network.programs[SHERD_TO_TRAIN].tasks
                      ? FAIL(SHERD_ERR_STATE, "a network is committed only once")
                      : sherd_net_measure(net, ndim, shape, net->network.grids, &batch);
    if (net->pool.batches)
        net->pool.batches[net->pool.place] = batch;
    TRY(net->is_dry ? checked : sherd_net_begin_collective(net, "sherd_net_commit", NULL, 0, checked));
    TRY(net->pool.batches ? sherd_agree(net->forum, find_pooled_room(net, &batch.samples)) : 0);
    return sherd_net_commit_for(net, batch.samples);
}

int sherd_net_commit(sherd_net *net, int ndim, const int64_t *shape)
{
    return WITHOUT_TRAPS(1, commit(net, ndim, shape));
}

void sherd_net_free(sherd_net *net)
{
    if (net && !net->is_mlp)
        sherd_net_destroy(net, __func__);
}
