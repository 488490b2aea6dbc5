/* Shards are nearly equal, so each rank checks itself against an equal share of whatever it shares. */
#include "lib/budget.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/hash.h"
#include "lib/engine.h"
#include "mpi/collective.h"
#include "offload/cgroup.h"
#include "offload/drive.h"

#define MIB (1024. * 1024)

enum { MOST_SAMPLED_RANKS = 64 };

/* ---- Searching ---- */

/* Each memory has a budget, and spills what does not fit to the next tier. */
enum memory { HOST, DEVICE };

static int *spills_from(struct sherd_plan_request *request, enum memory memory)
{
    return memory == HOST ? &request->spills : &request->evictions;
}

static int most_spills(const struct sherd_plan_request *request, enum memory memory)
{
    const struct sherd_settings *settings = request->settings;
    return request->model->unit_count * (memory == HOST
                                             ? settings->offload_is_open * SHERD_SPILLS_PER_UNIT
                                             : settings->eviction_is_open * SHERD_EVICTIONS_PER_UNIT);
}

/* Adds the second sums that sherd.reproducible may come to need; see second_sum.h. */
static void add_second_sums(struct sherd_plan *plan, const struct sherd_model *model)
{
    for (int i = 0; i < model->unit_count; i++)
        if (model->units[i].has_pieces && (!model->order || model->units[i].expected_acquires > 1))
            sherd_plan_second_sum(plan, i, plan->store_bytes);
}

static int64_t needed_bytes(struct sherd_plan_request request, enum memory memory, int spills,
                            bool with_second_sums)
{
    struct sherd_plan plan;
    int64_t bytes = INT64_MAX;
    *spills_from(&request, memory) = spills;
    if (sherd_plan_make(&plan, &request) == 0) {
        if (with_second_sums)
            add_second_sums(&plan, request.model);
        bytes = memory == HOST ? sherd_plan_host_bytes(&plan) : sherd_plan_device_bytes(&plan);
    }
    sherd_plan_destroy(&plan);
    return bytes;
}

/* Staging comes with the first spill, so a small model may be leanest with none. */
static int64_t least_bytes(struct sherd_plan_request request, enum memory memory, int thrift)
{
    request.thrift = thrift;
    int64_t unspilled = needed_bytes(request, memory, 0, false);
    int most = most_spills(&request, memory);
    return most ? sherd_min(unspilled, needed_bytes(request, memory, most, false)) : unspilled;
}

/* Small shards are uneven, so advice must suit the fullest rank: of a sample, if there are many. */
static int64_t least_bytes_for_all(struct sherd_plan_request request, int thrift)
{
    int64_t most = 0, sampled = sherd_min(request.ranks, MOST_SAMPLED_RANKS);
    for (int64_t i = 0; i < sampled; i++) {
        request.rank = (int)(i * request.ranks / sampled);
        most = sherd_max(most, least_bytes(request, HOST, thrift));
    }
    return most;
}

static int fewest_spills(const struct sherd_plan_request *request, enum memory memory, int64_t share)
{
    int too_few = 0, enough = most_spills(request, memory);
    if (enough == 0)
        return 0;
    /* Nothing can be spilled after commit, so room for second sums is left now, if there is any. */
    bool room = request->settings->reproducible && needed_bytes(*request, memory, enough, true) <= share;
    if (needed_bytes(*request, memory, 0, room) <= share)
        return 0;
    while (enough - too_few > 1) {
        int spills = too_few + (enough - too_few) / 2;
        *(needed_bytes(*request, memory, spills, room) <= share ? &enough : &too_few) = spills;
    }
    return enough;
}

/* Raises the thrift until spilling can meet the budget, and spills no more than that takes. */
static void economise(struct sherd_plan_request *request, enum memory memory, int64_t share)
{
    while (request->thrift < SHERD_SMALL_STAGING && least_bytes(*request, memory, request->thrift) > share)
        request->thrift++;
    *spills_from(request, memory) = fewest_spills(request, memory, share);
}

/* ---- Refusing ---- */

/* Names the least drastic settings with which a rank needs no more than `share`, and returns whether any do.
 */
static bool suggest(struct sherd_plan_request request, int64_t share, int thrift, char *text, size_t size)
{
    struct sherd_settings *other = malloc(sizeof *other);
    const struct sherd_settings *given = request.settings;
    bool found = false;
    for (int files = 0; other && files <= 2 && !found; files++) {
        for (int stage = files == 2 ? 3 : given->stage; stage <= 3 && !found; stage++) {
            *other = *given;
            other->stage = stage;
            other->offload_is_open &= files == 0;
            other->offload_optimizer.device =
                files >= 1 ? SHERD_OFFLOAD_NVME : given->offload_optimizer.device;
            other->offload_param.device = files == 2 ? SHERD_OFFLOAD_NVME : given->offload_param.device;
            request.settings = other;
            found =
                least_bytes(request, HOST, thrift) <= share && least_bytes_for_all(request, thrift) <= share;
            snprintf(text, size, "zero_optimization.stage=%d%s%s%s", stage,
                     files >= 1 ? ", zero_optimization.offload_optimizer.device=nvme" : "",
                     files == 2 ? ", zero_optimization.offload_param.device=nvme" : "",
                     files >= 1 ? " and an nvme_path" : "");
        }
    }
    free(other);
    return found;
}

/* `sharers` ranks have `limit` bytes between them. */
static int check_memory(const sherd_engine *engine, const struct sherd_plan_request *request, int64_t limit,
                        int sharers, const char *whose, bool is_budget)
{
    int64_t needed = sherd_plan_host_bytes(&engine->plan);
    if (needed <= limit / sharers)
        return 0;
    char settings[256], remedy[512];
    bool found = suggest(*request, limit / sharers, is_budget ? SHERD_SMALL_STAGING : request->thrift,
                         settings, sizeof settings);
    int used = snprintf(remedy, sizeof remedy, "%s%s", found ? "it would fit with " : "",
                        found ? settings
                              : "no stage or offload fits: it takes smaller units or fewer ranks on a node");
    if (is_budget)
        snprintf(
            remedy + used, sizeof remedy - (size_t)used, ", or sherd.host_memory=%lldMiB",
            (long long)((double)least_bytes_for_all(*request, SHERD_SMALL_STAGING) * sharers * 1.01 / MIB) +
                1);
    return SHERD_FAIL(
        SHERD_ERR_MEMORY, "the plan needs %.1f MiB of host memory for %d rank%s, but %s %.1f MiB; %s",
        (double)needed * sharers / MIB, sharers, sharers > 1 ? "s" : "", whose, (double)limit / MIB, remedy);
}

static int check_gpu(const sherd_engine *engine, int64_t limit, const char *whose)
{
    int sharers = (int)sherd_max(engine->gpu.sharers, 1);
    int64_t needed = sherd_plan_device_bytes(&engine->plan);
    if (needed <= limit / sharers)
        return 0;
    char reserved[128] = "";
    if (engine->plan.gpu.reserved_bytes > 0)
        snprintf(reserved, sizeof reserved,
                 "; %.1f MiB of it are reserved for the model's own use, such as activations",
                 (double)engine->plan.gpu.reserved_bytes * sharers / MIB);
    return SHERD_FAIL(
        SHERD_ERR_MEMORY,
        "the plan needs %.1f MiB of GPU memory for %d rank%s, but %s %.1f MiB; it takes less with a "
        "higher stage, offload_optimizer, offload_param or smaller units%s",
        (double)needed * sharers / MIB, sharers, sharers > 1 ? "s" : "", whose, (double)limit / MIB,
        reserved);
}

static int check_kernel_limits(sherd_engine *engine, const struct sherd_plan_request *request, int *verdict)
{
    struct sherd_memory_limit cgroup = sherd_cgroup_memory_limit("");
    struct sherd_alike sharers;
    SHERD_TRY(sherd_group_alike_on_node(engine->group, sherd_hash_text(0, cgroup.scope), &sharers));
    if (!*verdict)
        *verdict = check_memory(engine, request, cgroup.bytes, sharers.count, "their cgroup allows", false);
    if (!*verdict)
        *verdict = check_memory(engine, request, sherd_node_memory(), engine->group->node_ranks,
                                "the node has", false);
    if (!*verdict)
        *verdict = check_gpu(engine, engine->gpu.free_bytes, "what is free there is");
    return 0;
}

static int check_drives(sherd_engine *engine, int *verdict)
{
    const char *paths[] = {engine->settings.offload_optimizer.nvme_path,
                           engine->settings.offload_param.nvme_path};
    const int64_t *bytes = &engine->plan.store_bytes[SHERD_STORE_OPTIMIZER_FILE];
    struct sherd_file_system drives[] = {sherd_file_system_of(paths[0]), sherd_file_system_of(paths[1])};
    for (int i = 0; i < 2; i++) {
        struct sherd_alike sharers;
        SHERD_TRY(sherd_group_alike_on_node(engine->group, drives[i].device, &sharers));
        double needed =
            (double)(drives[0].device == drives[1].device ? bytes[0] + bytes[1] : bytes[i]) * sharers.count;
        if (!*verdict && bytes[i] > 0 && needed > (double)drives[i].free_bytes)
            *verdict = SHERD_FAIL(
                SHERD_ERR_IO,
                "the plan needs %.1f MiB in nvme_path \"%s\" for %d rank%s, but %.1f MiB are free; it "
                "would fit with more drives in that list, or with %.0f times the nodes at stage 3",
                needed / MIB, paths[i], sharers.count, sharers.count > 1 ? "s" : "",
                (double)drives[i].free_bytes / MIB, needed / ((double)drives[i].free_bytes + 1) + 0.5);
    }
    return 0;
}

/* ---- Choosing ---- */

int64_t sherd_budget_host_share(const sherd_engine *engine)
{
    return engine->settings.host_memory / engine->site.node_ranks;
}

int64_t sherd_budget_device_share(const sherd_engine *engine)
{
    return engine->settings.device_memory > 0
               ? sherd_max(engine->settings.device_memory / sherd_max(engine->gpu.sharers, 1), 1)
               : 0;
}

/* The GPU comes first, since what it spills is the host's to place. */
static void meet_budgets(const sherd_engine *engine, struct sherd_plan_request *request)
{
    if (engine->settings.device_memory > 0)
        economise(request, DEVICE, sherd_budget_device_share(engine));
    if (engine->settings.host_memory > 0)
        economise(request, HOST, sherd_budget_host_share(engine));
}

static void keep_larger(void *into, const void *item)
{
    *(int *)into = (int)sherd_max(*(int *)into, *(const int *)item);
}

int sherd_budget_plan(sherd_engine *engine, int states, int *verdict)
{
    struct sherd_plan_request request = {.model = &engine->model,
                                         .settings = &engine->settings,
                                         .states = states,
                                         .rank = engine->site.rank,
                                         .ranks = engine->site.ranks,
                                         .sharing = engine->node.sharing,
                                         .direct_messages = engine->gpu.direct_messages};
    int64_t budget = engine->settings.host_memory;
    if (budget > 0 || engine->settings.device_memory > 0) {
        /* Thrift and spills decide what is gathered and bundled when, so the ranks must agree on them. */
        meet_budgets(engine, &request);
        SHERD_TRY(sherd_group_combine(engine->group, &request.thrift, 1, sizeof request.thrift, keep_larger));
        meet_budgets(engine, &request);
        SHERD_TRY(sherd_group_combine(engine->group, &request.spills, 1, sizeof request.spills, keep_larger));
    }
    *verdict = sherd_plan_make(&engine->plan, &request);
    if (!*verdict && budget > 0)
        *verdict =
            check_memory(engine, &request, budget, engine->site.node_ranks, "sherd.host_memory is", true);
    if (!*verdict && engine->settings.device_memory > 0)
        *verdict = check_gpu(engine, engine->settings.device_memory, "sherd.device_memory is");
    if (engine->site.is_imagined)
        return 0;
    SHERD_TRY(check_kernel_limits(engine, &request, verdict));
    return check_drives(engine, verdict);
}

int64_t sherd_budget_array_limit(const sherd_engine *engine)
{
    return engine->settings.host_memory > 0 ? sherd_budget_host_share(engine) - engine->plan.other_bytes : 0;
}

int64_t sherd_budget_device_limit(const sherd_engine *engine)
{
    int64_t share = sherd_budget_device_share(engine);
    return share > 0 ? sherd_max(share - engine->plan.gpu.reserved_bytes, 1) : 0;
}
