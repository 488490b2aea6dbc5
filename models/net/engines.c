#include "models/net/engines.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "models/net/collectives.h"
#include "models/net/commit.h"
#include "models/net/destroy.h"
#include "models/net/pool.h"
#include "models/net/record.h"
#include "models/net/skeleton.h"

enum { VALUE_SIZE = 256 };

/* What a creation needs for a while. */
struct creation {
    const struct sherd_net_recipe *recipe;
    sherd_net *net;
    int ranks;
    sherd_config *config, *forum_config;
};

/* ---- Configs ---- */

static void pass_on(void *context, int level, const char *message)
{
    const sherd_net *net = context;
    if (net->engine)
        sherd_log(net->engine, level, message);
}

/* The forum has no tensors, so few keys concern it. */
static int configure_forum(struct creation *creation)
{
    static const char *const keys[] = {"sherd.timeout", "sherd.shared_memory", "sherd.ranks_per_node", NULL};
    TRY(sherd_config_create(&creation->forum_config));
    TRY(sherd_config_set_log(creation->forum_config, pass_on, creation->net));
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
    double pooled = ceil((double)strtoll(samples, NULL, 10) * creation->ranks / creation->net->trainers);
    snprintf(samples, sizeof samples, "%.0f", pooled);
    return sherd_config_set(creation->config, "train_micro_batch_size_per_gpu", samples);
}

static int describe(struct creation *creation, const sherd_config *config)
{
    const struct sherd_net_recipe *recipe = creation->recipe;
    sherd_net *net = creation->net = calloc(1, sizeof *net);
    if (!net)
        return OUT_OF_MEMORY();
    *net = (sherd_net){
        .trainers = creation->ranks, .is_mlp = strcmp(recipe->section, "mlp") == 0, .trained_step = -1};
    TRY(config ? sherd_config_copy(config, &creation->config) : sherd_config_create(&creation->config));
    TRY(configure_forum(creation));
    TRY(sherd_net_read_settings(&net->settings, creation->config, creation->ranks, recipe->section));
    return recipe->describe(net, creation->config, creation->ranks, recipe->arguments);
}

/* (C) Ranks that do not train have no engine to compare these for them. */
static int compare_descriptions(const struct creation *creation)
{
    sherd_net *net = creation->net;
    const struct sherd_graph *graph = &net->network.graph;
    uint64_t hash = net->folder != NULL;
    for (int i = 1; i < graph->weight_count; i++)
        if (!graph->weights[i].is_vector)
            hash = sherd_hash_int(sherd_hash_int(hash, graph->weights[i].rows), graph->weights[i].columns);
    TRY(sherd_net_begin_collective(net, creation->recipe->call, &hash, sizeof hash, 0));

    char call[VALUE_SIZE], *text = json_dumps(net->record, JSON_SORT_KEYS);
    snprintf(call, sizeof call, "%s, with its %ssherd.%s keys,", creation->recipe->call,
             net->is_mlp ? "" : "description and ", creation->recipe->section);
    int status = text ? 0 : OUT_OF_MEMORY();
    hash = sherd_hash_text(0, text);
    free(text);
    for (int64_t i = 0; i < sherd_net_scale_count(net); i++)
        hash = sherd_hash_int(hash, (int64_t)sherd_bits_of_real(net->scales[i]));
    const int64_t choices[] = {(int64_t)hash, net->settings.loss, net->settings.trainers_per_node,
                               net->settings.is_fp64};
    return sherd_net_begin_collective(net, call, choices, sizeof choices, status);
}

/* ---- On a communicator ---- */

static int create_pooled(const struct creation *creation, MPI_Comm comm)
{
    sherd_net *net = creation->net;
    struct sherd_net_pool *pool = &net->pool;
    void *batches;
    double node_ranks, trainers;
    TRY(sherd_stat(net->forum, "node_ranks", &node_ranks));
    TRY(sherd_map_shared(net->forum, (int64_t)node_ranks * (int64_t)sizeof *pool->batches, &batches,
                         &pool->place, &pool->sharers));
    pool->batches = batches;
    pool->parts = calloc((size_t)pool->sharers, sizeof *pool->parts);
    sherd_pool_assign_trainers(pool, net->settings.trainers_per_node);
    TRY(sherd_sum(net->forum, &(double){pool->trainer >= 0}, 1, &trainers));
    net->trainers = (int)trainers;
    TRY(sherd_agree(net->forum, pool->parts ? configure_trainers(creation) : OUT_OF_MEMORY()));

    MPI_Comm own = MPI_COMM_NULL;
    int status = MPI_Comm_split(comm, pool->trainer >= 0 ? 0 : MPI_UNDEFINED, net->rank, &own) == MPI_SUCCESS
                     ? 0
                     : FAIL(SHERD_ERR_MPI, "MPI_Comm_split failed");
    if (own != MPI_COMM_NULL) {
        status = sherd_create(own, creation->config, &net->engine);
        MPI_Comm_free(&own);
    }
    if (net->engine && pool->sharers < node_ranks)
        sherd_log(net->engine, SHERD_LOG_NOTICE,
                  "samples cannot be pooled without shared memory, so every rank trains");
    return sherd_agree(net->forum, net->engine ? sherd_net_declare(net) : status);
}

static int create_unpooled(const struct creation *creation, MPI_Comm comm)
{
    sherd_net *net = creation->net;
    sherd_engine *forum = net->forum;
    net->forum = NULL;
    TRY(sherd_free(forum));
    TRY(sherd_create(comm, creation->config, &net->engine));
    net->forum = net->engine;
    return sherd_agree(net->engine, sherd_net_declare(net));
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
    sherd_net *net = creation->net;
    net->forum = forum;
    net->owns_engine = true;
    TRY(compare_descriptions(creation));
    return net->settings.trainers_per_node > 0 ? create_pooled(creation, comm)
                                               : create_unpooled(creation, comm);
}

static int finish_creation(const struct creation *creation, int status, sherd_net **net)
{
    sherd_config_free(creation->config);
    sherd_config_free(creation->forum_config);
    if (net)
        *net = status ? NULL : creation->net;
    return creation->net && (status || !net) ? sherd_net_give_up(creation->net, status) : status;
}

static int check_result(const struct creation *creation, sherd_net **net)
{
    return net ? 0 : FAIL(SHERD_ERR_ARGUMENT, "%s: the model is NULL", creation->recipe->call);
}

static bool is_usable(MPI_Comm comm)
{
    int started, finished;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    return started && !finished && comm != MPI_COMM_NULL;
}

MPI_Comm sherd_comm_from_fortran(MPI_Fint comm)
{
    return is_usable(MPI_COMM_SELF) ? MPI_Comm_f2c(comm) : MPI_COMM_NULL;
}

int sherd_net_make_on(MPI_Comm comm, const sherd_config *config, const struct sherd_net_recipe *recipe,
                      sherd_net **net)
{
    struct creation creation = {recipe, .ranks = 1};
    int rank = 0;
    /* Otherwise sherd_create will say what is wrong. */
    if (is_usable(comm)) {
        MPI_Comm_size(comm, &creation.ranks);
        MPI_Comm_rank(comm, &rank);
    }
    int status = describe(&creation, config);
    if (!status) {
        creation.net->rank = rank;
        status = check_result(&creation, net);
    }
    return finish_creation(&creation, create(&creation, comm, status), net);
}

static int imagine(struct creation *creation, const sherd_config *config, int rank, int nodes)
{
    TRY(describe(creation, config));
    sherd_net *net = creation->net;
    net->is_dry = net->owns_engine = true;
    if (net->settings.trainers_per_node > 0 && nodes > 0) {
        net->trainers = (int)sherd_min(creation->ranks, net->settings.trainers_per_node * nodes);
        TRY(configure_trainers(creation));
    }
    TRY(sherd_create_dry(creation->config, rank, net->trainers, nodes, &net->engine));
    net->forum = net->engine;
    return sherd_net_declare(net);
}

int sherd_net_make_dry(const sherd_config *config, int rank, int ranks, int nodes,
                       const struct sherd_net_recipe *recipe, sherd_net **net)
{
    struct creation creation = {recipe, .ranks = ranks};
    TRY(check_result(&creation, net));
    return finish_creation(&creation, imagine(&creation, config, rank, nodes), net);
}

/* ---- On the caller's engine ---- */

static int describe_for(struct creation *creation, sherd_engine *engine)
{
    const sherd_config *config;
    double rank, ranks, dry_run;
    int64_t size;
    TRY(sherd_stat(engine, "rank", &rank));
    TRY(sherd_stat(engine, "ranks", &ranks));
    TRY(sherd_stat(engine, "dry_run", &dry_run));
    TRY(sherd_engine_config(engine, &config));
    TRY(sherd_user_data(engine, SHERD_MODEL_CONFIG, NULL, 0, &size));
    if (size >= 0)
        return FAIL(SHERD_ERR_STATE, "this engine has a model already; give each network an engine");
    creation->ranks = (int)ranks;
    TRY(describe(creation, config));
    sherd_net *net = creation->net;
    net->rank = (int)rank;
    net->is_dry = dry_run != 0;
    net->engine = net->forum = engine;
    if (net->settings.trainers_per_node > 0)
        return FAIL(SHERD_ERR_CONFIG,
                    "with sherd.net.trainers_per_node only some ranks have an engine, so call "
                    "sherd_net_create_on in place of sherd_create and sherd_net_create");
    return 0;
}

static int create_with(struct creation *creation, sherd_engine *engine, int checked)
{
    if (!engine)
        return FAIL(SHERD_ERR_ARGUMENT, "%s: the engine is NULL", creation->recipe->call);
    int described = checked ? checked : describe_for(creation, engine);
    TRY(sherd_agree(engine, described));
    TRY(described);
    TRY(creation->net->is_dry ? 0 : compare_descriptions(creation));
    return sherd_agree(engine, sherd_net_declare(creation->net));
}

int sherd_net_make_with(sherd_engine *engine, const struct sherd_net_recipe *recipe, sherd_net **net)
{
    struct creation creation = {.recipe = recipe};
    return finish_creation(&creation, create_with(&creation, engine, check_result(&creation, net)), net);
}
