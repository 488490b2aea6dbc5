/* From a described model to an engine that is ready to train. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/tiling.h"
#include "lib/api/call.h"
#include "lib/plan/planner.h"
#include "lib/runtime/access/fill.h"
#include "lib/runtime/gpu/adder.h"
#include "lib/runtime/planning.h"
#include "lib/runtime/transport/host_staging.h"
#include "lib/runtime/transport/messages.h"
#include "lib/runtime/transport/shared_memory.h"
#include "lib/runtime/transport/shared_weights.h"
#include "mpi/collective.h"

/* ---- The plan ---- */

static int check_tiling(const struct sherd_tensor *tensor, const struct sherd_range *ranges, int ranks)
{
    struct sherd_flaw flaw;
    SHERD_TRY(sherd_find_tiling_flaw(ranges, ranks, tensor->count, &flaw));
    if (flaw.element < 0)
        return 0;
    return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%s element %lld of the local tensor \"%s\"",
                      flaw.is_repeated ? "more than one rank has" : "no rank has", (long long)flaw.element,
                      tensor->name);
}

static int compare_ranges(sherd_engine *engine, struct sherd_tensor *tensor)
{
    struct sherd_group *group = engine->group;
    SHERD_TRY(tensor->cells ? sherd_settle_cells(group, engine->rearranger.message, tensor) : 0);
    struct sherd_range *ranges;
    int status = sherd_group_list_ranges(group, group->rank, tensor->held, &ranges);
    for (int rank = 0; !status && rank < group->ranks; rank++)
        tensor->most_held = sherd_max(tensor->most_held, sherd_range_size(ranges[rank]));
    if (!status)
        status = sherd_group_require(group, check_tiling(tensor, ranges, group->ranks));
    free(ranges);
    return status;
}

static int make_plan(sherd_engine *engine, bool may_share)
{
    const struct sherd_affinity *affinity = &engine->affinity;
    struct sherd_machines machines = {.ranks_each = may_share ? affinity->dry_node_ranks : 0};
    if (may_share && !affinity->is_dry) {
        SHERD_TRY(sherd_node_survey(&engine->node, engine->group, affinity->part));
        machines.leaders = engine->node.leaders;
    }
    struct sherd_plan_request request = {
        .model = &engine->model,
        .settings = &engine->settings,
        .states = engine->optimizer.state_count,
        .history = engine->optimizer.history,
        .update_passes = engine->optimizer.passes,
        .rank = affinity->rank,
        .ranks = affinity->ranks,
        .node_ranks = affinity->node_ranks,
        .gpu_ranks = (int)sherd_max(engine->gpu.sharers, 1),
        .sharing = sherd_find_nodes(&engine->settings, affinity->rank, affinity->ranks, machines),
        .direct_messages = engine->gpu.direct_messages};
    int most_units = (engine->group->largest_tag - SHERD_FIRST_FREE_TAG) / SHERD_TAGS_PER_UNIT, verdict = 0;
    SHERD_TRY(sherd_plan_together(&engine->plan, &request, engine->group, engine->gpu.free_bytes, &verdict));
    if (!affinity->is_dry)
        SHERD_TRY(
            sherd_check_machine(&engine->plan, &request, engine->group, engine->gpu.free_bytes, &verdict));
    if (!verdict && engine->model.unit_count > most_units)
        verdict =
            SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "the model has %d units, but this MPI has tags for only %d",
                       engine->model.unit_count, most_units);
    if (!verdict)
        verdict = sherd_schedule_check_groups(&engine->settings, engine->model.group_count);
    if (!verdict)
        verdict = sherd_plan_traffic(&engine->plan, &engine->model, engine->settings.accumulation_steps,
                                     &engine->traffic);
    sherd_storage_init(&engine->storage, &engine->context, &affinity->topology);
    return sherd_group_require(engine->group, verdict);
}

static int share_memory_or_replan(sherd_engine *engine)
{
    SHERD_TRY(sherd_shares_memory(engine->plan.sharing) ? sherd_node_open(&engine->node, &engine->storage)
                                                        : 0);
    if (!engine->node.refusal)
        return 0;
    sherd_logf(&engine->logger, SHERD_LOG_NOTICE,
               "%s; so ranks share no memory, and use messages within a node too", sherd_last_error());
    sherd_node_close(&engine->node);
    sherd_plan_destroy(&engine->plan);
    return make_plan(engine, false);
}

/* ---- The modules ---- */

static int create_transport(sherd_engine *engine)
{
    switch (engine->plan.transport) {
    case SHERD_BY_MESSAGES:
        return sherd_messages_create(&engine->adder, &engine->transport);
    case SHERD_BY_SHARED_MEMORY:
        return sherd_shared_memory_create(&engine->node, &engine->adder, &engine->transport);
    case SHERD_BY_SHARED_WEIGHTS:
        return sherd_shared_weights_create(&engine->node, &engine->adder, &engine->transport);
    default:
        return sherd_host_staging_create(&engine->adder, &engine->transport);
    }
}

static const char *why_no_progress_thread(const sherd_engine *engine)
{
    if (engine->settings.on_gpu)
        return "sherd.progress_thread has no effect with a GPU, whose work leaves the caller free for "
               "sherd_progress";
    return engine->affinity.threads_may_call_mpi
               ? NULL
               : "sherd.progress_thread needs MPI_Init_thread with MPI_THREAD_MULTIPLE, so messages advance "
                 "only inside Sherd's calls";
}

static int assemble(sherd_engine *engine)
{
    struct sherd_storage *storage = &engine->storage;
    engine->second_sums = (struct sherd_second_sums){storage, .plan = &engine->plan};
    engine->suspension = (struct sherd_suspension){storage, .second_sums = &engine->second_sums};
    engine->boundary = (struct sherd_boundary){&engine->gradients, &engine->accumulation, &engine->state,
                                               .updater = &engine->updater, .search = &engine->search};
    engine->rearranger.accessor = &engine->accessor;
    SHERD_TRY(sherd_training_state_allocate(&engine->state, &engine->model));
    SHERD_TRY(sherd_storage_open(storage));
    SHERD_TRY(sherd_adder_init(&engine->adder, storage,
                               engine->plan.gpu.used ? &sherd_gpu_adder : &sherd_host_adder));
    SHERD_TRY(create_transport(engine));
    SHERD_TRY(sherd_all_gather_init(&engine->all_gather, storage, engine->transport));
    SHERD_TRY(sherd_reduce_scatter_init(&engine->reduce_scatter, storage, &engine->adder, engine->transport));
    SHERD_TRY(sherd_gradients_init(&engine->gradients, &engine->reduce_scatter, &engine->all_gather,
                                   &engine->second_sums));
    SHERD_TRY(sherd_prefetch_init(&engine->prefetcher, &engine->all_gather));
    SHERD_TRY(sherd_acquirer_init(&engine->acquirer, &engine->prefetcher, &engine->gradients,
                                  &engine->accumulation));
    SHERD_TRY(sherd_accessor_init(&engine->accessor, &engine->prefetcher, &engine->gradients));
    SHERD_TRY(sherd_update_init(&engine->updater, storage));
    if (engine->plan.history)
        SHERD_TRY(sherd_search_init(&engine->search, &engine->all_gather, engine->state.trainable));
    engine->contents = (struct sherd_contents){&engine->context,   storage,
                                               &engine->optimizer, &engine->state,
                                               &engine->user_data, engine->acquirer.use_order};
    if (engine->settings.progress_thread && !why_no_progress_thread(engine))
        SHERD_TRY(
            sherd_progress_start(&engine->all_gather, &engine->reduce_scatter, &engine->progress_thread));
    return engine->group->rank == 0 ? sherd_monitor_open(&engine->monitor, &engine->settings, &engine->logger)
                                    : 0;
}

static int start_states(sherd_engine *engine)
{
    struct sherd_distribution initial = {SHERD_CONSTANT, engine->optimizer.initial_state, 0};
    for (int tensor = 0; initial.scale != 0 && tensor < engine->model.tensor_count; tensor++)
        for (int array = SHERD_ARRAY_STATE;
             engine->state.trainable[tensor] && array < engine->plan.array_count; array++)
            SHERD_TRY(sherd_fill(&engine->accessor, tensor, array, initial));
    return 0;
}

/* ---- Saying what was chosen ---- */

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
    bool trains = engine->model.trainable_elements > 0;
    sherd_logf(&engine->logger, SHERD_LOG_INFO,
               "%lld %s parameters at stage %d on %d rank%s of %d thread%s (%s); weights %s%s%s",
               (long long)engine->model.elements, sherd_type_name(settings->working_type), settings->stage,
               ranks, ranks > 1 ? "s" : "", engine->context.threads, engine->context.threads > 1 ? "s" : "",
               engine->context.kernels->isa, tier_name(&engine->plan, SHERD_ARRAY_WEIGHTS),
               trains ? ", optimizer " : "", trains ? tier_name(&engine->plan, SHERD_ARRAY_MASTER) : "");

    char text[SHERD_MESSAGE_SIZE];
    sherd_storage_fallbacks(&engine->storage, text, sizeof text);
    SHERD_TRY(share_notice(engine, text));
    const char *no_thread = settings->progress_thread ? why_no_progress_thread(engine) : NULL;
    snprintf(text, sizeof text, "%s", no_thread ? no_thread : "");
    SHERD_TRY(share_notice(engine, text));
    snprintf(text, sizeof text, "%s",
             engine->affinity.threads_denied
                 ? "MPI was started without threads, so all work runs inside Sherd's calls on one "
                   "core; MPI_Init_thread with MPI_THREAD_FUNNELED is faster"
                 : "");
    return share_notice(engine, text);
}

/* ---- The call ---- */

/* The default limit suits a network's loss. A solver's objective has units of its own, in which a norm of 1
   means nothing. The ranks' configs may agree on the value and still differ in having chosen it. */
static int settle_clipping(sherd_engine *engine)
{
    struct sherd_settings *settings = &engine->settings;
    if (!engine->model.has_local_tensors && !engine->optimizer.history)
        return 0;
    if (!settings->clipping_is_chosen)
        settings->clipping = 0;
    return sherd_group_compare(engine->group, "the config",
                               settings->clipping > 0 ? "gradient_clipping" : "no gradient_clipping");
}

static int check_searchable(const struct sherd_model *model)
{
    for (const struct sherd_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        if (tensor->flags & SHERD_FROZEN)
            continue;
        if (sherd_type_size(tensor->type) < 4)
            return SHERD_FAIL(SHERD_ERR_CONFIG,
                              "tensor \"%s\" is %s, but LBFGS needs weights of 32 or 64 bits", tensor->name,
                              sherd_type_name(tensor->type));
        if (model->groups[tensor->group].weight_decay != 0 && !(tensor->flags & SHERD_NO_DECAY))
            return SHERD_FAIL(SHERD_ERR_CONFIG, "tensor \"%s\" has a weight decay, but LBFGS has none",
                              tensor->name);
    }
    return 0;
}

static int commit(sherd_engine *engine)
{
    char *description = NULL;
    int status = sherd_model_describe(&engine->model, &description);
    SHERD_TRY(sherd_call_compare(engine, status, "the model", description));
    engine->optimizer = sherd_choose_optimizer(&engine->settings.optimizer, &engine->model);
    SHERD_TRY(engine->optimizer.history ? sherd_group_require(engine->group, check_searchable(&engine->model))
                                        : 0);
    SHERD_TRY(engine->model.has_cells ? SHERD_ALLOCATE(engine->rearranger.message, 1) : 0);
    for (int i = 0; i < engine->model.tensor_count && !engine->affinity.is_dry; i++)
        if (engine->model.tensors[i].is_local)
            SHERD_TRY(compare_ranges(engine, &engine->model.tensors[i]));
    SHERD_TRY(settle_clipping(engine));
    SHERD_TRY(sherd_gpu_open(&engine->gpu, engine->group));
    engine->context.device = engine->gpu.device;
    engine->model.reserved_bytes += *engine->settings.trace ? sherd_trace_file_bytes() : 0;
    SHERD_TRY(engine->affinity.is_dry ? 0 : sherd_trace_file_open(&engine->trace_file, &engine->context));
    /* GPUs that MPI reaches get their neighbours' weights faster from each other than from the host. */
    SHERD_TRY(make_plan(engine, engine->settings.shared_memory && !engine->gpu.direct_messages));
    engine->planned = true;
    if (engine->affinity.is_dry)
        return 0;
    SHERD_TRY(share_memory_or_replan(engine));
    SHERD_TRY(sherd_group_require(engine->group, assemble(engine)));
    engine->committed = true;
    SHERD_TRY(start_states(engine));
    return announce(engine);
}

int sherd_commit(sherd_engine *engine)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    int checked = engine->planned ? SHERD_FAIL(SHERD_ERR_STATE, "the engine is committed already") : 0;
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_COMMIT, 0, 0, checked));
    return sherd_call_end(engine, commit(engine));
}
