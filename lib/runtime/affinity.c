#include "lib/runtime/affinity.h"

#include <jansson.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/parallel.h"
#include "lib/plan/layout.h"
#include "mpi/collective.h"
#include "offload/drive.h"

static bool is_list(const char *nvme_path)
{
    json_t *list = sherd_path_list(nvme_path);
    bool found = list != NULL;
    json_decref(list);
    return found;
}

int sherd_affinity_survey(struct sherd_affinity *affinity, struct sherd_group *group,
                          const struct sherd_settings *settings)
{
    bool has_choice = settings->on_gpu || is_list(settings->offload_optimizer.nvme_path) ||
                      is_list(settings->offload_param.nvme_path);
    SHERD_TRY(sherd_topology_load(&affinity->topology, has_choice));

    int level = MPI_THREAD_SINGLE, wanted = (int)settings->threads;
    MPI_Query_thread(&level);
    if (wanted == 0)
        wanted = (int)sherd_min(sherd_topology_fair_share(&affinity->topology, group->node_ranks),
                                sherd_thread_limit());
    bool has_files = settings->offload_optimizer.device == SHERD_OFFLOAD_NVME ||
                     settings->offload_param.device == SHERD_OFFLOAD_NVME || settings->offload_is_open;
    affinity->threads_may_call_mpi = level >= MPI_THREAD_MULTIPLE;
    affinity->threads_allowed = level >= MPI_THREAD_FUNNELED;
    affinity->threads_denied = !affinity->threads_allowed && (wanted > 1 || has_files);
    affinity->threads = affinity->threads_allowed ? wanted : 1;
    return 0;
}

/* Leaves the nearest of `count` folders at the front, and returns how many they are. */
static int keep_nearest(const struct sherd_topology *topology, const char **folders, int count)
{
    enum sherd_nearness best = SHERD_FAR;
    int kept = 0;
    for (int i = 0; i < count; i++) {
        enum sherd_nearness nearness =
            sherd_drive_nearness(topology, "/sys", sherd_file_system_of(folders[i]).device);
        if (nearness > best) {
            best = nearness;
            kept = 0;
        }
        if (nearness == best)
            folders[kept++] = folders[i];
    }
    return kept;
}

static int choose_folder(const struct sherd_affinity *affinity, struct sherd_group *group,
                         char nvme_path[SHERD_PATH_SIZE])
{
    const char *folders[SHERD_MAX_PATHS];
    json_t *list = sherd_path_list(nvme_path);
    int count = (int)json_array_size(list);
    for (int i = 0; i < count; i++)
        folders[i] = json_string_value(json_array_get(list, (size_t)i));
    count = keep_nearest(&affinity->topology, folders, count);

    uint64_t key = 0;
    for (int i = 0; i < count; i++)
        key = sherd_hash_text(sherd_hash_int(key, i), folders[i]);
    struct sherd_alike rivals;
    int status = sherd_group_alike_on_node(group, key, &rivals);
    if (!status && count > 0)
        snprintf(nvme_path, SHERD_PATH_SIZE, "%s", folders[rivals.index % count]);
    json_decref(list);
    return status;
}

/* Launchers give ranks the same CPUs or disjoint ones, so each distinct set counts once. */
static int count_bound_cores(struct sherd_affinity *affinity, struct sherd_group *group,
                             const struct sherd_settings *settings)
{
    const struct sherd_topology *topology = &affinity->topology;
    struct sherd_alike sharers;
    uint64_t key = sherd_hash_int((uint64_t)hwloc_bitmap_first(topology->cpus), topology->bound_cores);
    SHERD_TRY(sherd_group_alike_on_node(group, key, &sharers));
    int64_t total;
    SHERD_TRY(sherd_group_sum_on_node(group, sharers.index == 0 ? topology->bound_cores : 0, &total));
    affinity->node_bound_cores = (int)sherd_min(total, topology->cores);

    /* Ranks that are confined to one socket, say, have only that to share. */
    if (settings->threads == 0)
        affinity->threads = (int)sherd_clamp(topology->bound_cores / sharers.count, 1, affinity->threads);
    return 0;
}

int sherd_affinity_settle(struct sherd_affinity *affinity, struct sherd_group *group,
                          struct sherd_settings *settings)
{
    int64_t split = settings->ranks_per_node ? settings->ranks_per_node : group->node_ranks;
    affinity->node_ranks = (int)sherd_range_size(
        sherd_grid_cell(split, group->node_rank, (struct sherd_range){0, group->node_ranks}));
    affinity->part = (int)(group->node_rank / split);
    SHERD_TRY(count_bound_cores(affinity, group, settings));
    SHERD_TRY(choose_folder(affinity, group, settings->offload_optimizer.nvme_path));
    return choose_folder(affinity, group, settings->offload_param.nvme_path);
}
