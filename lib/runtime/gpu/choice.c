#include "lib/runtime/gpu/choice.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/hash.h"
#include "lib/runtime/gpu/cuda.h"
#include "lib/runtime/gpu/matching.h"
#include "mpi/collective.h"

enum { MOST_GPUS = 64, BUS_ID_SIZE = 32, NEARNESSES = SHERD_NEAR + 1 };

static int count_gpus(struct sherd_gpu *gpu, int64_t wanted)
{
    const struct sherd_device_calls *calls = sherd_cuda_calls();
    if (!calls)
        return SHERD_FAIL(
            SHERD_ERR_UNSUPPORTED,
            "sherd.device is cuda, but this build has no CUDA back end; configure it --with-cuda");
    int code = calls->count(&gpu->count);
    if (code || gpu->count == 0)
        return SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "sherd.device is cuda, but no GPU can be used here: %s",
                          code ? calls->explain(code) : "none is visible");
    if (wanted >= gpu->count)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "sherd.gpu is %lld, but the last GPU here is %d",
                          (long long)wanted, gpu->count - 1);
    gpu->calls = calls;
    return 0;
}

void sherd_gpu_describe(char *text, size_t size)
{
    const struct sherd_device_calls *calls = sherd_cuda_calls();
    int count = 0, code = calls ? calls->count(&count) : 0;
    if (!calls || code)
        snprintf(text, size, "0 (%s)", calls ? calls->explain(code) : "built without CUDA");
    else
        snprintf(text, size, "%d", count);
}

/* Ranks may number the GPUs differently, and the MIG slices of one have its place on the bus. */
static uint64_t identity_of(const struct sherd_gpu *gpu, int number)
{
    uint64_t uuid[2] = {0, (uint64_t)number};
    gpu->calls->uuid(number, uuid);
    return sherd_hash_int(uuid[0], (int64_t)uuid[1]);
}

/* One number for a GPU's identity and nearness, which is never 0. */
static int64_t encode_offer(const struct sherd_gpu *gpu, const struct sherd_topology *topology, int number)
{
    char bus_id[BUS_ID_SIZE] = "";
    gpu->calls->bus_id(number, bus_id, BUS_ID_SIZE);
    int64_t identity = (int64_t)(identity_of(gpu, number) >> 8) + 1;
    return identity * NEARNESSES + sherd_topology_nearness(topology, bus_id);
}

/* In each of the `rounds`, every rank tells its node of one more GPU. One that has named its GPU offers only
 * that.
 */
static int match_on_node(struct sherd_gpu *gpu, struct sherd_group *group,
                         const struct sherd_topology *topology, int wanted, int rounds,
                         struct sherd_gpu_offer *offers, int64_t *heard)
{
    int count = 0, own[MOST_GPUS] = {0};
    for (int round = 0; round < rounds; round++) {
        bool has_offer = wanted >= 0 ? round == 0 : round < gpu->count;
        SHERD_TRY(sherd_group_gather_on_node(
            group, has_offer ? encode_offer(gpu, topology, wanted >= 0 ? wanted : round) : 0, heard));
        own[round] = -1;
        for (int rank = 0; rank < group->node_ranks; rank++) {
            if (!heard[rank])
                continue;
            own[round] = rank == group->node_rank ? count : own[round];
            offers[count++] = (struct sherd_gpu_offer){.rank = rank,
                                                       .nearness = (int)(heard[rank] % NEARNESSES),
                                                       .identity = (uint64_t)heard[rank] / NEARNESSES};
        }
    }
    int taken = sherd_match_gpus(offers, count, group->node_rank);
    for (int round = 0; round < rounds; round++)
        if (own[round] == taken)
            gpu->chosen = wanted >= 0 ? wanted : round;
    return 0;
}

static int choose(struct sherd_gpu *gpu, struct sherd_group *group, const struct sherd_topology *topology,
                  int wanted)
{
    int rounds = (int)sherd_min(gpu->count, MOST_GPUS), node_ranks = group->node_ranks;
    SHERD_TRY(sherd_group_max(group, &rounds));
    struct sherd_gpu_offer *offers = calloc((size_t)rounds * (size_t)node_ranks, sizeof *offers);
    int64_t *heard = calloc((size_t)node_ranks, sizeof *heard);
    int status = sherd_group_require(group, offers && heard ? 0 : SHERD_OUT_OF_MEMORY());
    if (!status && offers && heard)
        status = match_on_node(gpu, group, topology, wanted, rounds, offers, heard);
    free(offers);
    free(heard);
    return status;
}

static int count_sharers(struct sherd_gpu *gpu, struct sherd_group *group)
{
    struct sherd_alike sharers;
    SHERD_TRY(sherd_group_alike_on_node(group, identity_of(gpu, gpu->chosen), &sharers));
    gpu->sharers = sharers.count;
    return 0;
}

int sherd_gpu_choose(struct sherd_gpu *gpu, struct sherd_group *group, const struct sherd_settings *settings,
                     const struct sherd_topology *topology)
{
    if (!settings->on_gpu)
        return 0;
    SHERD_TRY(sherd_group_require(group, count_gpus(gpu, settings->gpu)));
    SHERD_TRY(choose(gpu, group, topology, (int)settings->gpu));

    enum sherd_choice_or_auto aware = settings->cuda_aware_mpi;
    bool any_stages = aware == SHERD_AUTO ? !gpu->calls->mpi_is_aware() : aware == SHERD_NO;
    SHERD_TRY(sherd_group_share(group, &any_stages, sizeof any_stages));
    gpu->direct_messages = !any_stages;
    return count_sharers(gpu, group);
}

static int open_device(struct sherd_gpu *gpu)
{
    SHERD_TRY(sherd_device_open(gpu->calls, gpu->chosen, &gpu->device));
    sherd_device_adopt(gpu->device, gpu->callers_stream);
    return 0;
}

int sherd_gpu_open(struct sherd_gpu *gpu, struct sherd_group *group)
{
    if (!gpu->calls)
        return 0;
    SHERD_TRY(sherd_group_require(group, open_device(gpu)));
    gpu->free_bytes = sherd_device_free_bytes(gpu->device);
    SHERD_TRY(count_sharers(gpu, group));
    return sherd_device_status(gpu->device);
}

void sherd_gpu_enter(struct sherd_gpu *gpu)
{
    if (!gpu->calls)
        return;
    if (gpu->calls->selected(&gpu->callers_selection) != 0)
        gpu->callers_selection = gpu->chosen;
    if (gpu->device)
        gpu->calls->select(gpu->chosen);
}

void sherd_gpu_leave(const struct sherd_gpu *gpu)
{
    if (gpu->device && gpu->callers_selection != gpu->chosen)
        gpu->calls->select(gpu->callers_selection);
}
