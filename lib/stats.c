/* Numbers and facts about an engine, by name. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/budget.h"
#include "lib/call.h"
#include "offload/topology.h"

struct statistic {
    const char *name;
    double value;
};

static bool look_up(const struct statistic *table, int count, const char *name, double *value)
{
    for (int i = 0; i < count; i++) {
        if (strcmp(table[i].name, name) == 0) {
            *value = table[i].value;
            return true;
        }
    }
    return false;
}

static bool find_setting(const sherd_engine *engine, const char *name, double *value)
{
    const struct sherd_settings *settings = &engine->settings;
    const struct statistic table[] = {
        {"rank", engine->site.rank},
        {"ranks", engine->site.ranks},
        {"node_ranks", engine->site.node_ranks},
        {"sharing_ranks", (double)sherd_max(engine->node.sharing.neighbours, 1)},
        {"node_cores", engine->site.topology.cores},
        {"bound_cores", engine->site.topology.bound_cores},
        {"node_bound_cores", engine->site.node_bound_cores},
        {"on_gpu", settings->on_gpu},
        {"gpu", engine->gpu.calls ? engine->gpu.chosen : -1},
        {"cuda_aware_mpi", engine->gpu.direct_messages},
        {"stage", settings->stage},
        {"working_type", settings->working_type},
        {"accumulation_steps", (double)settings->accumulation_steps},
        {"micro_batch_size", (double)settings->micro_batch_size},
        {"reproducible", settings->reproducible},
        {"deterministic", settings->deterministic},
        {"unit_size", (double)settings->unit_size},
        {"offloads_weights", settings->offload_param.device != SHERD_OFFLOAD_NONE},
        {"host_budget", (double)sherd_budget_host_share(engine)},
        {"device_budget", (double)sherd_budget_device_share(engine)},
        {"dry_run", engine->site.is_imagined},
        {"threads", engine->threads},
        {"parameters", (double)engine->model.elements},
        {"trainable_parameters", (double)engine->model.trainable_elements},
    };
    return look_up(table, SHERD_COUNT_OF(table), name, value);
}

static bool find_progress(const sherd_engine *engine, const char *name, double *value)
{
    const struct sherd_counters *counters = &engine->counters;
    const struct statistic table[] = {
        {"step", (double)counters->steps},
        {"updates", (double)counters->updates},
        {"skipped", (double)counters->skipped},
        {"micro_step", (double)engine->accumulation.micro_steps},
        {"sample_weight", engine->accumulation.weight},
        {"at_boundary", sherd_at_boundary(engine)},
        {"applied", counters->applied},
        {"grad_norm", counters->grad_norm},
        {"lr", counters->lr},
        {"loss_scale", engine->scaler.scale},
        {"needs_loss_scale", engine->scaler.dynamic || engine->scaler.scale != 1},
        {"saving", engine->saver.save != NULL},
    };
    return look_up(table, SHERD_COUNT_OF(table), name, value);
}

static bool find_planned(const sherd_engine *engine, const char *name, double *value)
{
    const struct sherd_plan *plan = &engine->plan;
    int64_t optimizer_bytes = 0;
    for (int array = SHERD_ARRAY_MASTER; array < SHERD_ARRAYS; array++)
        optimizer_bytes += plan->array_bytes[array];
    int64_t pinned_bytes =
        plan->store_bytes[SHERD_STORE_PINNED] + sherd_plan_pinned_buffer_bytes(plan) +
        (plan->pins_shared_store ? sherd_plan_share_of(plan, plan->store_bytes[SHERD_STORE_SHARED]) : 0);
    const struct statistic table[] = {
        {"weight_bytes", (double)plan->array_bytes[SHERD_ARRAY_WEIGHTS]},
        {"gradient_bytes", (double)plan->array_bytes[SHERD_ARRAY_SUM]},
        {"optimizer_bytes", (double)optimizer_bytes},
        {"planned_host_bytes", (double)sherd_plan_host_bytes(plan)},
        {"planned_pinned_bytes", (double)pinned_bytes},
        {"planned_buffer_bytes", (double)sherd_plan_buffer_bytes(plan)},
        {"planned_device_bytes", (double)sherd_plan_device_bytes(plan)},
        {"planned_nvme_bytes",
         (double)(plan->store_bytes[SHERD_STORE_OPTIMIZER_FILE] + plan->store_bytes[SHERD_STORE_PARAM_FILE])},
        {"planned_bytes_sent", engine->traffic.sent},
        {"planned_bytes_read", engine->traffic.read},
        {"planned_bytes_written", engine->traffic.written},
    };
    return look_up(table, SHERD_COUNT_OF(table), name, value);
}

static bool find_resource(const sherd_engine *engine, const char *name, double *value)
{
    const struct sherd_storage *storage = &engine->storage;
    const struct statistic table[] = {
        {"host_bytes", (double)storage->ledger.host.now},
        {"host_bytes_peak", (double)storage->ledger.host.peak},
        {"pinned_bytes", (double)storage->ledger.pinned.now},
        {"pinned_bytes_peak", (double)storage->ledger.pinned.peak},
        {"device_bytes", (double)storage->ledger.on_device.now},
        {"device_bytes_peak", (double)storage->ledger.on_device.peak},
        {"nvme_bytes", (double)storage->ledger.nvme.now},
        {"nvme_bytes_peak", (double)storage->ledger.nvme.peak},
        {"buffer_bytes", (double)(storage->weights_pool.lent_bytes + storage->local_pool.lent_bytes +
                                  storage->gradient_pool.lent_bytes)},
        {"gathers", (double)engine->fetcher.gathers},
        {"bytes_gathered", (double)engine->fetcher.bytes_gathered},
        {"bytes_sent", (double)sherd_group_bytes_sent(engine->group)},
        {"bytes_read", (double)sherd_storage_io_bytes(storage, false)},
        {"bytes_written", (double)sherd_storage_io_bytes(storage, true)},
        {"engine_seconds", engine->timers.engine_seconds},
        {"wait_seconds", engine->group->wait_seconds},
    };
    return look_up(table, SHERD_COUNT_OF(table), name, value);
}

int sherd_stat(sherd_engine *engine, const char *name, double *value)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_check_pointer(name, "name"));
    SHERD_TRY(sherd_check_pointer(value, "value"));
    sherd_progress_pause(engine->progress_thread);
    bool found = find_setting(engine, name, value) || find_progress(engine, name, value) ||
                 find_planned(engine, name, value) || find_resource(engine, name, value);
    sherd_progress_resume(engine->progress_thread);
    if (found)
        return 0;
    return SHERD_FAIL(SHERD_ERR_ARGUMENT, "there is no statistic \"%s\"; sherd.h lists them", name);
}

static int describe_isa(const sherd_engine *engine, char *text, size_t size)
{
    const struct sherd_kernels *kernels = engine ? engine->kernels : NULL;
    if (!kernels)
        SHERD_TRY(sherd_kernels_select(getenv("SHERD_ISA"), &kernels));
    snprintf(text, size, "%s", kernels->isa);
    return 0;
}

static int describe_io(const sherd_engine *engine, char *text, size_t size)
{
    struct sherd_io_queue *probe = NULL;
    const struct sherd_io_queue *queue = engine ? engine->storage.streams[SHERD_STREAM_UPDATE].queue : NULL;
    int status =
        queue ? 0
              : sherd_io_queue_create(
                    &(struct sherd_io_options){.depth = 1, .request_bytes = sherd_page_size()}, 1, &probe);
    const char *fallback = sherd_io_queue_fallback(queue ? queue : probe);
    if (fallback)
        snprintf(text, size, "pread (no io_uring: %s)", fallback);
    else
        snprintf(text, size, "io_uring");
    sherd_io_queue_free(probe);
    return status;
}

static void describe_mpi(char *text, size_t size)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(version, &length);
    snprintf(text, size, "%.*s", (int)strcspn(version, ",\n"), version);
}

static int describe_node(bool cpus, char *text, size_t size)
{
    struct sherd_topology node;
    int status = sherd_topology_load(&node, false);
    if (!status && cpus)
        hwloc_bitmap_list_snprintf(text, size, node.cpus);
    else if (!status)
        snprintf(text, size, "%d package%s, %d NUMA node%s, %d core%s", node.packages,
                 node.packages == 1 ? "" : "s", node.numa_nodes, node.numa_nodes == 1 ? "" : "s", node.cores,
                 node.cores == 1 ? "" : "s");
    sherd_topology_destroy(&node);
    return status;
}

static int describe_choice(const sherd_engine *engine, const char *name, char *text, size_t size)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    if (engine->site.is_imagined)
        return SHERD_FAIL(SHERD_ERR_STATE, "a dry run has no \"%s\"", name);
    if (strcmp(name, "numa_nodes") == 0)
        hwloc_bitmap_list_snprintf(text, size, engine->site.topology.memory);
    else
        snprintf(text, size, "%s", engine->settings.offload_optimizer.nvme_path);
    return 0;
}

#if defined(__GNUC__) && !defined(__clang__)
#define COMPILER "GCC " __VERSION__
#elif defined(__VERSION__)
#define COMPILER __VERSION__
#else
#define COMPILER "unknown"
#endif

int sherd_describe(sherd_engine *engine, const char *name, char *text, int64_t size)
{
    SHERD_TRY(sherd_check_pointer(name, "name"));
    SHERD_TRY(sherd_check_pointer(text, "text"));
    if (size < 1)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "the size of the text is %lld", (long long)size);
    size_t room = (size_t)size;
    if (strcmp(name, "isa") == 0)
        return describe_isa(engine, text, room);
    if (strcmp(name, "io") == 0)
        return describe_io(engine, text, room);
    if (strcmp(name, "cpus") == 0 || strcmp(name, "machine") == 0)
        return describe_node(strcmp(name, "cpus") == 0, text, room);
    if (strcmp(name, "numa_nodes") == 0 || strcmp(name, "nvme_path") == 0)
        return describe_choice(engine, name, text, room);
    if (strcmp(name, "isas") == 0)
        sherd_kernels_list(text, room);
    else if (strcmp(name, "gpus") == 0)
        sherd_gpu_describe(text, room);
    else if (strcmp(name, "mpi") == 0)
        describe_mpi(text, room);
    else if (strcmp(name, "version") == 0)
        snprintf(text, room, "%s", PACKAGE_VERSION);
    else if (strcmp(name, "compiler") == 0)
        snprintf(text, room, "%s", COMPILER);
    else
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "there is no fact \"%s\"; sherd.h lists them", name);
    return 0;
}
