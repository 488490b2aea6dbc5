/* Creates and frees an MLP and its engines, and reports its statistics. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/graph/units.h"
#include "models/mlp/collectives.h"
#include "models/mlp/pool.h"

enum { VALUE_SIZE = 256 };

/* What a creation needs for a while. */
struct creation {
    sherd_mlp *model;
    int ranks;
    sherd_config *config, *forum_config;
};

static int destroy(sherd_mlp *model)
{
    int status = sherd_free(model->engine);
    if (model->forum && model->forum != model->engine) {
        /* The forum's log goes through the engine. */
        model->engine = NULL;
        int own = status;
        status = model->pool.counts ? sherd_agree(model->forum, own) : 0;
        int freed = sherd_free(model->forum);
        status = status ? status : own ? own : freed;
    }
    sherd_network_destroy(&model->network);
    sherd_network_destroy(&model->snapshot.network);
    if (!model->pool.counts)
        free(model->samples);
    free(model->snapshot.scales);
    free(model->scales);
    free(model->spec.widths);
    free(model);
    return status;
}

/* ---- Configs ---- */

static void pass_on(void *context, int level, const char *message)
{
    const sherd_mlp *model = context;
    if (model->engine)
        sherd_log(model->engine, level, message);
}

/* The forum has no tensors, so few keys concern it. */
static int configure_forum(struct creation *creation)
{
    static const char *const keys[] = {"sherd.timeout", "sherd.shared_memory", "sherd.ranks_per_node", NULL};
    TRY(sherd_config_create(&creation->forum_config));
    TRY(sherd_config_set_log(creation->forum_config, pass_on, creation->model));
    for (const char *const *key = keys; *key; key++) {
        char value[VALUE_SIZE];
        TRY(sherd_config_get(creation->config, creation->ranks, *key, value, sizeof value));
        TRY(sherd_config_set(creation->forum_config, *key, value));
    }
    return 0;
}

/* The config's batch sizes count all ranks, but the engine has only the trainers. */
static int configure_trainers(const struct creation *creation)
{
    char steps[VALUE_SIZE], samples[VALUE_SIZE];
    TRY(sherd_config_get(creation->config, creation->ranks, "gradient_accumulation_steps", steps,
                         sizeof steps));
    TRY(sherd_config_get(creation->config, creation->ranks, "train_micro_batch_size_per_gpu", samples,
                         sizeof samples));
    TRY(sherd_config_set(creation->config, "gradient_accumulation_steps", steps));
    TRY(sherd_config_set(creation->config, "train_batch_size", "null"));
    if (!*samples)
        return 0;
    double pooled = ceil((double)strtoll(samples, NULL, 10) * creation->ranks / creation->model->trainers);
    snprintf(samples, sizeof samples, "%.0f", pooled);
    return sherd_config_set(creation->config, "train_micro_batch_size_per_gpu", samples);
}

static int describe(struct creation *creation, const sherd_config *config, int count, const int64_t *widths)
{
    sherd_mlp *model = creation->model = calloc(1, sizeof *model);
    if (!model)
        return OUT_OF_MEMORY();
    TRY(config ? sherd_config_copy(config, &creation->config) : sherd_config_create(&creation->config));
    TRY(configure_forum(creation));
    TRY(sherd_mlp_read_spec(&model->spec, creation->config, creation->ranks, count, widths));
    model->scales = malloc((size_t)sherd_mlp_scale_count(&model->spec) * sizeof *model->scales);
    if (!model->scales)
        return OUT_OF_MEMORY();
    sherd_mlp_reset_scales(&model->spec, model->scales);
    model->trainers = creation->ranks;
    return 0;
}

/* ---- Engines ---- */

/* (C) Among the trainers. */
static int build_network(sherd_mlp *model)
{
    int status = sherd_mlp_build(&model->network, &model->spec, model->engine);
    TRY(sherd_agree(model->engine,
                    status ? status : sherd_mlp_record(&model->spec, model->scales, model->engine)));
    TRY(sherd_network_commit(&model->network));
    return model->is_dry ? 0 : sherd_graph_randomise(&model->network.graph, model->engine, model->spec.seed);
}

static int create_pooled(const struct creation *creation, MPI_Comm comm)
{
    sherd_mlp *model = creation->model;
    struct sherd_mlp_pool *pool = &model->pool;
    void *counts;
    double node_ranks, trainers;
    TRY(sherd_stat(model->forum, "node_ranks", &node_ranks));
    TRY(sherd_map_shared(model->forum, (int64_t)node_ranks * (int64_t)sizeof *pool->counts, &counts,
                         &pool->place, &pool->sharers));
    pool->counts = counts;
    sherd_mlp_assign_trainers(pool, model->spec.trainers_per_node);
    TRY(sherd_sum(model->forum, &(double){pool->trainer >= 0}, 1, &trainers));
    model->trainers = (int)trainers;
    TRY(sherd_agree(model->forum, configure_trainers(creation)));

    MPI_Comm own = MPI_COMM_NULL;
    int status =
        MPI_Comm_split(comm, pool->trainer >= 0 ? 0 : MPI_UNDEFINED, model->rank, &own) == MPI_SUCCESS
            ? 0
            : FAIL(SHERD_ERR_MPI, "MPI_Comm_split failed");
    if (own != MPI_COMM_NULL) {
        status = sherd_create(own, creation->config, &model->engine);
        MPI_Comm_free(&own);
    }
    if (model->engine && pool->sharers < node_ranks)
        sherd_log(model->engine, SHERD_LOG_NOTICE,
                  "samples cannot be pooled without shared memory, so every rank trains");
    return sherd_agree(model->forum, model->engine ? build_network(model) : status);
}

static int create_unpooled(const struct creation *creation, MPI_Comm comm)
{
    sherd_mlp *model = creation->model;
    sherd_engine *forum = model->forum;
    model->forum = NULL;
    TRY(sherd_free(forum));
    TRY(sherd_create(comm, creation->config, &model->engine));
    model->forum = model->engine;
    return build_network(model);
}

/* Until the ranks know that their configs agree, their collectives use the forum. */
static int create(struct creation *creation, MPI_Comm comm, int described)
{
    char cause[SHERD_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", sherd_last_error());
    sherd_engine *forum;
    int status = sherd_create(comm, creation->forum_config, &forum);
    if (described)
        sherd_set_error(described, cause);
    if (status)
        return described ? described : status;
    status = sherd_agree(forum, described);
    if (status || described) {
        sherd_free(forum);
        return status;
    }
    sherd_mlp *model = creation->model;
    const struct sherd_mlp_spec *spec = &model->spec;
    model->forum = forum;
    TRY(sherd_mlp_begin_collective(model, "sherd_mlp_create", spec->widths,
                                   (size_t)(spec->layers + 1) * sizeof *spec->widths, 0));
    /* Ranks that do not train have no engine to compare these for them. */
    const int64_t choices[] = {spec->activation, spec->loss, spec->layer_norm, spec->residual,
                               spec->trainers_per_node};
    TRY(sherd_mlp_begin_collective(model, "sherd_mlp_create, with its sherd.mlp keys,", choices,
                                   sizeof choices, 0));
    return spec->trainers_per_node > 0 ? create_pooled(creation, comm) : create_unpooled(creation, comm);
}

static int finish_creation(const struct creation *creation, int status, sherd_mlp **model)
{
    sherd_config_free(creation->config);
    sherd_config_free(creation->forum_config);
    if (model)
        *model = status ? NULL : creation->model;
    if (creation->model && (status || !model)) {
        char cause[SHERD_MESSAGE_SIZE];
        snprintf(cause, sizeof cause, "%s", sherd_last_error());
        destroy(creation->model);
        sherd_set_error(status, cause);
    }
    return status;
}

static bool is_usable(MPI_Comm comm)
{
    int started, finished;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    return started && !finished && comm != MPI_COMM_NULL;
}

static int create_on(MPI_Comm comm, const sherd_config *config, int count, const int64_t *widths,
                     sherd_mlp **model)
{
    struct creation creation = {.ranks = 1};
    int rank = 0;
    /* Otherwise sherd_create will say what is wrong. */
    if (is_usable(comm)) {
        MPI_Comm_size(comm, &creation.ranks);
        MPI_Comm_rank(comm, &rank);
    }
    int status = describe(&creation, config, count, widths);
    if (!status) {
        creation.model->rank = rank;
        status = model ? 0 : FAIL(SHERD_ERR_ARGUMENT, "sherd_mlp_create: the model is NULL");
    }
    return finish_creation(&creation, create(&creation, comm, status), model);
}

int sherd_mlp_create(MPI_Comm comm, const sherd_config *config, int count, const int64_t *widths,
                     sherd_mlp **model)
{
    return WITHOUT_TRAPS(1, create_on(comm, config, count, widths, model));
}

int sherd_mlp_create_fint(MPI_Fint comm, const sherd_config *config, int count, const int64_t *widths,
                          sherd_mlp **model)
{
    return sherd_mlp_create(is_usable(MPI_COMM_SELF) ? MPI_Comm_f2c(comm) : MPI_COMM_NULL, config, count,
                            widths, model);
}

static int imagine(struct creation *creation, const sherd_config *config, int rank, int nodes, int count,
                   const int64_t *widths)
{
    TRY(describe(creation, config, count, widths));
    sherd_mlp *model = creation->model;
    model->is_dry = true;
    if (model->spec.trainers_per_node > 0 && nodes > 0) {
        model->trainers = (int)sherd_min(creation->ranks, model->spec.trainers_per_node * nodes);
        TRY(configure_trainers(creation));
    }
    TRY(sherd_create_dry(creation->config, rank, model->trainers, nodes, &model->engine));
    model->forum = model->engine;
    return build_network(model);
}

int sherd_mlp_create_dry(const sherd_config *config, int rank, int ranks, int nodes, int count,
                         const int64_t *widths, sherd_mlp **model)
{
    if (!model)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_mlp_create_dry: the model is NULL");
    struct creation creation = {.ranks = ranks};
    return finish_creation(&creation,
                           WITHOUT_TRAPS(1, imagine(&creation, config, rank, nodes, count, widths)), model);
}

int sherd_mlp_free(sherd_mlp *model)
{
    if (!model)
        return 0;
    /* With pooling, a rank that is in another call waits in the forum, and must learn of this there. */
    int begun =
        model->pool.counts ? WITHOUT_TRAPS(1, sherd_mlp_begin_collective(model, __func__, NULL, 0, 0)) : 0;
    if (begun) {
        sherd_free(model->forum);
        model->forum = NULL;
    }
    int status = destroy(model);
    return begun ? begun : status;
}

/* ---- Facts ---- */

int sherd_mlp_engine(sherd_mlp *model, sherd_engine **engine)
{
    if (!model || !engine)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_mlp_engine: an argument is NULL");
    *engine = model->engine;
    return 0;
}

static int find_statistic(const sherd_mlp *model, const char *name, double *value)
{
    const struct sherd_mlp_spec *spec = &model->spec;
    double parameters = sherd_mlp_parameters(spec);
    const struct sherd_model_statistic statistics[] = {
        {"layers", spec->layers},
        {"inputs", (double)spec->widths[0]},
        {"outputs", (double)spec->widths[spec->layers]},
        {"parameters", parameters},
        {"trainers", model->trainers},
        {"activation_bytes", sherd_network_bytes(&model->network)},
        {"snapshot_bytes",
         model->snapshot.weights ? parameters * sizeof(float) / model->snapshot.sharers : 0},
        {0},
    };
    return sherd_model_find_statistic(statistics, name, value);
}

int sherd_mlp_stat(const sherd_mlp *model, const char *name, double *value)
{
    if (!model || !name || !value)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_mlp_stat: an argument is NULL");
    return WITHOUT_TRAPS(1, find_statistic(model, name, value));
}
