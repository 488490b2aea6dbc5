/* An engine's life: create, commit, free. */
#include "lib/engine.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fp_env.h"
#include "base/parallel.h"
#include "lib/access.h"
#include "lib/call.h"
#include "lib/optimizer.h"
#include "mpi/collective.h"
#include "offload/topology.h"

/* Makes any rank's failure stop the engine, with the same message everywhere. */
static int succeed_together(sherd_engine *engine, int status)
{
    int verdict;
    SHERD_TRY(sherd_group_agree(engine->group, status, &verdict));
    return verdict ? sherd_group_stop(engine->group, verdict) : 0;
}

/* Compares and frees a text that was made with the result `status`. */
static int compare_texts(sherd_engine *engine, int status, const char *what, char *text)
{
    status = succeed_together(engine, status);
    if (!status)
        status = sherd_group_compare(engine->group, what, text);
    free(text);
    return status;
}

static void destroy(sherd_engine *engine)
{
    bool quiet = !engine->group || sherd_group_close(engine->group);
    sherd_update_destroy(&engine->updater);
    sherd_monitor_close(engine->monitor);
    sherd_storage_close(&engine->storage, !quiet);
    if (!quiet)
        return;
    sherd_fetch_destroy(&engine->fetcher);
    sherd_reduce_destroy(&engine->reducer);
    sherd_plan_destroy(&engine->plan);
    sherd_model_destroy(&engine->model);
    free(engine->units);
    free(engine->tensors);
    free(engine->use_order);
    free(engine->requests);
    free(engine);
}

/* ---- Create ---- */

static int choose_threads(sherd_engine *engine)
{
    int level = MPI_THREAD_SINGLE, wanted = (int)engine->settings.threads;
    MPI_Query_thread(&level);
    if (wanted == 0) {
        struct sherd_topology topology;
        SHERD_TRY(sherd_topology_discover(&topology));
        wanted = (int)sherd_min(sherd_topology_fair_share(&topology, engine->group->node_ranks),
                                sherd_thread_limit());
    }
    bool has_files = engine->settings.offload_optimizer.device == SHERD_OFFLOAD_NVME ||
                     engine->settings.offload_param.device == SHERD_OFFLOAD_NVME;
    engine->threads_allowed = level >= MPI_THREAD_FUNNELED;
    engine->threads_denied = !engine->threads_allowed && (wanted > 1 || has_files);
    engine->threads = engine->threads_allowed ? wanted : 1;
    return 0;
}

static int configure(sherd_engine *engine, const sherd_config *config, char **shared_text)
{
    struct sherd_settings *settings = &engine->settings;
    engine->logger.muted = engine->group->rank != 0;
    SHERD_TRY(sherd_settings_resolve(config, engine->group->ranks, &engine->logger, settings, shared_text));
    SHERD_TRY(sherd_kernels_select(getenv("SHERD_ISA"), &engine->kernels));
    SHERD_TRY(choose_threads(engine));
    sherd_loss_scaler_init(&engine->scaler, settings);
    engine->summation = settings->sum_over_ranks ? SHERD_SUM_RANKS : 0;
    engine->accumulation.weight = 1;
    engine->micro_step_serial = 1;
    return sherd_model_add_group(&engine->model, settings->optimizer.lr, settings->optimizer.weight_decay,
                                 NULL);
}

static int set_up(sherd_engine *engine, const sherd_config *config, int checked)
{
    SHERD_TRY(sherd_calls_publish(engine->group, SHERD_OP_CREATE, 0, 0, 0));
    char *shared_text = NULL;
    int status = checked ? checked : configure(engine, config, &shared_text);
    SHERD_TRY(compare_texts(engine, status, "the config", shared_text));
    engine->group->timeout = engine->settings.timeout;
    return 0;
}

static int create(MPI_Comm comm, const sherd_config *config, sherd_engine **result)
{
    sherd_engine *engine;
    struct sherd_group *group;
    double started = sherd_now();
    int allocated = SHERD_ALLOCATE(engine, 1);
    struct sherd_group_owner owner = {engine, sherd_call_progress, sherd_call_describe,
                                      sherd_config_logger(config)};
    int status = sherd_group_create(comm, allocated, &owner, &group);
    if (status || allocated) {
        free(engine);
        return status;
    }
    engine->group = group;
    engine->logger = owner.logger;
    status = set_up(engine, config, sherd_check_pointer(result, "engine"));
    engine->timers.engine_seconds = sherd_now() - started;
    if (status || !result)
        destroy(engine);
    else
        *result = engine;
    return status;
}

int sherd_create(MPI_Comm comm, const sherd_config *config, sherd_engine **engine)
{
    if (engine)
        *engine = NULL;
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = create(comm, config, engine);
    sherd_fp_leave(&callers);
    return status;
}

/* ---- Commit ---- */

static int name_states(sherd_engine *engine)
{
    int count = 0;
    if (engine->model.rule) {
        for (; count < engine->model.state_count; count++)
            engine->state_names[count] = engine->model.state_names[count];
        return count;
    }
    for (const char *const *names = sherd_optimizer_states(&engine->settings.optimizer); names[count];
         count++)
        engine->state_names[count] = names[count];
    return count;
}

static int check_limits(const sherd_engine *engine)
{
    const struct sherd_group *group = engine->group;
    int most_units = (group->largest_tag - SHERD_FIRST_FREE_TAG) / SHERD_TRAFFIC_KINDS;
    if (engine->model.unit_count > most_units)
        return SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "the model has %d units, but this MPI has tags for only %d",
                          engine->model.unit_count, most_units);
    int64_t share = engine->settings.host_memory / group->node_ranks,
            needed = sherd_plan_host_bytes(&engine->plan);
    if (engine->settings.host_memory > 0 && needed > share)
        return SHERD_FAIL(SHERD_ERR_MEMORY,
                          "the plan needs %lld bytes of host memory on this rank, but its share of "
                          "sherd.host_memory is %lld; raise that, or the stage, or offload to NVMe",
                          (long long)needed, (long long)share);
    return 0;
}

static int allocate_state(sherd_engine *engine)
{
    const struct sherd_model *model = &engine->model;
    SHERD_TRY(SHERD_ALLOCATE(engine->units, model->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(engine->use_order, model->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(engine->tensors, model->tensor_count));
    SHERD_TRY(SHERD_ALLOCATE(engine->requests, engine->group->ranks));
    for (int i = 0; i < model->unit_count; i++)
        engine->units[i].use_position = engine->use_order[i] = i;
    for (int i = 0; i < model->tensor_count; i++) {
        engine->tensors[i].trainable = !(model->tensors[i].flags & SHERD_FROZEN);
        engine->tensors[i].nonfinite_rank = -1;
    }
    return 0;
}

static int allocate(sherd_engine *engine)
{
    const struct sherd_group *group = engine->group;
    SHERD_TRY(sherd_schedule_check_groups(&engine->settings, engine->model.group_count));
    SHERD_TRY(sherd_plan_make(&engine->plan, &engine->model, &engine->settings, name_states(engine),
                              group->rank, group->ranks));
    SHERD_TRY(check_limits(engine));
    SHERD_TRY(allocate_state(engine));
    /* A unit can have its weights, a gradient and a local sum on loan; each reduction has one buffer, and one
       more is being filled. */
    int most_loans = 3 * engine->model.unit_count + SHERD_REDUCE_JOBS + 1;
    SHERD_TRY(sherd_storage_open(&engine->storage, &engine->plan, &engine->settings, most_loans));
    SHERD_TRY(sherd_fetch_init(engine));
    SHERD_TRY(sherd_reduce_init(engine));
    SHERD_TRY(sherd_update_init(engine));
    return group->rank == 0 ? sherd_monitor_open(&engine->monitor, &engine->settings, &engine->logger) : 0;
}

/* Logs the text of the lowest rank that has one. */
static int share_notice(sherd_engine *engine, char text[SHERD_MESSAGE_SIZE])
{
    SHERD_TRY(sherd_group_first_text(engine->group, text));
    if (*text)
        sherd_logf(&engine->logger, SHERD_LOG_NOTICE, "%s", text);
    return 0;
}

static const char *tier_name(const struct sherd_offload_settings *offload)
{
    if (offload->device == SHERD_OFFLOAD_NVME)
        return "on NVMe";
    return offload->device == SHERD_OFFLOAD_CPU && offload->pin_memory ? "pinned" : "in memory";
}

static int announce(sherd_engine *engine)
{
    const struct sherd_settings *settings = &engine->settings;
    int ranks = engine->group->ranks;
    sherd_logf(&engine->logger, SHERD_LOG_INFO,
               "%lld %s parameters at stage %d on %d rank%s of %d thread%s (%s); weights %s, optimizer %s",
               (long long)engine->model.elements, sherd_type_name(settings->working_type), settings->stage,
               ranks, ranks > 1 ? "s" : "", engine->threads, engine->threads > 1 ? "s" : "",
               engine->kernels->isa, tier_name(&settings->offload_param),
               tier_name(&settings->offload_optimizer));

    char text[SHERD_MESSAGE_SIZE];
    sherd_storage_fallbacks(&engine->storage, text, sizeof text);
    SHERD_TRY(share_notice(engine, text));
    snprintf(text, sizeof text, "%s",
             engine->threads_denied
                 ? "MPI was started without threads, so all work runs inside Sherd's calls on one "
                   "core; MPI_Init_thread with MPI_THREAD_FUNNELED is faster"
                 : "");
    return share_notice(engine, text);
}

static int commit(sherd_engine *engine)
{
    char *description = NULL;
    int status = sherd_model_describe(&engine->model, &description);
    SHERD_TRY(compare_texts(engine, status, "the model", description));
    SHERD_TRY(succeed_together(engine, allocate(engine)));
    engine->committed = true;

    const struct sherd_optimizer_settings *optimizer = &engine->settings.optimizer;
    if (!engine->model.rule && optimizer->kind == SHERD_ADAGRAD && optimizer->initial_accumulator != 0)
        for (int tensor = 0; tensor < engine->model.tensor_count; tensor++)
            if (engine->tensors[tensor].trainable)
                SHERD_TRY(sherd_fill(engine, tensor, SHERD_ARRAY_STATE, SHERD_CONSTANT,
                                     optimizer->initial_accumulator, 0));
    return announce(engine);
}

int sherd_commit(sherd_engine *engine)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    int checked = engine->committed ? SHERD_FAIL(SHERD_ERR_STATE, "the engine is committed already") : 0;
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_COMMIT, 0, 0, checked));
    return sherd_call_end(engine, commit(engine));
}

/* ---- Free ---- */

int sherd_free(sherd_engine *engine)
{
    if (!engine)
        return 0;
    fenv_t callers;
    sherd_fp_enter(&callers);
    /* Until all have arrived, another rank may still need this one's messages. */
    int status = engine->failure_returned ? 0 : sherd_calls_publish(engine->group, SHERD_OP_FREE, 0, 0, 0);
    if (!status && !engine->failure_returned)
        status = sherd_group_barrier(engine->group);
    destroy(engine);
    sherd_fp_leave(&callers);
    return status;
}
