#include "lib/plan/gpu_extras.h"

/* Below the smallest tile, starting its copies takes about as long as making them. */
enum { SMALLEST_TILE_BLOCKS = 256, TILE_STEP_BLOCKS = 128, TILE_SIZES = 7 };

enum kind { TILES, WEIGHTS, SUMS, STATES, KINDS };

static int count_of(const struct sherd_plan_request *request, enum kind kind)
{
    const struct sherd_settings *settings = request->settings;
    const struct sherd_model *model = request->model;
    bool offloads = settings->offload_optimizer.device != SHERD_OFFLOAD_NONE;
    bool may_update = model->trainable_elements > 0 && !model->rule;
    if (!settings->on_gpu)
        return 0;
    if (kind == TILES)
        return may_update && (offloads || request->any_rank_evicts) ? TILE_SIZES : 0;
    if (settings->device_cache == 0 || request->any_rank_evicts)
        return 0;
    if (kind == WEIGHTS)
        return settings->stage == 3 ? model->unit_count : 0;
    return may_update && offloads && (kind == STATES || settings->accumulation_steps > 1) ? model->unit_count
                                                                                          : 0;
}

struct sherd_gpu_extras sherd_gpu_extras(const struct sherd_plan_request *request)
{
    int taken[KINDS], left = request->gpu_extras;
    for (enum kind kind = 0; kind < KINDS; left -= taken[kind++])
        taken[kind] = (int)sherd_min(left, count_of(request, kind));
    return (struct sherd_gpu_extras){
        taken[TILES] ? SMALLEST_TILE_BLOCKS + (taken[TILES] - 1) * TILE_STEP_BLOCKS : 0, taken[WEIGHTS],
        taken[SUMS], taken[STATES]};
}

int sherd_most_gpu_extras(const struct sherd_plan_request *request)
{
    int most = 0;
    for (enum kind kind = 0; kind < KINDS; kind++)
        most += count_of(request, kind);
    return most;
}
