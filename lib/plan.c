#include "lib/plan.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/exact_sum.h"
#include "lib/checkpoint/buffers.h"
#include "lib/gpu/placement.h"
#include "lib/plan_buffers.h"
#include "mpi/segment.h"

enum {
    /* Arrays a power of two apart evict each other from the caches, which halves AdamW's speed. */
    STAGGER_BYTES = 17 * (4096 + 64),
    SMALLEST_STAGGERED = 1 << 23,
    /* Generous bounds on the engine's tables. */
    BYTES_PER_TENSOR = 512,
    BYTES_PER_UNIT = 1024,
    BYTES_PER_RANK = 320
};

static int lay_out_units(struct sherd_plan *plan, const struct sherd_model *model,
                         const struct sherd_settings *settings)
{
    SHERD_TRY(SHERD_ALLOCATE(plan->units, model->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(plan->members, model->piece_count));
    SHERD_TRY(SHERD_ALLOCATE(plan->member_of, model->piece_count));
    SHERD_TRY(SHERD_ALLOCATE(plan->first_piece, model->tensor_count));
    plan->unit_count = model->unit_count;

    struct sherd_member *next = plan->members;
    for (int i = 0; i < plan->unit_count; next += model->units[i++].member_count)
        plan->units[i].layout = (struct sherd_unit_layout){.members = next, .dither = sherd_layout_dither(i)};
    for (int i = 0; i < model->tensor_count; i++) {
        const struct sherd_tensor *tensor = &model->tensors[i];
        plan->first_piece[i] = plan->member_count;
        for (int piece = 0; piece < tensor->piece_count; piece++) {
            struct sherd_unit_layout *layout = &plan->units[sherd_tensor_piece(tensor, piece).unit].layout;
            plan->member_of[plan->member_count++] =
                (int)(layout->members - plan->members) + layout->member_count;
            sherd_layout_append(layout, i, tensor, piece, settings);
        }
    }
    return 0;
}

static enum sherd_store memory_store(const struct sherd_offload_settings *offload)
{
    return offload->device == SHERD_OFFLOAD_CPU && offload->pin_memory ? SHERD_STORE_PINNED
                                                                       : SHERD_STORE_HOST;
}

/* What goes to files, in rising order of the traffic that each byte then causes. */
enum spill { SPILL_STATE, SPILL_SUM, SPILL_WEIGHTS };

static bool goes_to_file(const struct sherd_plan_request *request, int unit, enum spill kind)
{
    const struct sherd_settings *settings = request->settings;
    int units = request->model->unit_count;
    /* The last units go first, so that a forward pass can start while they are being updated. */
    if (settings->offload_is_open)
        return (int)kind * units + (units - unit) <= request->spills;
    bool state = settings->offload_optimizer.device == SHERD_OFFLOAD_NVME;
    bool weights = settings->offload_param.device == SHERD_OFFLOAD_NVME;
    return kind == SPILL_STATE ? state : kind == SPILL_WEIGHTS ? weights : state && weights;
}

static struct sherd_home home_of_weights(const struct sherd_plan *plan,
                                         const struct sherd_plan_request *request, int unit, bool kept_whole)
{
    bool in_file = goes_to_file(request, unit, SPILL_WEIGHTS);
    if (plan->units[unit].layout.is_local && (kept_whole || !in_file))
        return (struct sherd_home){.store = kept_whole ? SHERD_STORE_HOST
                                                       : memory_store(&request->settings->offload_param),
                                   .whole = true};
    if (plan->units[unit].layout.is_local)
        return (struct sherd_home){.store = SHERD_STORE_PARAM_FILE};
    /* A second copy would be in memory, so a node that holds one has no use for the first. */
    bool node_has_all = plan->sharing.holds_all_weights && (!in_file || plan->partition.secondary_ranks > 1);
    if (plan->shares_weights && (kept_whole || node_has_all))
        return (struct sherd_home){.store = SHERD_STORE_SHARED, .whole = true};
    if (kept_whole)
        return (struct sherd_home){.store = SHERD_STORE_HOST, .whole = true};
    if (in_file)
        return (struct sherd_home){.store = SHERD_STORE_PARAM_FILE};
    return (struct sherd_home){.store = memory_store(&request->settings->offload_param),
                               .whole = plan->partition.shard_ranks == 1};
}

static void choose_homes(const struct sherd_plan *plan, const struct sherd_plan_request *request, int unit,
                         bool persistent, struct sherd_home homes[SHERD_ARRAYS])
{
    const struct sherd_settings *settings = request->settings;
    enum sherd_store with_optimizer = memory_store(&settings->offload_optimizer);
    homes[SHERD_ARRAY_WEIGHTS] = home_of_weights(plan, request, unit, settings->stage < 3 || persistent);

    /* Replicas gather their sums in memory. */
    if (settings->stage < 2)
        homes[SHERD_ARRAY_SUM] = (struct sherd_home){.store = SHERD_STORE_HOST, .whole = true};
    else if ((!plan->replicated || plan->units[unit].layout.is_local) &&
             goes_to_file(request, unit, SPILL_SUM))
        homes[SHERD_ARRAY_SUM].store = SHERD_STORE_OPTIMIZER_FILE;
    else
        homes[SHERD_ARRAY_SUM].store = with_optimizer;

    for (int array = SHERD_ARRAY_MASTER; array < SHERD_ARRAY_STATE + request->states; array++)
        homes[array].store =
            goes_to_file(request, unit, SPILL_STATE) ? SHERD_STORE_OPTIMIZER_FILE : with_optimizer;
}

static int64_t bytes_between(const struct sherd_unit_plan *unit, int array, int64_t first, int64_t end)
{
    return sherd_range_size(
        sherd_layout_bytes(&unit->layout, sherd_array_layout(array), (struct sherd_range){first, end}));
}

int64_t sherd_plan_offset(const struct sherd_plan *plan, const struct sherd_unit_plan *unit, int array,
                          int64_t block)
{
    const struct sherd_home *home = &unit->homes[array];
    if (!sherd_home_is_file(home) || unit->layout.bytes[sherd_array_layout(array)] == 0)
        return home->offset + bytes_between(unit, array, home->whole ? 0 : unit->shard.first, block);
    /* Rounding a tile up takes less than a page, so a spare page for each earlier one keeps them apart. */
    int64_t page = sherd_page_size(), tile = sherd_plan_tile(plan, unit, block).first;
    int64_t earlier_tiles = tile / plan->tile_blocks - unit->shard.first / plan->tile_blocks;
    return home->offset + sherd_round_up(bytes_between(unit, array, unit->shard.first, tile), page) +
           earlier_tiles * page + bytes_between(unit, array, tile, block);
}

struct sherd_range sherd_plan_extent(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                                     int array, struct sherd_range tile)
{
    int64_t page = sherd_page_size(), first = sherd_plan_offset(plan, unit, array, tile.first);
    int64_t end = first + bytes_between(unit, array, tile.first, tile.end);
    if (sherd_home_is_file(&unit->homes[array]))
        return (struct sherd_range){first / page * page, sherd_round_up(end, page)};
    return (struct sherd_range){first, end};
}

/* Puts an array at the `end` of its store, and moves that. */
static void append_to_store(const struct sherd_plan *plan, struct sherd_unit_plan *unit, int array,
                            int64_t *end)
{
    struct sherd_home *home = &unit->homes[array];
    home->offset = *end;
    if (home->whole)
        *end += unit->layout.used_bytes[sherd_array_layout(array)];
    else if (unit->shard.first < unit->shard.end)
        *end = sherd_plan_extent(plan, unit, array, sherd_plan_tile(plan, unit, unit->shard.end - 1)).end;
}

struct sherd_unit_plan sherd_plan_second_sum(const struct sherd_plan *plan, int unit,
                                             int64_t store_bytes[SHERD_STORES])
{
    struct sherd_unit_plan view = plan->units[unit];
    view.first_own_block = sherd_own_block(&view, view.slice.first);
    view.shard = view.slice;
    view.homes[SHERD_ARRAY_SUM].whole = false;
    append_to_store(plan, &view, SHERD_ARRAY_SUM, &store_bytes[view.homes[SHERD_ARRAY_SUM].store]);
    return view;
}

static void reserve_space(struct sherd_plan *plan, struct sherd_unit_plan *unit, int array)
{
    const struct sherd_home *home = &unit->homes[array];
    int64_t *end = &plan->store_bytes[home->store];
    append_to_store(plan, unit, array, end);
    plan->array_bytes[array] +=
        (*end - home->offset) / (home->store == SHERD_STORE_SHARED ? plan->sharing.neighbours : 1);
    if (!sherd_home_is_staged(home) && *end - home->offset >= SMALLEST_STAGGERED)
        *end += STAGGER_BYTES;
}

static void reserve_secondary(struct sherd_plan *plan, struct sherd_unit_plan *unit)
{
    unit->has_secondary = plan->partition.secondary_ranks > 1 && !unit->homes[SHERD_ARRAY_WEIGHTS].whole &&
                          !unit->layout.is_local;
    if (!unit->has_secondary)
        return;
    int64_t bytes = sherd_range_size(
        sherd_layout_bytes(&unit->layout, SHERD_LAYOUT_WEIGHTS,
                           sherd_own_slice(plan->partition, &unit->layout, SHERD_TEAM_SECONDARY)));
    unit->secondary_offset = plan->store_bytes[SHERD_STORE_HOST];
    plan->store_bytes[SHERD_STORE_HOST] += bytes;
    plan->array_bytes[SHERD_ARRAY_WEIGHTS] += bytes;
}

static void place_units(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    const struct sherd_settings *settings = request->settings;
    int64_t persistent_elements = 0;
    for (int i = 0; i < plan->unit_count; i++) {
        struct sherd_unit_plan *unit = &plan->units[i];
        unit->slice = sherd_own_slice(plan->partition, &unit->layout, SHERD_TEAM_ALL);
        unit->shard = sherd_own_slice(plan->partition, &unit->layout, SHERD_TEAM_SHARDS);
        unit->first_own_block = plan->own_blocks;
        plan->own_blocks += sherd_has_gradient(unit) ? sherd_range_size(unit->shard) : 0;

        int64_t elements = unit->layout.elements;
        bool persistent = request->thrift == SHERD_AMPLE &&
                          elements <= settings->param_persistence_threshold &&
                          persistent_elements + elements <= settings->model_persistence_threshold;
        persistent_elements += persistent ? elements : 0;
        choose_homes(plan, request, i, persistent, unit->homes);
        sherd_gpu_place_unit(plan, request, i, settings->stage < 3 || persistent);
        plan->gathers |= !unit->homes[SHERD_ARRAY_WEIGHTS].whole || plan->partition.shard_ranks > 1;
        for (int array = 0; array < plan->array_count; array++)
            reserve_space(plan, unit, array);
        reserve_secondary(plan, unit);
    }
}

static int64_t table_bytes(const struct sherd_plan *plan, const struct sherd_model *model)
{
    bool lamb = plan->update_passes > 1;
    int64_t bytes = sherd_checkpoint_table_bytes(plan, model);
    for (const struct sherd_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        bytes += (int64_t)strlen(tensor->name) + tensor->ndim * (int64_t)sizeof *tensor->shape +
                 (tensor->is_local ? plan->ranks : 0) * (int64_t)sizeof *tensor->ranges;
    return bytes +
           (int64_t)model->piece_count *
               (BYTES_PER_TENSOR + (lamb ? 2 : 0) * (int64_t)sizeof(struct sherd_exact_sum)) +
           (int64_t)model->unit_count * BYTES_PER_UNIT + (int64_t)plan->ranks * BYTES_PER_RANK +
           plan->own_blocks * (lamb ? 3 : 1) * (int64_t)sizeof(double);
}

/* A sum in fp16 has no room for the terms of all ranks and micro-steps, so it holds about their mean. */
static double sum_scale(const struct sherd_settings *settings, int ranks)
{
    double terms = (double)settings->accumulation_steps * ranks;
    return settings->accumulation_type == SHERD_F16 ? ldexp(1, -ilogb(terms)) : 1;
}

int sherd_plan_make(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    const struct sherd_settings *settings = request->settings;
    const struct sherd_model *model = request->model;
    struct sherd_partition partition = sherd_partition_for(settings, request->rank, request->ranks);
    *plan = (struct sherd_plan){
        .rank = request->rank,
        .ranks = request->ranks,
        .partition = partition,
        .sharing = request->sharing,
        .replicated = partition.shard_ranks < request->ranks,
        .reduce_in_group =
            settings->stage == 3 && !settings->reproducible && partition.shard_ranks < request->ranks,
        .shares_weights = request->sharing.used && partition.shard_ranks > 1,
        .pins_shared_store =
            settings->stage == 3 && memory_store(&settings->offload_param) == SHERD_STORE_PINNED,
        .sum_scale = sum_scale(settings, request->ranks),
        .reduce_at_boundary = settings->stage < 2 && !settings->reproducible && request->ranks > 1,
        .update_passes = !model->rule && settings->optimizer.kind == SHERD_LAMB ? 2 : 1,
        .array_count = SHERD_ARRAY_STATE + request->states,
        .gpu = {.used = settings->on_gpu,
                .direct_messages = request->direct_messages,
                .reserved_bytes = model->reserved_device_bytes}};
    SHERD_TRY(lay_out_units(plan, model, settings));
    sherd_plan_granules(plan, request);
    place_units(plan, request);
    sherd_plan_buffers(plan, request);
    sherd_gpu_plan_buffers(plan, request);
    /* In memory there is nothing to wait for, and the caller's rule runs nowhere but inside sherd_step. */
    plan->updates_behind =
        (plan->updates_behind || plan->streams[SHERD_STREAM_UPDATE].has_files) && !model->rule;

    /* A file that the settings ask for is opened even if it stays empty, so that a bad path shows at once. */
    plan->uses_store[SHERD_STORE_OPTIMIZER_FILE] =
        settings->offload_optimizer.device == SHERD_OFFLOAD_NVME && model->trainable_elements > 0;
    plan->uses_store[SHERD_STORE_PARAM_FILE] = settings->offload_param.device == SHERD_OFFLOAD_NVME;
    for (int store = 0; store < SHERD_STORES; store++)
        plan->uses_store[store] |= plan->store_bytes[store] > 0;
    plan->other_bytes = table_bytes(plan, model) + model->reserved_bytes;
    return 0;
}

void sherd_plan_destroy(struct sherd_plan *plan)
{
    free(plan->units);
    free(plan->members);
    free(plan->member_of);
    free(plan->first_piece);
    *plan = (struct sherd_plan){0};
}

int64_t sherd_plan_share_of(const struct sherd_plan *plan, int64_t bytes)
{
    return bytes > 0 ? sherd_segment_part_bytes(sherd_ceil_div(bytes, plan->sharing.neighbours)) : 0;
}

int64_t sherd_plan_host_bytes(const struct sherd_plan *plan)
{
    return plan->store_bytes[SHERD_STORE_HOST] + plan->store_bytes[SHERD_STORE_PINNED] +
           sherd_plan_share_of(plan, plan->store_bytes[SHERD_STORE_SHARED]) + sherd_plan_buffer_bytes(plan) +
           sherd_checkpoint_buffer_bytes(plan) + plan->other_bytes;
}

int64_t sherd_plan_device_bytes(const struct sherd_plan *plan)
{
    return plan->store_bytes[SHERD_STORE_DEVICE] + sherd_plan_device_buffer_bytes(plan) +
           plan->gpu.reserved_bytes;
}
