#include "lib/plan/gpu_placement.h"

#include "base/pages.h"
#include "kernels/launch.h"
#include "lib/plan/buffers.h"

enum { MOST_SLOTS = 4, MOST_SCRATCH_BYTES = 4 << 20, TABLE_ALIGNMENT = 64 };

/* ---- Homes ---- */

static int64_t trainable_elements(const struct sherd_model *model, const struct sherd_unit_layout *unit)
{
    int64_t elements = 0;
    for (int i = 0; i < unit->member_count; i++)
        elements +=
            unit->members[i].types[SHERD_LAYOUT_SUM] != SHERD_ABSENT
                ? (unit->is_local ? model->tensors[unit->members[i].tensor].count : unit->members[i].count)
                : 0;
    return elements;
}

/* Optimizer state leaves first, and the last units first, as with spills. */
static bool is_evicted(const struct sherd_plan_request *request, int unit, bool weights)
{
    int units = request->model->unit_count;
    return weights * units + (units - unit) <= request->evictions;
}

static bool offloads_state(struct sherd_plan *plan, const struct sherd_plan_request *request, int unit)
{
    const struct sherd_settings *settings = request->settings;
    if (settings->offload_optimizer.device == SHERD_OFFLOAD_NONE)
        return is_evicted(request, unit, false);
    plan->gpu.placed_elements += trainable_elements(request->model, &plan->units[unit].layout);
    return (double)plan->gpu.placed_elements >
           (1 - settings->offload_ratio) * (double)request->model->trainable_elements;
}

static void offload(struct sherd_home *home, const struct sherd_offload_settings *settings)
{
    if (!sherd_home_is_file(home))
        *home = (struct sherd_home){.store = settings->pin_memory ? SHERD_STORE_PINNED : SHERD_STORE_HOST};
}

void sherd_gpu_place_unit(struct sherd_plan *plan, const struct sherd_plan_request *request, int unit,
                          bool keeps_weights)
{
    const struct sherd_settings *settings = request->settings;
    if (!plan->gpu.used)
        return;
    struct sherd_unit_plan *placed = &plan->units[unit];
    struct sherd_home *homes = placed->homes;
    bool weights_leave = !keeps_weights && (settings->offload_param.device != SHERD_OFFLOAD_NONE ||
                                            is_evicted(request, unit, true));
    if (weights_leave)
        offload(&homes[SHERD_ARRAY_WEIGHTS], &settings->offload_param);
    else
        homes[SHERD_ARRAY_WEIGHTS] = (struct sherd_home){
            .store = SHERD_STORE_DEVICE,
            .whole = keeps_weights || plan->partition.shard_ranks == 1 || placed->layout.is_local};

    /* A sum that has other ranks' slices too stays where the gradients are. */
    bool state_leaves = offloads_state(plan, request, unit);
    for (int array = SHERD_ARRAY_SUM; array < plan->array_count; array++) {
        bool has_others = array == SHERD_ARRAY_SUM && plan->ranks > 1 && !placed->layout.is_local &&
                          (homes[array].whole || plan->replicated);
        if (state_leaves && !has_others)
            offload(&homes[array], &settings->offload_optimizer);
        else
            homes[array].store = SHERD_STORE_DEVICE;
    }
    placed->updated_on_gpu = !state_leaves && !request->model->rule;
    placed->updated_at_once = placed->updated_on_gpu && !weights_leave;
    plan->updates_behind |= !placed->updated_at_once;
}

/* ---- Buffers ---- */

/* A tile of those of `arrays` that are on the GPU, or that are not. */
static int64_t tile_bytes(const struct sherd_plan *plan, const struct sherd_unit_plan *unit, unsigned arrays,
                          bool on_gpu)
{
    int64_t bytes = 0;
    for (int array = 0; array < plan->array_count; array++)
        if (arrays & SHERD_BIT(array) && (unit->homes[array].store == SHERD_STORE_DEVICE) == on_gpu)
            bytes += sherd_round_up(
                sherd_most_bytes(&unit->layout, sherd_array_layout(array), unit->shard, plan->tile_blocks),
                sherd_page_size());
    return bytes;
}

static void plan_crossings(struct sherd_plan *plan, const struct sherd_settings *settings)
{
    struct sherd_stream_plan *update = &plan->streams[SHERD_STREAM_UPDATE];
    struct sherd_stream_plan *reduce = &plan->streams[SHERD_STREAM_REDUCE];
    int64_t to_host = 0;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++) {
        /* Reads and writes take one array at a time, or the weights with their master. */
        unsigned seen_by_host = SHERD_ALL_ARRAYS & ~(unit->updated_on_gpu ? SHERD_ALL_STATES : 0);
        to_host = sherd_max(to_host, tile_bytes(plan, unit, seen_by_host, true));
        if (unit->updated_on_gpu)
            update->device_slot_bytes =
                sherd_max(update->device_slot_bytes, tile_bytes(plan, unit, SHERD_ALL_ARRAYS, false));
        reduce->device_slot_bytes =
            sherd_max(reduce->device_slot_bytes, tile_bytes(plan, unit, SHERD_BIT(SHERD_ARRAY_SUM), false));
    }
    update->slot_bytes += to_host;

    int slots = (int)sherd_min(settings->offload_optimizer.buffer_count, MOST_SLOTS);
    if (plan->updates_behind && !update->has_files)
        update->slots = slots;
    if (reduce->device_slot_bytes > 0 && !reduce->has_files)
        reduce->slots = slots;
}

/* A round has a piece from or for each rank. */
static void plan_host_staging(struct sherd_plan *plan)
{
    int64_t gathered = 0, exchanged = 0;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++) {
        const struct sherd_unit_layout *layout = &unit->layout;
        if (layout->is_local)
            continue;
        gathered = sherd_max(gathered, plan->replicated ? sherd_widest_bytes(layout)
                                                        : layout->bytes[SHERD_LAYOUT_WEIGHTS]);
        for (int sent = SHERD_LAYOUT_SENT_GRADIENT; sent <= SHERD_LAYOUT_SENT_SUM; sent++)
            exchanged = sherd_max(exchanged, sherd_most_bytes(layout, (enum sherd_layout)sent,
                                                              (struct sherd_range){0, layout->blocks},
                                                              (plan->ranks - 1) * plan->chunk_blocks));
    }
    int64_t *bytes = plan->gpu.buffer_bytes;
    bytes[SHERD_GPU_GATHERED] =
        SHERD_STAGING_ROUNDS * sherd_min(gathered, plan->ranks * plan->gather_piece_bytes);
    bytes[SHERD_GPU_OUTGOING] = SHERD_STAGING_ROUNDS * exchanged;
    bytes[SHERD_GPU_LANDING] = plan->receive_slot_bytes;
}

static void plan_tables(struct sherd_plan *plan, const struct sherd_model *model)
{
    int64_t squares = plan->own_blocks * (int64_t)sizeof(double);
    const int64_t bytes[SHERD_GPU_TABLES] = {
        [SHERD_GPU_SQUARES] = squares,
        [SHERD_GPU_LAMB_NORMS] = plan->update_passes > 1 ? 2 * squares : 0,
        [SHERD_GPU_CULPRITS] = model->tensor_count * (int64_t)sizeof(int),
        [SHERD_GPU_TALLY] = sizeof(struct sherd_tally)};
    for (int table = 0; table < SHERD_GPU_TABLES; table++) {
        plan->gpu.table_offsets[table] = plan->store_bytes[SHERD_STORE_DEVICE];
        plan->store_bytes[SHERD_STORE_DEVICE] += sherd_round_up(bytes[table], TABLE_ALIGNMENT);
    }
    plan->gpu.buffer_bytes[SHERD_GPU_REPORT] = sherd_max(bytes[SHERD_GPU_TALLY], bytes[SHERD_GPU_CULPRITS]);
}

void sherd_gpu_plan_buffers(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    if (!plan->gpu.used)
        return;
    plan->weights_pool.on_device = plan->local_pool.on_device = plan->gradient_pool.on_device = true;
    plan->gpu.buffer_bytes[SHERD_GPU_SCRATCH] = sherd_min(plan->scratch_bytes, MOST_SCRATCH_BYTES);
    plan_crossings(plan, request->settings);
    if (plan->transport == SHERD_BY_HOST_STAGING)
        plan_host_staging(plan);
    plan_tables(plan, request->model);
}
