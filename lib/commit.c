/* From a described model to an engine that is ready to train. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/tiling.h"
#include "lib/access.h"
#include "lib/budget.h"
#include "lib/call.h"
#include "lib/optimizer.h"
#include "mpi/collective.h"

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

static int check_tiling(const struct sherd_tensor *tensor, int ranks)
{
    struct sherd_flaw flaw;
    SHERD_TRY(sherd_find_tiling_flaw(tensor->ranges, ranks, tensor->count, &flaw));
    if (flaw.element < 0)
        return 0;
    return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%s element %lld of the local tensor \"%s\"",
                      flaw.is_repeated ? "more than one rank has" : "no rank has", (long long)flaw.element,
                      tensor->name);
}

static int share_ranges(sherd_engine *engine, struct sherd_tensor *tensor)
{
    struct sherd_group *group = engine->group;
    SHERD_TRY(sherd_succeed_together(engine, SHERD_ALLOCATE(tensor->ranges, group->ranks)));
    struct sherd_range *ranges = tensor->ranges;
    if (!ranges)
        return SHERD_ERR_MEMORY;
    ranges[group->rank] = tensor->held;
    SHERD_TRY(sherd_group_share(group, ranges, group->ranks * (int64_t)sizeof *ranges));
    for (int rank = 0; rank < group->ranks; rank++)
        tensor->most_held = sherd_max(tensor->most_held, sherd_range_size(ranges[rank]));
    return sherd_succeed_together(engine, check_tiling(tensor, group->ranks));
}

static int make_plan(sherd_engine *engine, bool may_share)
{
    SHERD_TRY(sherd_node_survey(engine, may_share));
    int most_units = (engine->group->largest_tag - SHERD_FIRST_FREE_TAG) / SHERD_TRAFFIC_KINDS, verdict = 0;
    SHERD_TRY(sherd_budget_plan(engine, name_states(engine), &verdict));
    if (!verdict && engine->model.unit_count > most_units)
        verdict =
            SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "the model has %d units, but this MPI has tags for only %d",
                       engine->model.unit_count, most_units);
    if (!verdict)
        verdict = sherd_schedule_check_groups(&engine->settings, engine->model.group_count);
    if (!verdict)
        verdict = sherd_plan_traffic(&engine->plan, &engine->node, &engine->model,
                                     engine->settings.accumulation_steps, &engine->traffic);
    engine->storage.ledger = (struct sherd_ledger){.host_limit = sherd_budget_array_limit(engine),
                                                   .device_limit = sherd_budget_device_limit(engine),
                                                   .topology = &engine->site.topology,
                                                   .device = engine->gpu.device};
    return sherd_succeed_together(engine, verdict);
}

static int share_memory_or_replan(sherd_engine *engine)
{
    SHERD_TRY(engine->plan.sharing.used ? sherd_node_open(engine) : 0);
    if (!engine->node.refusal)
        return 0;
    sherd_logf(&engine->logger, SHERD_LOG_NOTICE,
               "%s; so ranks share no memory, and use messages within a node too", sherd_last_error());
    sherd_plan_destroy(&engine->plan);
    return make_plan(engine, false);
}

static int allocate_state(sherd_engine *engine)
{
    const struct sherd_model *model = &engine->model;
    SHERD_TRY(SHERD_ALLOCATE(engine->units, model->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(engine->use_order, model->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(engine->tensors, model->tensor_count));
    SHERD_TRY(SHERD_ALLOCATE(engine->edited, model->piece_count));
    SHERD_TRY(SHERD_ALLOCATE(engine->requests, engine->group->ranks));
    for (int i = 0; i < model->unit_count; i++)
        engine->units[i].use_position = engine->use_order[i] = i;
    for (int i = 0; i < model->tensor_count; i++) {
        engine->tensors[i].trainable = !(model->tensors[i].flags & SHERD_FROZEN);
        engine->tensors[i].nonfinite_rank = -1;
    }
    return 0;
}

static const char *why_no_progress_thread(const sherd_engine *engine)
{
    if (engine->settings.on_gpu)
        return "sherd.progress_thread has no effect with a GPU, whose work leaves the caller free for "
               "sherd_progress";
    return engine->site.threads_may_call_mpi
               ? NULL
               : "sherd.progress_thread needs MPI_Init_thread with MPI_THREAD_MULTIPLE, so messages advance "
                 "only inside Sherd's calls";
}

static int allocate(sherd_engine *engine)
{
    SHERD_TRY(allocate_state(engine));
    SHERD_TRY(
        sherd_storage_open(&engine->storage, &engine->plan, &engine->settings, engine->site.threads_allowed));
    SHERD_TRY(sherd_prefetch_init(engine));
    SHERD_TRY(sherd_fetch_init(engine));
    SHERD_TRY(sherd_reduce_init(engine));
    SHERD_TRY(sherd_update_init(engine));
    if (engine->settings.progress_thread && !why_no_progress_thread(engine))
        SHERD_TRY(sherd_progress_start(engine, &engine->progress_thread));
    return engine->site.rank == 0 ? sherd_monitor_open(&engine->monitor, &engine->settings, &engine->logger)
                                  : 0;
}

/* Logs the text of the lowest rank that has one. */
static int share_notice(sherd_engine *engine, char text[SHERD_MESSAGE_SIZE])
{
    SHERD_TRY(sherd_group_first_text(engine->group, text));
    if (*text)
        sherd_logf(&engine->logger, SHERD_LOG_NOTICE, "%s", text);
    return 0;
}

/* Where this rank keeps an array, leaving aside units that are always whole. */
static const char *tier_name(const struct sherd_plan *plan, int array)
{
    unsigned stores = 0;
    enum sherd_store usual = plan->gpu.used ? SHERD_STORE_DEVICE : SHERD_STORE_HOST;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
        if (!unit->homes[array].whole || unit->homes[array].store != usual)
            stores |= SHERD_BIT(unit->homes[array].store);
    if (stores >= SHERD_BIT(SHERD_STORE_OPTIMIZER_FILE))
        return stores % SHERD_BIT(SHERD_STORE_OPTIMIZER_FILE) ? "partly on NVMe" : "on NVMe";
    if (plan->gpu.used && (!stores || stores & SHERD_BIT(SHERD_STORE_DEVICE)))
        return stores % SHERD_BIT(SHERD_STORE_DEVICE) ? "partly on the GPU" : "on the GPU";
    if (stores & SHERD_BIT(SHERD_STORE_SHARED))
        return "in shared memory";
    return stores & SHERD_BIT(SHERD_STORE_PINNED) ? "pinned" : "in memory";
}

static int announce(sherd_engine *engine)
{
    const struct sherd_settings *settings = &engine->settings;
    int ranks = engine->group->ranks;
    sherd_logf(&engine->logger, SHERD_LOG_INFO,
               "%lld %s parameters at stage %d on %d rank%s of %d thread%s (%s); weights %s, optimizer %s",
               (long long)engine->model.elements, sherd_type_name(settings->working_type), settings->stage,
               ranks, ranks > 1 ? "s" : "", engine->threads, engine->threads > 1 ? "s" : "",
               engine->kernels->isa, tier_name(&engine->plan, SHERD_ARRAY_WEIGHTS),
               tier_name(&engine->plan, SHERD_ARRAY_MASTER));

    char text[SHERD_MESSAGE_SIZE];
    sherd_storage_fallbacks(&engine->storage, text, sizeof text);
    SHERD_TRY(share_notice(engine, text));
    const char *no_thread = settings->progress_thread ? why_no_progress_thread(engine) : NULL;
    snprintf(text, sizeof text, "%s", no_thread ? no_thread : "");
    SHERD_TRY(share_notice(engine, text));
    snprintf(text, sizeof text, "%s",
             engine->site.threads_denied
                 ? "MPI was started without threads, so all work runs inside Sherd's calls on one "
                   "core; MPI_Init_thread with MPI_THREAD_FUNNELED is faster"
                 : "");
    return share_notice(engine, text);
}

/* The default limit suits a network's loss. A solver's objective has units of its own, in which a norm of 1
   means nothing. The ranks' configs may agree on the value and still differ in having chosen it. */
static int settle_clipping(sherd_engine *engine)
{
    struct sherd_settings *settings = &engine->settings;
    if (!engine->model.has_local_tensors)
        return 0;
    if (!settings->clipping_is_chosen)
        settings->clipping = 0;
    return sherd_group_compare(engine->group, "the config",
                               settings->clipping > 0 ? "gradient_clipping" : "no gradient_clipping");
}

static int commit(sherd_engine *engine)
{
    char *description = NULL;
    int status = sherd_model_describe(&engine->model, &description);
    SHERD_TRY(sherd_compare_texts(engine, status, "the model", description));
    for (int i = 0; i < engine->model.tensor_count && !engine->site.is_imagined; i++)
        if (engine->model.tensors[i].is_local)
            SHERD_TRY(share_ranges(engine, &engine->model.tensors[i]));
    SHERD_TRY(settle_clipping(engine));
    SHERD_TRY(sherd_gpu_open(engine));
    SHERD_TRY(make_plan(engine, engine->settings.shared_memory && !engine->settings.on_gpu));
    engine->planned = true;
    if (engine->site.is_imagined)
        return 0;
    SHERD_TRY(share_memory_or_replan(engine));
    SHERD_TRY(sherd_succeed_together(engine, allocate(engine)));
    engine->committed = true;

    const struct sherd_optimizer_settings *optimizer = &engine->settings.optimizer;
    if (!engine->model.rule && optimizer->kind == SHERD_ADAGRAD && optimizer->initial_accumulator != 0)
        for (int tensor = 0; tensor < engine->model.tensor_count; tensor++)
            if (engine->tensors[tensor].trainable)
                SHERD_TRY(sherd_fill(
                    engine, tensor, SHERD_ARRAY_STATE,
                    (struct sherd_distribution){SHERD_CONSTANT, optimizer->initial_accumulator, 0}));
    return announce(engine);
}

int sherd_commit(sherd_engine *engine)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    int checked = engine->planned ? SHERD_FAIL(SHERD_ERR_STATE, "the engine is committed already") : 0;
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_COMMIT, 0, 0, checked));
    return sherd_call_end(engine, commit(engine));
}
