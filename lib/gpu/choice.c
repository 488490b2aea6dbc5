/* Which GPU and which stream. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/hash.h"
#include "lib/call.h"
#include "lib/gpu/cuda.h"
#include "lib/gpu/matching.h"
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
static int64_t encode_offer(const sherd_engine *engine, int number)
{
    char bus_id[BUS_ID_SIZE] = "";
    engine->gpu.calls->bus_id(number, bus_id, BUS_ID_SIZE);
    int64_t identity = (int64_t)(identity_of(&engine->gpu, number) >> 8) + 1;
    return identity * NEARNESSES + sherd_topology_nearness(&engine->site.topology, bus_id);
}

/* In each of the `rounds`, every rank tells its node of one more GPU. One that has named its GPU offers only
 * that.
 */
static int match_on_node(sherd_engine *engine, int rounds, struct sherd_gpu_offer *offers, int64_t *heard)
{
    struct sherd_gpu *gpu = &engine->gpu;
    int wanted = (int)engine->settings.gpu, count = 0, own[MOST_GPUS] = {0};
    for (int round = 0; round < rounds; round++) {
        bool has_offer = wanted >= 0 ? round == 0 : round < gpu->count;
        SHERD_TRY(sherd_group_gather_on_node(
            engine->group, has_offer ? encode_offer(engine, wanted >= 0 ? wanted : round) : 0, heard));
        own[round] = -1;
        for (int rank = 0; rank < engine->group->node_ranks; rank++) {
            if (!heard[rank])
                continue;
            own[round] = rank == engine->group->node_rank ? count : own[round];
            offers[count++] = (struct sherd_gpu_offer){.rank = rank,
                                                       .nearness = (int)(heard[rank] % NEARNESSES),
                                                       .identity = (uint64_t)heard[rank] / NEARNESSES};
        }
    }
    int taken = sherd_match_gpus(offers, count, engine->group->node_rank);
    for (int round = 0; round < rounds; round++)
        if (own[round] == taken)
            gpu->chosen = wanted >= 0 ? wanted : round;
    return 0;
}

static void keep_larger(void *into, const void *item)
{
    *(int *)into = (int)sherd_max(*(int *)into, *(const int *)item);
}

static int choose(sherd_engine *engine)
{
    int rounds = (int)sherd_min(engine->gpu.count, MOST_GPUS), node_ranks = engine->group->node_ranks;
    SHERD_TRY(sherd_group_combine(engine->group, &rounds, 1, sizeof rounds, keep_larger));
    struct sherd_gpu_offer *offers = calloc((size_t)rounds * (size_t)node_ranks, sizeof *offers);
    int64_t *heard = calloc((size_t)node_ranks, sizeof *heard);
    int status = sherd_succeed_together(engine, offers && heard ? 0 : SHERD_OUT_OF_MEMORY());
    if (!status && offers && heard)
        status = match_on_node(engine, rounds, offers, heard);
    free(offers);
    free(heard);
    return status;
}

static int count_sharers(sherd_engine *engine)
{
    struct sherd_alike sharers;
    SHERD_TRY(
        sherd_group_alike_on_node(engine->group, identity_of(&engine->gpu, engine->gpu.chosen), &sharers));
    engine->gpu.sharers = sharers.count;
    return 0;
}

int sherd_gpu_choose(sherd_engine *engine)
{
    struct sherd_gpu *gpu = &engine->gpu;
    if (!engine->settings.on_gpu)
        return 0;
    SHERD_TRY(sherd_succeed_together(engine, count_gpus(gpu, engine->settings.gpu)));
    SHERD_TRY(choose(engine));

    enum sherd_choice_or_auto aware = engine->settings.cuda_aware_mpi;
    bool any_stages = aware == SHERD_AUTO ? !gpu->calls->mpi_is_aware() : aware == SHERD_NO;
    SHERD_TRY(sherd_group_share(engine->group, &any_stages, sizeof any_stages));
    gpu->direct_messages = !any_stages;
    return count_sharers(engine);
}

static int open_device(struct sherd_gpu *gpu)
{
    SHERD_TRY(sherd_device_open(gpu->calls, gpu->chosen, &gpu->device));
    sherd_device_adopt(gpu->device, gpu->callers_stream);
    return 0;
}

int sherd_gpu_open(sherd_engine *engine)
{
    struct sherd_gpu *gpu = &engine->gpu;
    if (!gpu->calls)
        return 0;
    SHERD_TRY(sherd_succeed_together(engine, open_device(gpu)));
    gpu->free_bytes = sherd_device_free_bytes(gpu->device);
    SHERD_TRY(count_sharers(engine));
    return sherd_device_status(gpu->device);
}

void sherd_gpu_close(sherd_engine *engine)
{
    struct sherd_gpu *gpu = &engine->gpu;
    sherd_region_unmap(&gpu->evacuated, &engine->storage.ledger);
    sherd_gpu_leave(gpu);
    sherd_device_free(gpu->device);
}

void sherd_gpu_enter(struct sherd_gpu *gpu)
{
    if (gpu->calls && gpu->calls->selected(&gpu->callers_selection) != 0)
        gpu->callers_selection = gpu->chosen;
    if (gpu->device)
        gpu->calls->select(gpu->chosen);
}

void sherd_gpu_leave(const struct sherd_gpu *gpu)
{
    if (gpu->device && gpu->callers_selection != gpu->chosen)
        gpu->calls->select(gpu->callers_selection);
}

/* ---- The caller's choices ---- */

static int check_has_gpu(const sherd_engine *engine, const char *call)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    if (engine->gpu.calls)
        return 0;
    return SHERD_FAIL(SHERD_ERR_STATE, "%s needs a GPU, but %s", call,
                      engine->settings.on_gpu ? "a dry run has none" : "sherd.device is cpu");
}

int sherd_set_gpu(sherd_engine *engine, int gpu)
{
    SHERD_TRY(check_has_gpu(engine, "sherd_set_gpu"));
    if (engine->gpu.device)
        return SHERD_FAIL(SHERD_ERR_STATE, "the engine is on GPU %d, and cannot move after sherd_commit",
                          engine->gpu.chosen);
    SHERD_TRY(sherd_check_id("GPU", gpu, engine->gpu.count));
    engine->gpu.chosen = gpu;
    engine->gpu.sharers = engine->group->node_ranks; /* for all that is known until commit */
    return 0;
}

int sherd_set_stream(sherd_engine *engine, void *stream)
{
    SHERD_TRY(check_has_gpu(engine, "sherd_set_stream"));
    if (engine->open_acquires > 0 || engine->in_gather_scope)
        return SHERD_FAIL(SHERD_ERR_STATE, "the stream cannot change while a unit is held");
    struct sherd_gpu *gpu = &engine->gpu;
    gpu->callers_stream = stream;
    sherd_gpu_enter(gpu);
    sherd_device_adopt(gpu->device, stream);
    sherd_gpu_leave(gpu);
    return sherd_device_status(gpu->device);
}
