#include "lib/runtime/planning.h"

#include "base/hash.h"
#include "lib/plan/budget.h"
#include "lib/plan/gpu_extras.h"
#include "lib/plan/planner.h"
#include "mpi/collective.h"
#include "offload/cgroup.h"
#include "offload/drive.h"

/* One more extra can also save memory, so each rank checks the number that the others arrive at. */
static int agree_on_extras(struct sherd_plan_request *request, struct sherd_group *group,
                           int64_t free_device_bytes)
{
    int evicts = request->evictions > 0;
    SHERD_TRY(sherd_group_max(group, &evicts));
    request->any_rank_evicts = evicts;
    for (int most = sherd_most_gpu_extras(request); request->gpu_extras < most;) {
        int negated = -sherd_affordable_extras(request, most, free_device_bytes);
        SHERD_TRY(sherd_group_max(group, &negated));
        request->gpu_extras = -negated == most ? most : 0;
        most = -negated;
    }
    return 0;
}

/* Shared memory comes in huge pages, so GPUs may meet a tight budget only without it. */
static int agree_on_sharing(struct sherd_plan_request *request, struct sherd_group *group)
{
    int exceeds = !sherd_can_fit_host_budget(request);
    SHERD_TRY(sherd_group_max(group, &exceeds));
    if (exceeds)
        request->sharing =
            sherd_find_nodes(request->settings, request->rank, request->ranks, (struct sherd_machines){0});
    return 0;
}

int sherd_plan_together(struct sherd_plan *plan, struct sherd_plan_request *request,
                        struct sherd_group *group, int64_t free_device_bytes, int *verdict)
{
    if (request->settings->host_memory > 0 && request->sharing.only_weights)
        SHERD_TRY(agree_on_sharing(request, group));
    if (request->settings->host_memory > 0 || request->settings->device_memory > 0) {
        /* Thrift and spills decide what is gathered and bundled when, so the ranks must agree on them. */
        sherd_budget_fit(request);
        SHERD_TRY(sherd_group_max(group, &request->thrift));
        sherd_budget_fit(request);
        SHERD_TRY(sherd_group_max(group, &request->spills));
    }
    if (request->settings->on_gpu)
        SHERD_TRY(agree_on_extras(request, group, free_device_bytes));
    *verdict = sherd_plan_make(plan, request);
    if (!*verdict)
        *verdict = sherd_budget_check(plan, request);
    return 0;
}

static int check_drives(const struct sherd_plan *plan, const struct sherd_settings *settings,
                        struct sherd_group *group, int *verdict)
{
    const char *paths[] = {settings->offload_optimizer.nvme_path, settings->offload_param.nvme_path};
    const int64_t *bytes = &plan->store_bytes[SHERD_STORE_OPTIMIZER_FILE];
    struct sherd_file_system drives[] = {sherd_file_system_of(paths[0]), sherd_file_system_of(paths[1])};
    for (int i = 0; i < 2; i++) {
        struct sherd_alike sharers;
        SHERD_TRY(sherd_group_alike_on_node(group, drives[i].device, &sharers));
        double needed =
            (double)(drives[0].device == drives[1].device ? bytes[0] + bytes[1] : bytes[i]) * sharers.count;
        if (!*verdict && bytes[i] > 0 && needed > (double)drives[i].free_bytes)
            *verdict = SHERD_FAIL(
                SHERD_ERR_IO,
                "the plan needs %.1f MiB in nvme_path \"%s\" for %d rank%s, but %.1f MiB are free; it "
                "would fit with more drives in that list, or with %.0f times the nodes at stage 3",
                needed / SHERD_MIB, paths[i], sharers.count, sharers.count > 1 ? "s" : "",
                (double)drives[i].free_bytes / SHERD_MIB, needed / ((double)drives[i].free_bytes + 1) + 0.5);
    }
    return 0;
}

int sherd_check_machine(const struct sherd_plan *plan, const struct sherd_plan_request *request,
                        struct sherd_group *group, int64_t free_device_bytes, int *verdict)
{
    struct sherd_memory_limit cgroup = sherd_cgroup_memory_limit("");
    struct sherd_alike sharers;
    SHERD_TRY(sherd_group_alike_on_node(group, sherd_hash_text(0, cgroup.scope), &sharers));
    if (!*verdict)
        *verdict = sherd_check_host_memory(plan, request, cgroup.bytes, sharers.count, "their cgroup allows");
    if (!*verdict)
        *verdict =
            sherd_check_host_memory(plan, request, sherd_node_memory(), group->node_ranks, "the node has");
    if (!*verdict)
        *verdict =
            sherd_check_device_memory(plan, free_device_bytes, request->gpu_ranks, "what is free there is");
    return check_drives(plan, request->settings, group, verdict);
}
